"""Checks of a vendor's factorization on one random vector, which cost O(n^2).

cuSOLVERMp 0.9.1 reports success for eigenvectors that are far from orthogonal, on some matrices of
low rank or with tight clusters. Every rank gets the same answer from a check, even if the library
gave them different data.
"""

import jax
import jax.numpy as jnp

from .._kernels import dot
from .._kernels.draws import generator
from .._layout import Matrix

_ROUNDOFF = 4  # times n eps


def _times(a: Matrix, x: jax.Array) -> jax.Array:
    rows, cols = a.lines()
    return a.grid.sum(rows.spread(dot(a.local, cols.pick(x))))[: rows.size]


def _bound(a: Matrix) -> float:
    """The relative error to allow."""
    return _ROUNDOFF * max(a.shape) * float(jnp.finfo(a.stored.dtype).eps)


def _probe(a: Matrix) -> jax.Array:
    return jnp.asarray(generator().uniform(-1, 1, a.shape[1]), a.stored.dtype)


def _everywhere(a: Matrix, *checks: jax.Array) -> jax.Array:
    return a.grid.min(jnp.stack(checks).all().astype(jnp.int32)) == 1


def _triangles(a: Matrix) -> tuple[Matrix, Matrix]:
    """The strictly lower one, and the rest."""
    upper = a.offsets() >= 0
    return a.with_local(jnp.where(upper, 0, a.local)), a.with_local(jnp.where(upper, a.local, 0))


def _squares(a: Matrix) -> jax.Array:
    return jnp.where(a.inside(), (a.local * a.local.conj()).real, 0)


def eigenpairs_hold(a: Matrix, values: jax.Array, v: Matrix) -> jax.Array:
    """Whether V^H V = 1 and V^H A V = diag(values)."""
    x, bound = _probe(a), _bound(a)
    vx = _times(v, x)
    orthogonality = abs(_times(v.H, vx) - x).max()
    residual = abs(_times(v.H, _times(a, vx)) - values * x).max()
    return _everywhere(a, orthogonality <= bound, residual <= bound * abs(values).max())


def eigenvalues_hold(a: Matrix, values: jax.Array) -> jax.Array:
    """Whether they have the matrix's trace and its norm."""
    trace, norm = a.diagonal().real.sum(), jnp.sqrt(a.grid.sum(_squares(a).sum()))
    errors = (values.sum() - trace) / len(values) ** 0.5, jnp.linalg.norm(values) - norm
    bound = 32 * len(values) ** 0.5 * float(jnp.finfo(values.dtype).eps) * norm
    return _everywhere(a, *(abs(error) <= bound for error in errors))


def qr_holds(a: Matrix, stored: Matrix, tau: jax.Array) -> jax.Array:
    """Whether R^H R = A^H A, and each reflector is unitary."""
    x, bound, (vectors, r) = _probe(a), _bound(a), _triangles(stored)
    expected = _times(a.H, _times(a, x))
    error = abs(_times(r.H, _times(r, x)) - expected).max()
    lengths = 1 + a.grid.sum(stored.lines()[1].spread(_squares(vectors).sum(0)))[: len(tau)]
    skew = abs(abs(tau) ** 2 * lengths - 2 * tau.real).max()
    return _everywhere(a, error <= bound * abs(expected).max(), skew <= 4 * bound)
