"""The Hessenberg form A = Q H Q^H, where Q's first column is that of the identity."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._algorithms import hessenberg
from .._algorithms.rows import Rows
from .._jax.batched import batched_call
from .._jax.shardings import alike, per_column, per_row
from .._kernels import scaling
from .._kernels.failures import nan_where
from .._layout import Grid, Matrix
from .._plan import Algorithm, Planner, Problem, Shape, Traits, methods, windows
from .implicit import commutator, on_diagonal, solution, to_basis
from .lowering import Site
from .masks import diagonal
from .matmul import matmul
from .rearrange import adjoint
from .routine import Arrays, Routine, Tangents, Typed, Value


class Similarity(NamedTuple):
    """A = basis form basis^H. Both are NaN after a failure."""

    form: Value
    basis: Value = None
    band: Value = None  # the form's three middle diagonals, row by row, where a caller needs them


@dataclasses.dataclass(frozen=True)
class Reduction(Routine[Similarity]):
    """A unitary similarity. On a whole matrix it is LAPACK's, on the host."""

    vectors: bool = True

    def results(self, a: Any) -> Similarity:
        square = Typed(a.shape[-2:], a.dtype, like=0)
        return Similarity(square, square if self.vectors else None)

    def compute(self, site: Site, a: jax.Array) -> Similarity:
        if a.size == 0:
            return site.run(self, a)
        a, scale = scaling.normalized(a)
        form, basis, band = site.run(self, a)
        return Similarity(
            form * scale[..., None, None],
            nan_where(jnp.isnan(scale), basis) if self.vectors else None,
            None if band is None else band * scale[..., None],
        )

    def traits(self, problem: Problem) -> Traits:
        return Traits(calls_lapack=True)

    def gain_alone(self, problem: Problem) -> str | None:
        return methods.ON_DEVICE if windows.windows_pay(problem) else None

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        peers = plan.native(self.name).peers

        def run(a: jax.Array) -> Similarity:
            basis = [(a.shape[-2:], a.dtype)]
            form, q = batched_call(self.name, [a], basis, overwrites=1, peers=peers)
            band = jnp.stack([diagonal(form, k) for k in (-1, 0, 1)], -1)
            return Similarity(form, q, band.reshape(*a.shape[:-2], 3 * a.shape[-1]))

        return plan.step(self.name, "LAPACK on the host", run, "native")


class Hessenberg(Reduction):
    name = "hessenberg"

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        kernels, width = plan.native(self.name), windows.panel(plan.placement, a[0])
        gehrd = plan.step("gehrd", "Householder", hessenberg.reduce)

        def run(a: Matrix) -> Similarity:
            h = Rows(a)
            q = h.ones_at(jnp.arange(h.width)) if self.vectors else None
            gehrd(h, q, width, kernels)
            return Similarity(h.matrix(), q and q.matrix())

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Similarity, Similarity]:
        # With dQ = Q W and M = Q^H dA Q, dH = M + H W - W H. W is skew-Hermitian. Its lower part
        # keeps dH's zeros, and its diagonal keeps the subdiagonal real.
        h, q, _ = Hessenberg()(*primals)
        m, fixed = to_basis(q, alike(tangents[0], h), q), lax.stop_gradient(h)
        outside = _on_or_below(fixed, 2)

        def below(x: jax.Array) -> jax.Array:
            return jnp.where(outside, x, 0)

        lower = solution(lambda x: below(commutator(x, h)), below(m), lambda x: _Turn()(x, fixed))
        w = lower - adjoint(lower)
        dh = m + commutator(h, w)
        if jnp.iscomplexobj(h):
            slope, size = (jnp.where(on_diagonal(h, -1), x, 0).sum(-1) for x in (dh.imag, h.real))
            turns = slope / jnp.where(size == 0, 1, size)
            angles = 1j * jnp.where(_on_or_below(h, 0), per_column(turns, h), 0).sum(-1)
            w += jnp.where(on_diagonal(h), per_row(angles, h), 0)
            dh += h * (per_column(angles, h) - per_row(angles, h))
        slopes = Similarity(dh - below(dh), matmul(q, w, like=q))
        return (
            (Similarity(h, q), slopes) if self.vectors else (Similarity(h), Similarity(slopes[0]))
        )


def _on_or_below(x: jax.Array, depth: int) -> jax.Array:
    index = jnp.arange(x.shape[-1])
    return per_row(index, x) >= per_column(index + depth, x)


@dataclasses.dataclass(frozen=True)
class _Turn(Routine[Value]):
    """From M and H, the lower part of W. Going `backward`, it is the adjoint of that map."""

    name, fixed_operands = "hessenberg_turn", 1
    backward: bool = False

    def results(self, m: Any, h: Any) -> Typed:
        return Typed(m.shape[-2:], m.dtype, (0, 1), like=0)

    def traits(self, problem: Problem) -> Traits:
        return Traits(vote="none")

    def _solve(self, m: Matrix, h: Matrix) -> Matrix:
        return hessenberg.recurrence(h.H if self.backward else h, m, backward=self.backward)

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        def one(*arrays: jax.Array) -> jax.Array:
            return self._solve(*(Matrix.whole(x, Grid((), 1, 1)) for x in arrays)).local

        return plan.step("solve", "by columns", jnp.vectorize(one, signature="(n,n),(n,n)->(n,n)"))

    def distributed(self, plan: Planner, *_: Shape) -> Algorithm:
        return plan.step("solve", "by columns", self._solve)

    def adjoint(self, g: jax.Array, m: Any, h: jax.Array) -> Sequence[jax.Array]:
        return [_Turn(not self.backward)(g, h)]
