"""Further solves with the factors that a first one has left, which derivatives need."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._algorithms import low_precision, refinement
from .._kernels import NativeKernels
from .._kernels.failures import nan_where
from .._layout import Matrix
from .._plan import Algorithm, Planner, Problem, Shape, Traits, methods
from .folding import fold, shared_dimensions, unfold
from .lowering import Computation, Site, zeros
from .matmul import matmul
from .rearrange import Permute
from .routine import Arrays, Routine, Tangents, Typed, Value, add
from .triangular import Substitute


class Factors(NamedTuple):
    """The last fields of a `Solution`."""

    failed: Value
    factor: Value  # It holds nothing if `rough` does.
    order: Value = None  # of LU's rows
    rough: Value = None  # refinement's factors,
    size: Value = None  # and the typical norm of the rows that it factored, or 0 if it did not

    @classmethod
    def of(cls, solution: Any) -> "Factors":
        """As operands, which have two dimensions after their batch."""
        found, ndim = cls(*solution[-5:]), solution.factor.ndim
        return jax.tree.map(lambda x: jnp.expand_dims(x, range(x.ndim, ndim)), found)


def preconditioner(plan: Planner, positive: bool) -> low_precision.Preconditioner:
    assert isinstance(plan.kernels, NativeKernels)
    kind = low_precision.ByCholesky if positive else low_precision.ByLU
    return kind(plan.tiling, plan.kernels)


class _Attempt(NamedTuple):
    x: Value
    solved: Value


@dataclasses.dataclass(frozen=True)
class _Refine(Computation[_Attempt]):
    """Takes A, B, the rough factors, their size, and any order."""

    system: Any
    flip: bool

    def results(self, a: Any, b: Any, *_: Any) -> _Attempt:
        return _Attempt(Typed(b.shape[-2:], b.dtype), Typed((), jnp.int32))

    def traits(self, problem: Problem) -> Traits:
        """The first solve's, for the same tiles. With others the iteration would fail."""
        return self.system.traits(dataclasses.replace(problem, operands=problem.operands[:2]))

    def gain_alone(self, problem: Problem) -> str | None:
        return methods.FASTEST

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        return lambda a, b, *_: _Attempt(b, jnp.zeros(b.shape[:-2], jnp.int32))

    def distributed(self, plan: Planner, a: Shape, b: Shape, *_: Shape) -> Algorithm:
        pays = plan.placement.narrow(b) and methods.iteration_pays(plan.problem)
        if not (plan.machine.native and pays):
            return lambda a, b, *_: _Attempt(b, jnp.int32(0))
        method = preconditioner(plan, self.system.positive)
        refine = plan.step("solve", "refinement, with the first solve's factor", refinement.resolve)

        def run(a: Matrix, b: Matrix, rough: Matrix, size: Matrix, *order: Matrix) -> _Attempt:
            factors = method.entered(rough, *(x.local[:, 0] for x in order))
            x, solved = refine(a, b, method, factors, size.local[0, 0], adjoint=self.flip)
            return _Attempt(b.with_local(x), solved.astype(jnp.int32))

        return run


@dataclasses.dataclass(frozen=True)
class FactoredSolve(Routine[Value]):
    """Solves op(A) X = B. Its operands are A, B, and the `Factors` that the `system` gives."""

    name = "resolve"
    system: Any
    flip: bool = False  # whether op is the adjoint

    def results(self, a: Any, b: Any, *factors: Any) -> Typed:
        return Typed(b.shape[-2:], b.dtype, (0, 1), like=1)

    def compute(self, site: Site, a: jax.Array, b: jax.Array, *operands: jax.Array) -> jax.Array:
        kept = Factors(
            *jax.tree.unflatten(jax.tree.structure(self.system.results(a)[-5:]), operands)
        )
        # The size is a constant where the first solve's plan has no refinement.
        if kept.size is None or site.constant[-1]:
            return self._substitute(site, b, kept)
        shared, refine = shared_dimensions(a, b), _Refine(self.system, self.flip)
        rest = a, fold(site, b, shared, -1), *jax.tree.leaves((kept.rough, kept.size, kept.order))
        refined = (kept.size > 0).any()
        x, solved = lax.cond(
            refined, lambda: site.run(refine, *rest), lambda: zeros(refine.results(*rest), *rest)
        )

        def factor(_: Any) -> tuple[bool, Factors]:
            return False, Factors.of(dataclasses.replace(self.system, rough=False).compute(site, a))

        # A loop of one turn or none, whose result can take the empty factor's buffer.
        start = refined & ~solved.all(), Factors(*kept[:3])
        _, direct = lax.while_loop(lambda state: state[0], factor, start)
        return lax.cond(
            solved.all(),
            lambda: unfold(site, x, shared, -1, b),
            lambda: self._substitute(site, b, direct),
        )

    def _substitute(self, site: Site, b: jax.Array, kept: Factors) -> jax.Array:
        if kept.order is None:
            b = Substitute(False, (True, False)).compute(site, kept.factor, b)
        else:
            b = b if self.flip else Permute().compute(site, b, kept.order)
            for lower in (not self.flip, self.flip):
                b = Substitute(lower, (self.flip,), unit=lower).compute(site, kept.factor, b)
            b = Permute(undo=True).compute(site, b, kept.order) if self.flip else b
        return nan_where(kept.failed[..., 0, 0] > 0, b)

    def slope(self, a: jax.Array, factors: Arrays, x: jax.Array, da: Any, db: Any) -> Value:
        """op(A) X = B, so op(A) dX = dB - op(dA) X."""
        change = add(
            db, None if da is None else matmul(da, -x, like=x, adjoints=(self.flip, False))
        )
        return None if change is None else self(a, change, *factors)

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Value, Value]:
        x = self(*primals)
        return x, self.slope(primals[0], primals[2:], x, *tangents[:2])

    def adjoint(self, g: jax.Array, a: jax.Array, b: Any, *factors: jax.Array) -> Sequence[Any]:
        return None, dataclasses.replace(self, flip=not self.flip)(a, g, *factors)
