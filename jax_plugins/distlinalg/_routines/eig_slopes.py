"""Derivatives of a general matrix's eigenpairs, and where there are none.

With M = V^-1 dA V and dV = V C, dw = diag(M) and C(i, j) = M(i, j) / (w(j) - w(i)). If V is
ill-conditioned, a lone eigenvalue's row of V^-1 is taken from its left vector, which Jordan blocks
elsewhere cannot spoil. A derivative that does not exist is NaN, but only in what depends on it.

The errors of V^-1 cancel in a sum over the spectrum, but only if all of its rows are used. A left
vector among them magnifies those errors by its size. So a large one serves an eigenvalue's slope
only if V^-1 is useless, or in reverse mode if the loss depends on lone eigenvalues alone.
"""

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.shardings import broadcast_like, per_column, per_row
from .._kernels.noise import noise
from .._kernels.scaling import magnitudes, power_of_two
from .implicit import on_diagonal, quotient
from .matmul import matmul
from .system import GeneralSystem

_HARMLESS = 4  # the size of a left vector that may stand among the inverse's rows
_USELESS = 0.1  # the relative error of the inverse from which any may


def _sizes(x: jax.Array) -> jax.Array:
    return magnitudes(lax.stop_gradient(x)).max(-2, initial=0)


def _residuals(a: jax.Array, w: jax.Array, v: jax.Array) -> jax.Array:
    """|A V - V w|, and at least its rounding."""
    vw = v * per_column(w, v)
    return magnitudes(matmul(a, v, like=v) - vw) + jnp.finfo(v.dtype).eps * magnitudes(vw)


def _repeats(w: jax.Array, v: jax.Array, errors: jax.Array) -> jax.Array:
    """Which pairs of eigenvalues are equal, to within their errors."""
    reach = 4 * jnp.minimum(per_row(errors, v), per_column(errors, v))
    return (abs(per_row(w, v) - per_column(w, v)) <= reach) & ~on_diagonal(v)


def _inverse_adjoint(v: jax.Array) -> jax.Array:
    """With the rows scaled alike, so that their units do not choose the pivots."""
    scales = per_row(1 / power_of_two(abs(lax.stop_gradient(v)).max(-1, initial=0)), v)
    return scales * GeneralSystem(inverse_adjoint=True)(scales * v).inverse_adjoint


def _is_basis(v: jax.Array, dual: jax.Array) -> jax.Array:
    """By a probe whose entries are as large as V's rows, so that their scales do not matter."""
    sizes, index = abs(v).max(-1, initial=0), jnp.arange(v.shape[-1])
    x = (per_row(sizes, v) * per_row(noise(index, index, 1, v.dtype), v)).max(-1, initial=-1)
    back = (v * per_column((dual.conj() * per_row(x, v)).sum(-2), v)).sum(-1)
    return (abs(back - x) <= jnp.finfo(v.dtype).eps ** 0.25 * sizes).all(-1)


def _if_unused(others: jax.Array, correction: jax.Array) -> jax.Array:
    """Drops a correction of rounding, unless cotangents show that `others` are of no account."""

    def backward(_: object, g: jax.Array) -> jax.Array:
        return jnp.where((others & (g != 0)).any(-1, keepdims=True), 0, g)

    return lax.custom_linear_solve(lambda x: x, correction, lambda _, x: 0 * x, backward)


def _gauged(v: jax.Array, dv: jax.Array) -> jax.Array:
    """What is added along each vector keeps its length, and its leading entry real."""
    n, size = v.shape[-1], lax.stop_gradient(v.real)
    rows, largest = per_row(jnp.arange(n), v), size == per_column(size.max(-2, initial=0), v)
    leads = rows == per_column(jnp.where(largest, rows, n).min(-2, initial=n), v)
    turn, lead = (jnp.where(leads, x, 0).sum(-2) for x in (dv.imag, v.real))
    return dv - v * per_column((v.conj() * dv).real.sum(-2) + 1j * (turn / lead), v)


def slopes(
    a: jax.Array, da: jax.Array, w: jax.Array, u: jax.Array, v: jax.Array, *, vectors: bool
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """The eigenvalues w, their slopes, and perhaps the right vectors'. The left vectors are u."""
    eps, overlaps = jnp.finfo(v.dtype).eps, (v.conj() * u).sum(-2)
    lost = abs(lax.stop_gradient(overlaps)) < jnp.finfo(v.dtype).tiny / eps
    dual = u / per_column(jnp.where(lost, eps**2, overlaps), v)
    residuals = _residuals(*lax.stop_gradient((a, w, v)))
    errors = (magnitudes(lax.stop_gradient(dual)) * residuals).sum(-2)
    repeats = _repeats(lax.stop_gradient(w), v, errors)

    # Left and right vectors of close values are dual to each other only to eps over the gap.
    inverse = _inverse_adjoint(v)
    gaps = per_column(w, v) - per_row(w, v)
    gap = abs(jnp.where(on_diagonal(v), jnp.inf, lax.stop_gradient(gaps))).min(-2, initial=jnp.inf)
    norm, condition = (_sizes(x).max(-1, keepdims=True, initial=0) for x in (a, inverse))
    repeated, finite = repeats.any(-2) | lost, jnp.isfinite(inverse).all(-2)
    even = gap / norm * condition  # A left vector of this size is as inexact as the inverse.
    close = repeated | (v.shape[-1] * _sizes(dual) > even)
    dual = jnp.where(per_column(close & finite, v), inverse, dual)
    # V w V^-1 is A but for a term from each vector. In a Jordan block those are as large as A.
    swamps = _sizes(residuals) * _sizes(dual) > eps**0.25 * norm
    defective = (repeated & ~finite) | (swamps & (repeated | (errors > gap / 100)))
    defective |= (repeats & per_row(defective, v)).any(-2)  # A block's first vector can be exact.

    moved = matmul(da, v, like=v)
    agrees = (close | (_sizes(inverse - dual) < _USELESS * _sizes(dual))).all(-1, keepdims=True)
    rows = jnp.where(per_column(agrees & finite & (_sizes(dual) > _HARMLESS), v), inverse, dual)
    dw, change = ((x.conj() * moved).sum(-2) for x in (rows, lax.stop_gradient(dual - rows)))
    dw += _if_unused(close, change)
    dw = broadcast_like(quotient(dw, jnp.ones_like(dw), defective), w)
    # A loss like w^2 is flat at zero, where it would hide a Jordan block's NaN from reverse mode.
    shown = w + broadcast_like(jnp.where(defective & (w == 0), eps**2 * norm, 0), w)
    if not vectors:
        return shown, dw, None
    diagonal = on_diagonal(v)
    gaps = jnp.where(diagonal, 1, gaps)
    no_basis = defective.any(-1) | ~_is_basis(*lax.stop_gradient((v, dual)))
    no_basis = broadcast_like(no_basis[..., None, None], v)

    def solved(b: jax.Array) -> jax.Array:
        """X w - A X = B, but for B's part along each column's own vector."""
        m = jnp.where(diagonal, 0, matmul(dual, b, like=v, adjoints=(True, False)))
        return matmul(v, quotient(m, gaps, repeats | no_basis), like=v)

    # Nearly parallel vectors cost every column digits. Refinement wins back the other columns', but
    # would cost their own yet more.
    dv = solved(moved)
    rest = moved - v * per_column(dw, v) + matmul(a, dv, like=v) - dv * per_column(w, v)
    dv += solved(jnp.where(per_column(_sizes(dual) < even, v), rest, 0))
    return shown, dw, _gauged(v, dv)
