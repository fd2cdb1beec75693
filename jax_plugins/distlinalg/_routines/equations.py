"""Sylvester's and Lyapunov's equations, by the Schur forms of their matrices."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import after, materialized
from .._jax.shardings import broadcast_like, vary_alike
from .._kernels.scaling import magnitudes
from . import balance, schur_forms
from .implicit import from_basis, solution, to_basis
from .lowering import Site, zeros
from .masks import finite_or_nan
from .matmul import matmul
from .routine import Arrays, Routine, Typed, Value
from .schur import Schur, complex_type
from .sylvester import Sylvester, tags


class _Side(NamedTuple):
    t: Value
    z: Value
    d: Value  # The matrix is D Z T Z^H D^-1.
    values: Value  # the eigenvalues
    errors: Value  # how far rounding may have moved them


@dataclasses.dataclass(frozen=True)
class _Prepare(Routine[_Side]):
    name = "schur"
    triangular: bool

    def results(self, a: Any) -> _Side:
        n, (t, z, _) = a.shape[-1], Schur(triangular=self.triangular).results(a)
        real = Typed((n,), jnp.finfo(a.dtype).dtype)
        return _Side(t, z, real, Typed((n,), complex_type(a.dtype)), real)

    def compute(self, site: Site, a: jax.Array) -> _Side:
        if a.size == 0:
            return zeros(self.results(a), a)
        d = balance.scales(a, for_norm=True)
        reduce = Schur(triangular=self.triangular, banded=True)
        t, z, band = materialized(reduce.compute(site, balance.scaled(a, d)))
        errors = 4 * schur_forms.rounding(site, balance.scaled(a, after(d, t, z)), t, z).level
        # All at once, so that nothing else begins while this holds its products.
        return materialized(_Side(t, z, d, schur_forms.eigenvalues(band), errors))


class _Scale(Routine[Value]):
    """X with its rows and columns scaled. The factors come as two columns."""

    name, fixed_operands = "scale", 2

    def results(self, x: Any, *_: Any) -> Typed:
        return Typed(x.shape[-2:], x.dtype, (0, 1, 2), like=0)

    def compute(self, site: Site, x: jax.Array, *factors: jax.Array) -> jax.Array:
        rows, cols = after(factors, x)
        return x * (rows * cols.mT)

    def adjoint(self, g: jax.Array, x: Any, *factors: jax.Array) -> Arrays:
        return [self(g, *factors)]


@dataclasses.dataclass(frozen=True)
class _Check(Routine[Value]):
    """X, or NaN if it is not finite or not unique.

    It takes each side's eigenvalues and their errors as columns, and then a least gap.
    """

    name, fixed_operands = "check", 5
    discrete: bool

    def results(self, x: Any, *_: Any) -> Typed:
        return Typed(x.shape[-2:], x.dtype, (0, 1, 2, 3, 4, 5), like=0)

    def compute(self, site: Site, x: jax.Array, *spectra: jax.Array) -> jax.Array:
        a, error_a, b, error_b, least = *spectra[:2], spectra[2].mT, spectra[3].mT, spectra[4]
        if self.discrete:
            gap, error = a * b - 1, error_a * magnitudes(b) + magnitudes(a) * error_b
        else:
            gap, error = a + b, error_a + error_b
        # Entry by entry, so that XLA shards the gaps as it does X.
        return finite_or_nan(jnp.where((magnitudes(gap) <= error) | (abs(gap) < least), jnp.nan, x))

    def adjoint(self, g: jax.Array, x: Any, *spectra: jax.Array) -> Arrays:
        return [self(g, *spectra)]


def solve(
    a: jax.Array, b: jax.Array | None, c: jax.Array, *, discrete: bool = False, least: Any = 0
) -> jax.Array:
    """The X of A X + X B = C, or if `discrete` of A X B - X = C. B is A^H if it is None.

    A and B may be real where C is complex. X is NaN if a gap in the spectra is below `least`.
    """
    prepare, flip = _Prepare(jnp.iscomplexobj(c)), b is None
    least = lax.stop_gradient(jnp.full((1,) * (c.ndim - 1), least, jnp.finfo(c.dtype).dtype))
    a, b, c, least = vary_alike(a, a if b is None else b, c, least)
    left = prepare(lax.stop_gradient(a))
    right = left if flip else prepare(after(lax.stop_gradient(b), left))
    spectra = [
        left.values,
        left.errors,
        right.values.conj() if flip else right.values,
        right.errors,
    ]
    spectra = [x[..., None] for x in (*spectra, least)]
    rows, cols = left.d[..., None], (right.d if flip else 1 / right.d)[..., None]
    a, b = a.astype(c.dtype), b.astype(c.dtype)

    def operator(x: jax.Array) -> jax.Array:
        ax = broadcast_like(matmul(a, x, like=x), x)
        other = broadcast_like(matmul(ax if discrete else x, b, like=x, adjoints=(False, flip)), x)
        return other - x if discrete else other + ax

    def substitute(c: jax.Array) -> jax.Array:
        triangles = left.t, right.t, tags(1, left.t), tags(0, right.t)
        y = to_basis(left.z, _Scale()(c, 1 / rows, 1 / cols), right.z)
        x = from_basis(left.z, Sylvester(discrete, (False, flip))(y, *triangles), right.z)
        return _Check(discrete)(_Scale()(x, rows, cols), *spectra)

    batch = jnp.broadcast_shapes(*(x.shape[:-2] for x in (a, b, c)))
    if batch != c.shape[:-2]:  # The product has the batch's sharding.
        c = broadcast_like(c, matmul(left.z, matmul(c, right.z, like=c), like=c))
    return solution(operator, c, substitute)
