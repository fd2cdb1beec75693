"""Substitution with a triangular matrix."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax

from .._algorithms.tiled import pad_diagonal
from .._algorithms.triangular import blocks_as_tiles
from .._jax.shardings import alike
from .._kernels.failures import unless_infinite
from .._layout import Matrix
from .._plan import Algorithm, Planner, Problem, Shape, Traits, methods
from .._providers import local
from .folding import fold, shared_dimensions, unfold
from .lowering import Site
from .masks import spread_nan
from .matmul import matmul
from .rearrange import adjoint, triangle
from .routine import Arrays, Routine, Tangents, Typed, Value, add


def substitute(
    t: jax.Array, b: jax.Array, *, lower: bool, adjoints: tuple[bool, ...], unit: bool = False
) -> jax.Array:
    return Substitute(lower, adjoints, unit)(t, b)


def divide_right(b: jax.Array, upper: jax.Array) -> jax.Array:
    """b U^-1"""
    return adjoint(substitute(upper, adjoint(b), lower=False, adjoints=(True,)), like=b)


@dataclasses.dataclass(frozen=True)
class Substitute(Routine[Value]):
    """Multiplies b by t^-1, or t^-H, once for each entry of `adjoints` in turn."""

    name = "substitute"
    lower: bool
    adjoints: tuple[bool, ...]
    unit: bool = False
    strict: bool = True  # Otherwise, as in JAX, an infinite pivot masks its row and NaN stays put.

    def results(self, t: Any, b: Any) -> Typed:
        return Typed(b.shape[-2:], b.dtype, (0, 1), like=1)

    def compute(self, site: Site, t: jax.Array, b: jax.Array) -> jax.Array:
        shared = shared_dimensions(t, b)
        x = unfold(site, site.run(self, t, fold(site, b, shared, -1)), shared, -1, b)
        return spread_nan(x) if self.strict else x

    def traits(self, problem: Problem) -> Traits:
        return Traits(calls_lapack=True)

    def gain_alone(self, problem: Problem) -> str | None:
        if methods.own_substitution_pays(problem):
            return methods.FASTEST
        return methods.NO_COPY if min(problem.largest) >= methods.LARGE_ORDER else None

    def _in_turn[M](self, trsm: Algorithm, t: M, b: M) -> M:
        for flip in self.adjoints:
            b = trsm(t, b, lower=self.lower, adjoint=flip, unit=self.unit)
        return b

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        trsm = plan.step("trsm", "substitution", local.trsm, "jaxlib")
        if self.unit or not self.strict:
            return lambda t, b: self._in_turn(trsm, t, b)
        return lambda t, b: unless_infinite(t.diagonal(0, -2, -1), self._in_turn(trsm, t, b))

    def distributed(self, plan: Planner, t: Shape, b: Shape) -> Algorithm:
        placement, parts = plan.placement, plan.placement.layout(t).table.shape
        even = math.prod(parts) == placement.grid.size and t[0] % math.lcm(*parts) == 0
        solve: Algorithm
        if placement.narrow(b) and even:  # Moving t would cost more than the solve.
            trsm, tiles = plan.trsm(b), plan.step("layout", "the triangle stays", blocks_as_tiles)
            solve = lambda t, b: self._in_turn(trsm, tiles(t), b)
        elif self.adjoints == (not self.lower, self.lower) and not self.unit:
            potrs = plan.potrs(t, b)
            solve = lambda t, b: potrs(pad_diagonal(plan.tiling.mean(t.H if self.lower else t)), b)
        else:
            trsm = plan.trsm(b)
            solve = lambda t, b: self._in_turn(trsm, pad_diagonal(plan.tiling.mean(t)), b)

        def checked(t: Matrix, b: Matrix) -> Matrix:
            # XLA:GPU would launch a kernel for a gather, which a small solve cannot spare.
            diagonal = t.local.ravel()[:: t.shape[0] + 1] if placement.alone else t.diagonal()
            x = solve(t, b)
            return x.with_local(unless_infinite(x.lines()[0].pick(diagonal), x.local))

        return checked if self.strict and not self.unit else solve

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Value, Value]:
        (t, x), (dt, dx) = primals, tangents
        if dt is None:
            return self(t, x), self(t, dx)
        dt = triangle(alike(dt, t), lower=self.lower, diagonal=0 if self.unit else 1)
        for flip in self.adjoints:
            # op(T) X = B, so op(T) dX = dB - op(dT) X
            once = dataclasses.replace(self, adjoints=(flip,))
            x = once(t, x)
            dx = once(t, add(dx, matmul(dt, -x, like=x, adjoints=(flip, False))))
        return x, dx

    def adjoint(self, g: jax.Array, t: jax.Array, b: Any) -> Sequence[Any]:
        flips = tuple(not flip for flip in reversed(self.adjoints))
        return None, dataclasses.replace(self, adjoints=flips)(t, g)
