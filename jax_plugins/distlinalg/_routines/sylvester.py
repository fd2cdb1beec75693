"""Sylvester equations whose matrices are in Schur form."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._algorithms import sylvester
from .._jax.batched import batched_call
from .._plan import SMALL_ORDER, Algorithm, Planner, Problem, Shape, Traits, methods, windows
from .lowering import Site
from .routine import Routine, Typed, Value
from .schur_forms import mirrored


def tags(labels: Any, t: jax.Array, tolerances: jax.Array | None = None) -> jax.Array:
    """For the rows of t. An entry of a solution is zero unless its row's label is the greater.

    It is also zero where the tolerances say that it would be rounding over rounding.
    """
    real = jnp.finfo(t.dtype).dtype
    if isinstance(labels, int):
        labels = jnp.full((1,) * (t.ndim - 2) + t.shape[-1:], labels, real)
    pair = labels.astype(real), jnp.zeros_like(labels, real) if tolerances is None else tolerances
    return jnp.stack(jnp.broadcast_arrays(*pair), -1)


class Substitution(Routine[Value]):
    """Overwrites its first operand, by tiles. Only a small matrix is one tile."""

    def traits(self, problem: Problem) -> Traits:
        return Traits(calls_lapack=True)

    def gain_alone(self, problem: Problem) -> str | None:
        return methods.FASTEST if max(problem.largest) > SMALL_ORDER else None

    def whole(self, plan: Planner, **attributes: int) -> Algorithm:
        peers = plan.native(self.name).peers

        def run(*operands: jax.Array) -> jax.Array:
            return batched_call(self.name, operands, [], overwrites=1, peers=peers, **attributes)[0]

        return plan.step(self.name, "substitution in one piece", run, "native")


@dataclasses.dataclass(frozen=True)
class Sylvester(Substitution):
    """From C, A, B and their tags, the X of op(A) X + X op(B) = C, or op(A) X op(B) - X = C."""

    name, fixed_operands = "sylvester", 4
    discrete: bool = False
    adjoints: tuple[bool, bool] = (False, False)

    def results(self, c: Any, *_: Any) -> Typed:
        return Typed(c.shape[-2:], c.dtype, (0, 1, 2, 3, 4), like=0)

    def compute(self, site: Site, c: jax.Array, *others: jax.Array) -> jax.Array:
        operands, sides = list(others), [i for i in range(2) if self.adjoints[i]]
        for i in sides:
            operands[i], operands[2 + i] = mirrored(site, others[i]), jnp.flip(others[2 + i], -2)
        axes = [i - 2 for i in sides]
        return jnp.flip(site.run(self, jnp.flip(c, axes), *operands), axes)

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        return self.whole(plan, discrete=int(self.discrete))

    def distributed(self, plan: Planner, c: Shape, *_: Shape) -> Algorithm:
        sizes = windows.tile(plan.placement, c[0]), windows.tile(plan.placement, c[1])
        solve = functools.partial(
            sylvester.solve, discrete=self.discrete, sizes=sizes, kernels=plan.native(self.name)
        )
        return plan.step("trsyl", "substitution by tiles", solve)

    def adjoint(self, g: jax.Array, c: Any, *others: jax.Array) -> Sequence[jax.Array]:
        return [Sylvester(self.discrete, (not self.adjoints[0], not self.adjoints[1]))(g, *others)]
