"""The LU factors."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._algorithms import lu
from .._jax.shardings import alike
from .._kernels.failures import lu_info, nan_where
from .._layout import Matrix
from .._plan import Algorithm, Planner, Problem, Shape, Traits
from .._providers import local
from .matmul import matmul
from .rearrange import permute, submatrix, triangle
from .routine import Arrays, Routine, Tangents, Typed, Value
from .triangular import divide_right, substitute

# OpenBLAS's threaded getrf can overrun a buffer from some 16000 columns. Tiles never reach that.
_SAFE_COLUMNS = 12288
_SAFE_ROWS = 2048  # At 4096, cuSOLVER's getrf may never return from an elimination that overflows.


class Factors(NamedTuple):
    lu: Value  # A singular matrix has factors too. One that is not finite has NaN.
    pivots: Value = None
    info: Value = None


@dataclasses.dataclass(frozen=True)
class LU(Routine[Factors]):
    name = "lu"

    def results(self, a: Any) -> Factors:
        pivots = Typed((min(a.shape[-2:]),), jnp.int32)
        return Factors(Typed(a.shape[-2:], a.dtype, like=0), pivots, Typed((), jnp.int32))

    def traits(self, problem: Problem) -> Traits:
        (m, n), platform, hazard = problem.operands[0], problem.machine.platform, None
        if platform == "cpu" and n > _SAFE_COLUMNS:
            hazard = "OpenBLAS's own LU can crash at this order"
        if platform == "cuda" and m > _SAFE_ROWS:
            hazard = "cuSOLVER's own LU can hang at this order"
        return Traits(
            "several",
            interchanges=True,
            enters_in_place=True,
            calls_lapack=True,
            local_hazard=hazard,
        )

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        getrf = plan.step("getrf", "partial pivoting", local.getrf, "jaxlib")

        def run(a: jax.Array) -> Factors:
            factors, pivots, _, diagonal = getrf(a)
            return Factors(nan_where(_broken(diagonal), factors), pivots, lu_info(diagonal))

        return run

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        getrf = plan.getrf()

        def run(a: Matrix) -> Factors:
            factors, pivots, diagonal = lu.checked(a, plan.tiling, getrf)
            factors = plan.tiling.leave(factors).to(a.layout)
            masked = a.with_local(nan_where(_broken(diagonal), factors.local))
            return Factors(masked, pivots, lu_info(diagonal))

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Factors, Factors]:
        # P A = L U gives L^-1 P dA U^-1 = L^-1 dL + dU U^-1: a strictly lower and an upper part.
        # That holds on the leading square, and the rest of a tall L or a wide U follows from it.
        results = factors, pivots, _ = self(*primals)
        m, n = factors.shape[-2:]
        square = (min(m, n),) * 2
        da = permute(alike(tangents[0], factors), lax.linalg.lu_pivots_to_permutation(pivots, m))
        lead = submatrix(factors, square)

        def divide_left(x: jax.Array) -> jax.Array:
            return substitute(lead, x, lower=True, adjoints=(False,), unit=True)

        if m > n:
            x = divide_right(da, lead)
            above = triangle(divide_left(submatrix(x, square, like=lead)), lower=False)
            dl = x - matmul(triangle(factors, lower=True, diagonal=0), above, like=x)
            du = submatrix(matmul(above, triangle(lead, lower=False), like=lead), (m, n), like=x)
        else:
            x = divide_left(da)
            below = triangle(
                divide_right(submatrix(x, square, like=lead), lead), lower=True, diagonal=0
            )
            dl = below + matmul(triangle(lead, lower=True, diagonal=0), below, like=below)
            dl = submatrix(dl, (m, n), like=x)
            du = x - matmul(below, triangle(factors, lower=False), like=x)
        slope = triangle(dl, lower=True, diagonal=0) + triangle(du, lower=False)
        return results, Factors(slope)


def _broken(diagonal: jax.Array) -> jax.Array:
    return ~jnp.isfinite(diagonal).all(-1)
