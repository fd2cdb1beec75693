"""The order of the columns in QR with column pivoting. The factors are those of plain QR."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._algorithms import column_pivots
from .._kernels import scaling
from .._plan import Algorithm, Planner, Problem, Shape, Traits, methods, windows
from .lowering import Site
from .qr import QR
from .rearrange import adjoint, permute
from .routine import Routine, Typed, Value


def pivoted(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """a[..., order], and that order."""
    order = ColumnPivots()(lax.stop_gradient(a))
    return adjoint(permute(adjoint(a), order), like=a), order


class ColumnPivots(Routine[Value]):
    name = "column_pivots"

    def results(self, a: Any) -> Typed:
        return Typed(a.shape[-1:], jnp.int32)

    def compute(self, site: Site, a: jax.Array) -> jax.Array:
        m, n = a.shape[-2:]
        if a.size == 0:
            return jnp.broadcast_to(jnp.arange(n, dtype=jnp.int32), (*a.shape[:-2], n))
        a = scaling.normalized(a)[0]
        # R's columns have the lengths and the angles of A's, and are short enough to send whole.
        return site.run(self, QR("r").compute(site, a).r if m > 2 * n else a)

    def traits(self, problem: Problem) -> Traits:
        return Traits(calls_lapack=True)

    def gain_alone(self, problem: Problem) -> str | None:
        return methods.ON_DEVICE if windows.windows_pay(problem) else None

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        geqp3 = functools.partial(lax.linalg.qr, pivoting=True, full_matrices=False)
        return plan.step("geqp3", "Householder", lambda a: geqp3(a)[-1], "jaxlib")

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        width, kernels = windows.panel(plan.placement, a[1]), plan.native("qr with pivoting")
        geqp3 = functools.partial(column_pivots.order, width=width, kernels=kernels)
        return plan.step("geqp3", "Householder", geqp3)
