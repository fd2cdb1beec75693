"""QR of a matrix so tall that each rank can hold its triangle (Demmel, Grigori, Hoemmen, Langou).

Triangles are stacked and factored again, along grid rows and then down. That is as stable as
Householder QR at any condition number, and takes its flops and five collectives in all.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._jax.fusion import take
from .._jax.phases import phase
from .._kernels import dot
from .._layout import Matrix
from . import grading

# Scales a matrix as the functions of `scaling` do.
type Normalize = Callable[..., tuple[jax.Array, jax.Array]]


class TallFactors(NamedTuple):
    """A = (Q S) R times the scale, which is NaN if A is not finite."""

    q: jax.Array  # my rows
    s: jax.Array  # n x n
    r: jax.Array
    scale: jax.Array


type TallQR = Callable[[Matrix, Normalize], TallFactors]


def _sorted_qr(a: jax.Array, dense: jax.Array) -> tuple[jax.Array, jax.Array]:
    order = jnp.argsort(jnp.where(dense, -grading.row_sizes(a)[0], 0), dtype=jnp.int32)
    q, r = jnp.linalg.qr(take(a, order))
    return take(q, grading.inverse(order)), r


@phase("tsqr")
def factor(a: Matrix, normalize: Normalize) -> TallFactors:
    """For a matrix in blocks of whole rows."""
    grid, n = a.grid, a.shape[1]
    scaled, scale = normalize(a.local, grid.max)
    dense = grid.min(grading.row_sizes(scaled)[1].astype(jnp.int32)) > 0
    q, r = _sorted_qr(scaled, dense)
    s = jnp.eye(n, dtype=r.dtype)
    row, col = grid.position()
    for count, me, broadcast in (
        (grid.cols, col, grid.broadcast_across),
        (grid.rows, row, grid.broadcast_down),
    ):
        if count > 1:
            stack = broadcast(r, (jnp.arange(count) == me)[:, None, None])
            # All take the first one's factors, since they need not round alike.
            both = broadcast(jnp.concatenate(_sorted_qr(stack.reshape(-1, n), dense)), me == 0)
            parts = both.reshape(count + 1, n, n)
            s, r = dot(s, parts[me]), parts[count]
    return TallFactors(q, s, r, scale)
