"""The Cholesky factor."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._algorithms import cholesky
from .._algorithms.tiled import finished
from .._jax.shardings import alike
from .._kernels.failures import nan_where
from .._layout import Matrix
from .._plan import Algorithm, Planner, Problem, Shape, Traits, methods
from .._providers import local
from .matmul import matmul
from .rearrange import adjoint, hermitian, triangle
from .routine import Arrays, Routine, Tangents, Typed, Value
from .triangular import substitute


class Factor(NamedTuple):
    factor: Value  # all NaN if info is positive
    info: Value = None


@dataclasses.dataclass(frozen=True)
class Cholesky(Routine[Factor]):
    name = "cholesky"
    read: str  # a's "lower" or "upper" triangle, or the mean of "both"
    lower: bool
    strict: bool = True  # Otherwise, as in JAX, an infinite pivot masks its row.

    @property
    def _triangle(self) -> str:
        return "lower" if self.lower else "upper"

    def results(self, a: Any) -> Factor:
        return Factor(Typed(a.shape[-2:], a.dtype, like=0), Typed((), jnp.int32))

    def traits(self, problem: Problem) -> Traits:
        return Traits(
            panels="pair",
            enters_in_place=self.read != "both",
            overwrites=self.read == self._triangle,
            tiles_pay=methods.tiles_pay(problem),
            calls_lapack=True,
        )

    def gain_alone(self, problem: Problem) -> str | None:
        if methods.tiled_cholesky_pays(problem):
            return methods.FASTEST
        spared = methods.copy_matters(problem) and problem.traits.overwrites
        return methods.NO_COPY if spared else None

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        posv = plan.posv()

        def run(a: jax.Array) -> Factor:
            u, _, _, info = posv(local.as_upper(a, self.read), a[..., :0, :])
            factor = jnp.tril(local.adjoint(u)) if self.lower else jnp.triu(u)
            return Factor(nan_where(info > 0, factor), info)

        return run

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        potrf, tiling = plan.potrf(a, adjoint=self.read == "lower"), plan.tiling

        def run(a: Matrix) -> Factor:
            c = tiling.mean(a, a.H) if self.read == "both" else plan.to_overwrite(a)
            u, info, _ = cholesky.checked(c.H if self.read == "lower" else c, potrf, self.strict)
            factor, in_place = tiling.leave(u.H if self.lower else u), self.read == self._triangle
            return Factor(finished(factor, self._triangle, info > 0, in_place=in_place), info)

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Factor, Factor]:
        # A = L L^H gives L^-1 dA L^-H = M + M^H with M = L^-1 dL lower triangular. So dL = L M,
        # where M is the lower triangle of the left side with its diagonal halved. And U = L^H.
        results = factor, _ = self(*primals)

        def divide(x: jax.Array) -> jax.Array:
            return substitute(factor, x, lower=self.lower, adjoints=(not self.lower,))

        both_sides = divide(adjoint(divide(hermitian(alike(tangents[0], factor), self.read))))
        m = triangle(both_sides, lower=self.lower, diagonal=0.5)
        return results, Factor(matmul(*((factor, m) if self.lower else (m, factor)), like=factor))
