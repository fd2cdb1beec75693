"""Foretells, from a matrix's first rows, that a low-precision factorization will run out of digits.

It would find that out late, when most of its work is done. But where a spectrum is spread evenly
over many orders of magnitude, the logarithms of Cholesky's pivots fall at one rate from the first
to the last. A kernel's pivots scatter, or fall ever more slowly, and tell nothing. Those of a
matrix of low rank with a ridge fall at one rate for a while, so a bad forecast is checked on twice
as many rows.
"""

import jax
import jax.numpy as jnp
from jax import lax

from .._kernels import Buffer
from .._kernels.interface import plain_gram
from .._layout import Matrix
from .low_precision import Preconditioner, single

_PARTS = 16  # The first of so many parts of the rows is looked at,
_FEWEST_ROWS = 64  # if it has as many as this.
_STEADY = 1.45  # the largest ratio of the falls from one quarter of those rows to the next


def _steady_fall(pivots: jax.Array) -> jax.Array:
    """How far their logarithms fall, if they do so evenly, and otherwise 0."""
    logs = jnp.log(pivots)
    falls = -jnp.diff(logs.reshape(4, -1).mean(1))
    even = (falls[2] > 0.9 * falls[0]) & (falls.max() < _STEADY * falls.min())
    return jnp.where(even & (falls[2] > jnp.diff(logs).std()), 4 * falls.mean(), 0)


def pivot_fall(a: Matrix, left: jax.Array, right: jax.Array, method: Preconditioner) -> jax.Array:
    """For L A R, or for its Gram matrix if the method is LU. A is in blocks. Alike on every rank.

    It is 0 if nothing can be told, and infinite if a Hermitian matrix has already run out.
    """
    (rows, cols), n, kernels = a.lines(), a.shape[0], method.exact

    def from_first(count: int) -> jax.Array:
        used = slice(count if method.hermitian else None)
        scaled = left[:count, None] * a.local[:count, used] * cols.pick(right)[used]
        first = scaled.astype(single(scaled.dtype))
        if not method.hermitian:
            first = a.grid.sum(plain_gram(kernels, Buffer(first * (rows.me == 0)).whole))
        tile = Buffer(first)
        failed = kernels.potrf(tile.whole) > 0
        fall = n / count * _steady_fall(tile.array.diagonal().real ** 2 / first.diagonal().real)
        fall = jnp.where(failed, jnp.inf if method.hermitian else 0, fall)
        return a.grid.max(jnp.where((rows.me == 0) & (cols.me == 0), fall, 0))

    count = n // (4 * _PARTS) * 4
    if count < _FEWEST_ROWS or 2 * count > min(a.local.shape):
        return jnp.zeros(())
    fall = from_first(count)
    doubtful = (method.most_fall[0] < fall) & (fall < jnp.inf)
    return lax.cond(doubtful, lambda: from_first(2 * count), lambda: fall)
