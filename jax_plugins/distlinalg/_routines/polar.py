"""The polar decomposition A = U H = L U of a matrix with at least as many rows as columns.

U's tangent is as large as dA over the smallest singular value, but those of H and L are no larger
than dA. So they have formulas of their own: as tangents of U^H A and A U^H, they would cancel.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .. import _options
from .._jax.shardings import alike, broadcast_like, per_column, per_row
from .._plan import Axes
from .differential import differential
from .lowering import Site
from .matmul import matmul
from .rearrange import adjoint, hermitian
from .routine import Arrays, Routine, Tangents, Typed, Value, jvp, under
from .svd import SVD

_FIRST, _SECOND = (True, False), (False, True)  # which factor is an adjoint


class Factors(NamedTuple):
    u: Value
    right: Value  # H
    left: Value  # L, if it is wanted


def polar_factors(a: jax.Array, axes: tuple[Axes, ...], *, left: bool) -> Factors:
    """With these Explicit axes on the Hermitian factors."""
    return _factors(_options.current(), axes, left, a, Polar()(lax.stop_gradient(a)))


class Polar(Routine[Value]):
    """Gives the factor with orthonormal columns."""

    name = "polar"

    def results(self, a: Any) -> Typed:
        return Typed(a.shape[-2:], a.dtype, like=0)

    def compute(self, site: Site, a: jax.Array) -> jax.Array:
        return SVD("polar").compute(site, a).u

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Value, Value]:
        return jvp(lambda a: polar_factors(a, ((), ()), left=False).u, primals, tangents)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _factors(
    options: _options.Options, axes: tuple[Axes, ...], left: bool, a: jax.Array, u: jax.Array
) -> Factors:
    with under(options):
        h = hermitian(matmul(u, a, like=axes, adjoints=_FIRST))
        return Factors(u, h, hermitian(matmul(a, u, like=axes, adjoints=_SECOND)) if left else None)


@_factors.defjvp
def _(options: _options.Options, axes: Any, left: bool, primals: Any, tangents: Any) -> Any:
    # With V the right singular vectors, let Y = U V, S = V^H H V, and dA V = Y K + O with
    # Y^H O = 0. Then dY = Y W + O S^-1 and dS = K - W S, where S W + W S = K - K^H divides by sums
    # of singular values. V is held fixed, and higher derivatives differentiate these equations, so
    # none minds whether the values repeat.
    found = u, h, _ = _factors(options, axes, left, *primals)
    m, n = u.shape[-2:]
    with under(options):
        s, _, vh, _ = SVD()(lax.stop_gradient(primals[0]))  # `eigh` of H would lose a grading.
        v = adjoint(vh)
        y, dav = matmul(u, v, like=u), matmul(alike(tangents[0], u), v, like=u)
        k = matmul(y, dav, like=v, adjoints=_FIRST)
        times_s = functools.partial(_times_diagonalized, options, (s, v, h))

        sums = per_row(s, v) + per_column(s, v)
        if not jnp.iscomplexobj(u):  # W's diagonal is zero, however small a singular value.
            index = jnp.arange(n)
            sums = jnp.where(
                per_row(index, v) == per_column(index, v), jnp.finfo(s.dtype).max, sums
            )
        w = _divide(k - adjoint(k), sums, lambda w: times_s(w) + adjoint(times_s(adjoint(w))))
        dy, ws = matmul(y, w, like=u), times_s(w)
        # dL is the Hermitian part of (Y (K^H + W S) + 2 O) Y^H.
        half = matmul(y, adjoint(k) + ws, like=u) if left else None
        if m > n:
            outside = dav - matmul(y, k, like=u)
            dy += _divide(outside, s[..., None, :], times_s)
            half = None if half is None else half + 2 * outside

        def assembled(x: jax.Array, basis: jax.Array, like: jax.Array) -> jax.Array:
            return broadcast_like(matmul(x, basis, like=like, adjoints=_SECOND), like)

        return found, Factors(
            assembled(dy, v, u),
            hermitian(assembled(matmul(v, k - ws, like=v), v, h)),
            None if half is None else hermitian(assembled(half, y, found.left)),
        )


def _times_diagonalized(options: _options.Options, point: Arrays, x: jax.Array) -> jax.Array:
    """X V^H H V, at the point (s, V, H). The value is X diag(s), free of H's rounding."""

    def apply(point: Arrays, x: Arrays) -> Arrays:
        with under(options):
            return [x[0] * point[0][..., None, :]]

    def vary(point: Arrays, moved: Any, x: Arrays) -> Arrays:
        with under(options):
            v = point[1]
            change = matmul(v, matmul(moved[2], v, like=v), like=v, adjoints=_FIRST)
            return [matmul(x[0], change, like=x[0])]

    return differential(apply, vary, point, [x])[0]


def _divide(x: jax.Array, by: jax.Array, times: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Solves times(y) = x, which is to divide by `by` here, and is differentiated as it stands."""
    return lax.custom_linear_solve(times, x, *[lambda _, x: x / by] * 2)
