"""Solves at the speed of tensor cores, to the backward error of a direct method.

The matrix is equilibrated, rounded to single precision and factored by split products. That
preconditions an `iteration` in full precision. If the first try fails, the way in which it did
decides whether there is a second, and of what kind.

A shift of the diagonal keeps Cholesky from breaking down, as in Higham and Pranesh, "Exploiting
lower precision arithmetic in solving symmetric positive definite linear systems and least squares
problems". Conjugate gradients remove it in few steps only if the eigenvalues below it are few or
clustered, as a graph's Laplacian has them, or a Gram matrix with a ridge. Pivots then fall
suddenly, so the shift is kept for that case.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import after
from .._jax.phases import phase
from .._layout import Matrix
from . import forecast
from .iteration import ScaledSystem, largest, scale_for
from .low_precision import Factors, Preconditioner, pivot_before_breakdown, single

# Three terms double the digits. A factorization that ran out of them in this part of its rows,
# where pivots have been falling steadily, would do so again before the end.
_HOPELESS = 1 / 8, 0.45
# In units of a row's rounding to single precision: the pivots before a sudden fall, and the shift.
# Where pivots fall steadily, one term breaks down at about 1e4. A smaller shift lets rounding
# scatter the cluster below it, and a larger one reaches the eigenvalues above.
_SUDDEN, _SHIFT = 1e5, 64
# A Gram matrix that breaks down in this last part of its rows has no gap above its tiny
# eigenvalues, by the Marchenko-Pastur law. But in the very last rows, those are few.
_NEARLY_SQUARE, _FEW = 1 / 32, 16
_ALIKE = 256  # the largest ratio of diagonal entries that get the same shift


def _scales(a: Matrix, hermitian: bool) -> tuple[jax.Array, jax.Array]:
    """Powers of 2 for the rows and columns that bring the largest entry of each near 1."""
    if hermitian:
        return (scale_for(jnp.sqrt(a.diagonal().real)),) * 2
    (rows, cols), n = a.lines(), a.shape[0]
    left = scale_for(a.grid.max(rows.spread(largest(a.local, 1)))[:n])
    scaled = rows.pick(left)[:, None] * a.local
    return left, scale_for(a.grid.max(cols.spread(largest(scaled, 0)))[:n])


def _ridge(a: Matrix, scales: jax.Array) -> jax.Array:
    """The shift's shape. Only one like the matrix's own ridge keeps that cluster tight.

    That is most often a multiple of the identity before scaling, unless the rows differ widely.
    """
    diagonal = a.diagonal().real
    shape = jnp.where(diagonal.max() < _ALIKE * diagonal.min(), diagonal.max(), diagonal)
    return scales * shape * scales / (scales * diagonal * scales).mean()


@phase("refinement")
def solve(
    a: Matrix, b: Matrix, method: Preconditioner, terms: int
) -> tuple[jax.Array, jax.Array, Factors, jax.Array]:
    """A^-1 B, for A in blocks and B replicated, and whether that succeeded, alike on every rank.

    If one term fails, three are tried. For `resolve` it also gives the factors, and their size.
    """
    (rows, cols), grid, n = a.lines(), a.grid, a.shape[0]
    limits, low = jnp.finfo(a.stored.dtype), single(a.stored.dtype)
    left, right = _scales(a, method.hermitian)
    # Within these bounds, nothing that matters to a residual underflows or overflows.
    reach = 2.0 ** (limits.maxexp // 4)
    in_range = jnp.array([(1 / reach < s) & (s < reach) for s in (left, right)]).all()
    fall = forecast.pivot_fall(a, left, right, method)
    first_terms = jnp.select(
        [~in_range | (fall > method.most_fall[1]), fall > method.most_fall[0]], [0, 3], terms
    )
    # A shifted try gains nothing in single precision, or where one term did not pay to begin with.
    may_shift = terms == 1 and limits.bits == 64
    ridge = rows.pick(_ridge(a, left))[:, None] if may_shift else None

    def attempt(state: Any) -> Any:
        terms, shift, x, *_ = state
        row_scales, i = after((rows.pick(left), rows.indices()[:, None]), terms)
        scaled = row_scales[:, None] * a.local * cols.pick(right)
        if may_shift:
            scaled += jnp.where(i == cols.indices(), shift * ridge, 0)
        rounded = scaled.astype(low)
        size = jnp.sqrt(grid.sum((rounded * rounded.conj()).real.sum()) / n).astype(limits.dtype)
        factors, info, fewest = method.factor(a.with_local(rounded), terms)
        system = ScaledSystem(a, left[:, None], right[:, None], b, method, factors, size)
        x, solved, converged = lax.cond(info == 0, system.solve, lambda: (x, False, False))
        # More terms help an iteration to converge, but not to span more orders of magnitude.
        hopeless = converged | ((_HOPELESS[0] * n < info) & (info < _HOPELESS[1] * n))
        more = jnp.where(hopeless | (fewest == 3), 0, 3)
        if may_shift:
            unit = float(jnp.finfo(low).eps) * size
            sudden = (terms == 1) & (pivot_before_breakdown(factors, info) > _SUDDEN * unit)
            more, shift = jnp.where(sudden, 3, more), jnp.where(sudden, _SHIFT * unit, 0)
        gapless = (n - info > _FEW) & (n - info < _NEARLY_SQUARE * n)
        more = jnp.where(gapless, 0, more)
        return more, shift, x, solved, size, factors.tiles.local, factors.order

    layout = method.tiling.layout(a)
    start = (
        first_terms,
        jnp.zeros((), limits.dtype),
        jnp.zeros_like(b.local),
        jnp.bool_(False),
        jnp.zeros((), limits.dtype),
        lax.empty(layout.local_shape, low),
        None if method.hermitian else jnp.arange(n, dtype=jnp.int32),
    )
    *_, x, solved, size, tiles, order = lax.while_loop(lambda state: state[0] > 0, attempt, start)
    return x, solved, Factors(Matrix(tiles, layout, grid), order), jnp.where(solved, size, 0)


@phase("refinement")
def resolve(
    a: Matrix, b: Matrix, method: Preconditioner, factors: Factors, size: jax.Array, adjoint: bool
) -> tuple[jax.Array, jax.Array]:
    """The same with the factors of an earlier solve, for A or its adjoint."""
    left, right = (x[:, None] for x in _scales(a, method.hermitian))
    if adjoint and not method.hermitian:
        a, left, right = a.H, right, left
    system = ScaledSystem(a, left, right, b, method, factors, size, adjoint)
    return lax.cond(size > 0, lambda: system.solve()[:2], lambda: (b.local, False))
