"""Foretells, from a few rows, that a low-precision factorization will run out of digits.

It would find that out late, when most of its work is done. But where a spectrum is spread evenly
over many orders of magnitude, the logarithms of Cholesky's pivots fall at one rate from the first
to the last. Those of a matrix of low rank with a ridge fall at one rate for a while, so a bad
forecast is checked on twice as many rows.

A kernel's first pivots tell nothing, as they come from a thin sample of its points. Its least
eigenvalues come from where the points are densest, so that neighborhood is factored instead. By
Cauchy's interlacing theorem, the whole matrix is at least as near to singular as any such part.
A matrix that goes to LU is taken for a kernel if that part is Hermitian and semidefinite.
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
_CORRELATED = 0.25  # A pivot below this among them calls for a look at the densest neighborhood,
_MOST_NEIGHBORS = 4096  # of as many rows, up to this.
# In units of a row's rounding: the least eigenvalue at which a kernel's refinement stops paying.
_FLOOR = 12


def _steady_fall(pivots: jax.Array) -> jax.Array:
    """How far their logarithms fall, if they do so evenly, and otherwise 0."""
    logs = jnp.log(pivots)
    falls = -jnp.diff(logs.reshape(4, -1).mean(1))
    even = (falls[2] > 0.9 * falls[0]) & (falls.max() < _STEADY * falls.min())
    return jnp.where(even & (falls[2] > jnp.diff(logs).std()), 4 * falls.mean(), 0)


def _crowded(a: Matrix, count: int, method: Preconditioner) -> jax.Array:
    """Whether the rows most like a central one have an eigenvalue below the floor."""
    (rows, cols), scales = a.lines(), lax.rsqrt(a.diagonal().real)
    first = scales[:count, None] * a.local[:count] * cols.pick(scales)
    squares = a.grid.sum(jnp.where(rows.me == 0, (first * first.conj()).real.sum(1), 0))
    everyone = jnp.arange(len(scales), dtype=jnp.uint32)
    central = a.entries(squares.argmax().astype(jnp.uint32), everyone)
    near = lax.top_k(abs(central * scales), min(count, _MOST_NEIGHBORS))[1]
    near, low = near.astype(jnp.uint32), single(a.stored.dtype)
    part = scales[near, None] * a.entries(near[:, None], near) * scales[near]
    floor = _FLOOR * float(jnp.finfo(low).eps) * jnp.sqrt(squares.max())

    def definite(shift: jax.Array) -> jax.Array:
        tile = Buffer((part + shift * jnp.eye(len(near), dtype=shift.dtype)).astype(low))
        return method.exact.potrf(tile.whole) == 0

    crowded = ~definite(-floor)
    if not method.hermitian:
        crowded &= (abs(part - part.conj().T) < floor).all() & definite(8 * floor)
    return a.grid.max(crowded.astype(jnp.int32)) > 0


def pivot_fall(a: Matrix, left: jax.Array, right: jax.Array, method: Preconditioner) -> jax.Array:
    """For L A R, or for its Gram matrix if the method is LU. A is in blocks. Alike on every rank.

    It is 0 if nothing can be told, and infinite if a part of the matrix has run out already.
    """
    (rows, cols), n, kernels = a.lines(), a.shape[0], method.exact

    def from_first(count: int) -> jax.Array:
        """The fall, and whether a pivot is small."""
        used = slice(count if method.hermitian else None)
        scaled = left[:count, None] * a.local[:count, used] * cols.pick(right)[used]
        first = scaled.astype(single(scaled.dtype))
        if not method.hermitian:
            first = a.grid.sum(plain_gram(kernels, Buffer(first * (rows.me == 0)).whole))
        tile = Buffer(first)
        failed = kernels.potrf(tile.whole) > 0
        pivots = tile.array.diagonal().real ** 2 / first.diagonal().real
        fall = n / count * _steady_fall(pivots)
        fall = jnp.where(failed, jnp.inf if method.hermitian else 0, fall)
        found = jnp.stack([fall, (pivots < _CORRELATED).any()])
        return a.grid.max(jnp.where((rows.me == 0) & (cols.me == 0), found, 0))

    count = n // (4 * _PARTS) * 4
    if count < _FEWEST_ROWS or 2 * count > min(a.local.shape):
        return jnp.zeros(())
    fall, correlated = from_first(count)
    doubtful = (method.most_fall[0] < fall) & (fall < jnp.inf)
    fall = lax.cond(doubtful, lambda: from_first(2 * count)[0], lambda: fall)
    like_a_kernel = correlated > 0 if method.hermitian else (a.diagonal().real > 0).all()
    doubtful = like_a_kernel & (fall <= method.most_fall[1])
    crowded = lax.cond(doubtful, lambda: _crowded(a, count, method), lambda: False)
    return jnp.where(crowded, jnp.inf, fall)
