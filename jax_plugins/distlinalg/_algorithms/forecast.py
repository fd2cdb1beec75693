"""Foretells, from a matrix's first rows, that a low-precision factorization will run out of digits.

It would find that out late, when most of its work is done. But where a spectrum is spread evenly
over many orders of magnitude, the logarithms of Cholesky's pivots fall at one rate from the first
to the last. A kernel's pivots scatter, or fall ever more slowly, and tell nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp

from .._kernels import Buffer, Kernels
from .._kernels.interface import plain_gram
from .._layout import Matrix

_PARTS = 16  # The first of so many parts of the rows is looked at,
_FEWEST_ROWS = 64  # if it has as many as this.


def _steady_fall(pivots: jax.Array) -> jax.Array:
    """How far their logarithms fall, if they do so evenly, and otherwise 0."""
    logs = jnp.log(pivots)
    falls = -jnp.diff(logs.reshape(4, -1).mean(1))
    steady = (falls[2] > 0.9 * falls[0]) & (falls[2] > jnp.diff(logs).std())
    return jnp.where(steady, 4 * falls.mean(), 0)


def pivot_fall(
    a: Matrix, left: jax.Array, right: jax.Array, dtype: Any, kernels: Kernels, *, hermitian: bool
) -> jax.Array:
    """For L A R, or its Gram matrix unless it is `hermitian`. A is in blocks. Alike on every rank.

    It is 0 if nothing can be told, and infinite if a Hermitian matrix has already run out.
    """
    (rows, cols), count = a.lines(), a.shape[0] // (4 * _PARTS) * 4
    if count < _FEWEST_ROWS or 2 * count > min(a.local.shape):
        return jnp.zeros(())
    used = slice(count if hermitian else None)
    first = (left[:count, None] * a.local[:count, used] * cols.pick(right)[used]).astype(dtype)
    if not hermitian:
        first = a.grid.sum(plain_gram(kernels, Buffer(first * (rows.me == 0)).whole))
    tile = Buffer(first)
    failed = kernels.potrf(tile.whole) > 0
    fall = _PARTS * _steady_fall(tile.array.diagonal().real ** 2 / first.diagonal().real)
    fall = jnp.where(failed, jnp.inf if hermitian else 0, fall)
    return a.grid.max(jnp.where((rows.me == 0) & (cols.me == 0), fall, 0))
