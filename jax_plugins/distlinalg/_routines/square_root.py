"""The principal square root, from the Schur form: Björck and Hammarling's method.

A negative eigenvalue gets the root on the positive imaginary axis. Rounding hides whether an
eigenvalue is zero or negative, and whether a root exists. So the root of a Schur form is probed
with an error like the form's own, and is NaN if that would change it much.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._algorithms import sylvester
from .._jax.fusion import largest
from .._jax.shardings import alike, per_column, per_row
from .._kernels.failures import nan_where
from .._kernels.noise import noise
from .._kernels.scaling import magnitudes
from .._plan import Algorithm, Planner, Shape, windows
from . import balance, schur_forms
from .implicit import Linear, from_basis, solution, to_basis
from .lowering import Site, zeros
from .masks import diagonal, finite_or_nan, indices, with_diagonal
from .matmul import Matmul, matmul
from .routine import Arrays, Routine, Tangents, Typed, Value
from .schur import Schur, complex_type
from .sylvester import Substitution, Sylvester, tags

_DOUBT = 0.1  # the change, relative to the root, from which it is not to be trusted
_CLEAR = 0.01  # Chance hardly ever makes that of a zero eigenvalue's root so small.
# Rounding spreads the eigenvalue of a Jordan block of order k by eps^(1 / k), across the cut.
_ORDERS = 2, 3, 5


class _Recurrence(Substitution):
    name = "square_root"

    def results(self, t: Any, tags: Any) -> Typed:
        return Typed(t.shape[-2:], t.dtype, like=0)

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        return self.whole(plan)

    def distributed(self, plan: Planner, t: Shape, _: Shape) -> Algorithm:
        size, kernels = windows.tile(plan.placement, t[0]), plan.native(self.name)
        root = functools.partial(sylvester.square_root, size=size, kernels=kernels)
        return plan.step("sqrtm", "substitution by tiles", root)


def root_with(site: Site, t: jax.Array, roots: jax.Array, level: Any = None) -> jax.Array:
    """The square root of a triangular matrix that has this diagonal."""
    return site.run(_Recurrence(), with_diagonal(t, roots), tags(1, t, level))


def root_slope(site: Site, u: jax.Array, change: jax.Array) -> jax.Array:
    """How the triangular root U moves with its square."""
    return Sylvester().compute(site, change, u, u, tags(1, u), tags(0, u))


class Root(NamedTuple):
    u: jax.Array
    values: jax.Array  # the eigenvalues
    lifted: jax.Array  # which of them count as lying on the negative axis
    singular: jax.Array  # whether rounding could make one zero


class _Attempt(NamedTuple):
    root: Root
    doubtful: jax.Array  # whether rounding could change it much
    unclear: jax.Array  # whether a probe has come near to showing a zero eigenvalue
    number: jax.Array


def _probe(rounding: schur_forms.Rounding, roots: jax.Array, size: jax.Array) -> jax.Array:
    """The sample of the error. Where two roots nearly cancel, it must not be small by chance."""
    sample, eps = rounding.sample, jnp.finfo(size.dtype).eps
    least = jnp.where(rounding.exact, 0, jnp.sqrt(2 * rounding.level))
    least = least[..., None] * least[..., None, :]
    cancels = abs(roots[..., None] + roots[..., None, :]) < 4 * eps**0.25 * size[..., None] ** 0.5
    phases = jnp.where(sample == 0, 1, jnp.sign(sample))
    return jnp.where(cancels & (abs(sample) < least), least * phases, sample)


def _first_root(
    site: Site, a: jax.Array, t: jax.Array, z: jax.Array, w: jax.Array, *, of_singular: bool
) -> Root:
    rounding = schur_forms.rounding(site, a, t, z)
    eps, size = jnp.finfo(a.dtype).eps, largest(magnitudes(t), -2, -1)[..., None]
    spreads = jnp.array([0, *((64 * eps) ** (1 / k) for k in _ORDERS)], eps.dtype)
    # Between two exact zeros, terms must cancel, and the eigenvalues between magnify their errors.
    null = rounding.exact & (w == 0)
    level = jnp.where(null, rounding.coupling, rounding.level)
    tolerance = jnp.where(rounding.exact, level, rounding.coupling) * jnp.where(null, eps**-0.25, 4)
    # Roots also cancel across the cut. There an entry left out would make a real root complex.
    tolerance = jnp.where(magnitudes(w) <= 4 * tolerance, tolerance, 0)

    def on_cut(attempt: jax.Array) -> jax.Array:
        reach = jnp.where(
            rounding.exact, 0, jnp.maximum(4 * rounding.level, size * spreads[attempt])
        )
        return (w.real < 0) & (abs(w.imag) <= jnp.minimum(reach, -w.real))

    def again(state: _Attempt) -> _Attempt:
        last, doubtful, unclear, attempt = state
        lifted = jnp.where(doubtful[..., None], on_cut(attempt), last.lifted)
        roots = jnp.where(lifted, 1j * jnp.sqrt(-w), jnp.sqrt(w))
        u = root_with(site, t, roots, tolerance * of_singular)
        # To first order a zero eigenvalue's root would move without bound, which it does not.
        zero = magnitudes(w) <= level
        floored = with_diagonal(u, jnp.where(zero, jnp.sqrt(level), roots))
        probe = _probe(rounding, roots, size)
        if not of_singular:
            rows, cols = indices(probe)
            signs = noise(rows + attempt * w.shape[-1], cols, 1, eps.dtype)
            probe = jnp.where(unclear[..., None, None] & (signs < 0), -probe, probe)
        change = root_slope(site, floored, probe)
        norm, error = (largest(magnitudes(x), -2, -1) for x in (u, change))
        moved = magnitudes(diagonal(change))
        singular = (zero | (moved > _DOUBT * magnitudes(roots))).any(-1) | (unclear & last.singular)
        sound = (error <= _DOUBT * norm) & jnp.isfinite(norm)
        # The probe may have missed a zero eigenvalue by chance, so it is repeated with other signs.
        unclear |= sound & (moved > _CLEAR * magnitudes(roots)).any(-1) & (not of_singular)
        return _Attempt(Root(u, w, lifted, singular), ~sound, unclear, attempt + 1)

    def unfinished(state: _Attempt) -> jax.Array:
        last, doubtful, unclear, attempt = state
        hope = doubtful & (on_cut(jnp.int32(len(_ORDERS))) != last.lifted).any(-1)
        hope |= unclear & ~last.singular
        return (attempt == 0) | (hope.any() & (attempt <= len(_ORDERS)))

    every = jnp.ones(w.shape[:-1], bool)
    start = _Attempt(Root(t, w, jnp.zeros(w.shape, bool), every), every, ~every, jnp.int32(0))
    found, doubtful, *_ = lax.while_loop(unfinished, again, start)
    return found._replace(u=nan_where(doubtful, found.u))


class Function(NamedTuple):
    """f(A) = D Z f(T) Z^H D^-1. The rest serve its derivative, and have none."""

    x: Value
    u: Value = None  # the square root of T
    z: Value = None
    d: Value = None


@dataclasses.dataclass(frozen=True)
class SchurFunction(Routine[Function]):
    """A function with a cut along the negative axis. It is complex, even of a real matrix."""

    factors: bool = False
    of_singular: ClassVar[bool]  # whether a singular matrix may have one

    def of_root(self, site: Site, root: Root) -> jax.Array:
        """f(T)"""
        raise NotImplementedError

    def slope(self, u: jax.Array, change: jax.Array) -> jax.Array:
        """Its derivative."""
        raise NotImplementedError

    def inverse_slope(self, x: jax.Array, change: jax.Array) -> jax.Array:
        """The derivative of the inverse function, at x."""
        raise NotImplementedError

    def results(self, a: Any) -> Function:
        square = Typed(a.shape[-2:], complex_type(a.dtype), like=0)
        d = Typed(a.shape[-1:], jnp.finfo(a.dtype).dtype)
        return Function(square, square, square, d) if self.factors else Function(square)

    def compute(self, site: Site, a: jax.Array) -> Function:
        if a.size == 0:
            return zeros(self.results(a), a)
        d = balance.scales(a, for_norm=True)
        b = balance.scaled(a, d)
        t, z, band = Schur(triangular=True, banded=True, by_size=True).compute(site, b)
        root = _first_root(
            site, b, t, z, schur_forms.eigenvalues(band), of_singular=self.of_singular
        )
        x = Matmul((False, True)).compute(site, self.of_root(site, root), z)
        x = balance.scaled(Matmul().compute(site, z, x), 1 / d)
        if not jnp.iscomplexobj(a):
            x = jnp.where(root.lifted.any(-1)[..., None, None], x, x.real)
        x = finite_or_nan(x)
        return Function(x, root.u, z, d) if self.factors else Function(x)

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Function, Function]:
        found = dataclasses.replace(self, factors=True)(*primals)
        x, (u, z, d) = found.x, lax.stop_gradient(found[1:])
        failed = jnp.isnan(lax.stop_gradient(x)).any((-2, -1), keepdims=True)
        ratios = per_column(d, z) / per_row(d, z)

        def solve(change: jax.Array) -> jax.Array:
            inner = self.slope(u, to_basis(z, change * ratios, z))
            return from_basis(z, inner, z) * jnp.where(failed, jnp.nan, 1 / ratios)

        operator: Linear = functools.partial(self.inverse_slope, x)
        slope = solution(operator, alike(tangents[0].astype(x.dtype), x), solve)
        return found if self.factors else Function(x), Function(slope)


class SquareRoot(SchurFunction):
    name, of_singular = "sqrtm", True

    def of_root(self, site: Site, root: Root) -> jax.Array:
        return root.u

    def slope(self, u: jax.Array, change: jax.Array) -> jax.Array:
        return Sylvester()(change, u, u, tags(1, u), tags(0, u))

    def inverse_slope(self, x: jax.Array, change: jax.Array) -> jax.Array:
        return matmul(x, change, like=x) + matmul(change, x, like=x)
