"""Checks of a vendor's factorization on one random vector, which cost O(n^2).

cuSOLVERMp 0.9.1 reports success for eigenvectors that are far from orthogonal, on some matrices of
low rank or with tight clusters. Its LU divides by a zero pivot, where LAPACK goes on to valid
factors. What fails a check is done again by the `xla` engine.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._layout import Matrix
from .xla.product import dot

_ROUNDOFF = 4  # times n eps


def _times(a: Matrix, x: jax.Array) -> jax.Array:
    rows, cols = a.lines()
    return a.grid.sum(rows.spread(dot(a.local, cols.pick(x))))[: rows.size]


def _probe(a: Matrix) -> tuple[jax.Array, float]:
    """A vector with entries up to 1, and the relative error to allow."""
    x = np.random.default_rng(0).uniform(-1, 1, a.shape[1])
    return jnp.asarray(x, a.stored.dtype), _ROUNDOFF * max(a.shape) * float(
        jnp.finfo(a.stored.dtype).eps
    )


def eigenpairs_hold(a: Matrix, values: jax.Array, v: Matrix) -> jax.Array:
    """Whether V^H V = 1 and V^H A V = diag(values)."""
    x, bound = _probe(a)
    vx = _times(v, x)
    orthogonality = abs(_times(v.H, vx) - x).max()
    residual = abs(_times(v.H, _times(a, vx)) - values * x).max()
    return (orthogonality <= bound) & (residual <= bound * abs(values).max())


def lu_holds(a: Matrix, lu: Matrix, pivots: jax.Array) -> jax.Array:
    """Whether P A = L U."""
    x, bound = _probe(a)
    m, upper = a.shape[0], lu.offsets() >= 0
    ux = _times(lu.holding(jnp.where(upper, lu.local, 0)), x)
    lux = ux + _times(lu.holding(jnp.where(upper, 0, lu.local)), ux)
    ax = _times(a, x)[lax.linalg.lu_pivots_to_permutation(pivots.clip(0, m - 1), m)]
    return (pivots >= 0).all() & (abs(lux - ax).max() <= bound * abs(ax).max())
