"""The `xla` engine: blocked algorithms on 2-D block-cyclic matrices, over XLA's collectives."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from ..._layout import Matrix, redistribute
from ..._plan import Plan
from ..kernels import Kernels
from . import cholesky, product, triangular
from .tiled import pad_diagonal


@dataclasses.dataclass(frozen=True)
class XlaEngine:
    """Works on one problem, inside shard_map. `Engine` describes the operations."""

    plan: Plan
    kernels: Kernels

    def cholesky(
        self, a: Matrix, b: Matrix | None = None, *, read: str, wants: tuple[str, ...]
    ) -> list[Any]:
        terms = {"upper": [a], "lower": [a.H], "both": [a, a.H]}[read]
        u, info = self._potrf(self._square(*terms))
        diagonal = u.diagonal().real
        results: dict[str, Any] = {
            "upper": u,
            "lower": u.H,
            "logdet": 2 * jnp.log(diagonal).sum(),
            "info": self._first_failure(info, diagonal),
        }
        if b is not None:
            results["solution"] = self._potrs(u, b)
        if "inverse" in wants:
            # In place, so after every other use of the factor.
            u = self._after(u, results)
            results["inverse"] = self._hermitian(cholesky.invert(u, self.kernels), a)
        return [results[name] for name in wants]

    def substitute(
        self, t: Matrix, b: Matrix, *, lower: bool, adjoints: tuple[bool, ...], unit: bool
    ) -> list[Matrix]:
        if adjoints == (not lower, lower) and not unit:
            return [self._potrs(self._square(t.H if lower else t), b)]
        return [self._trsm(self._square(t), b, lower=lower, adjoints=adjoints, unit=unit)]

    def multiply(self, a: Matrix, b: Matrix, *, adjoints: tuple[bool, bool]) -> list[Matrix]:
        a, b = (x.H if adjoint else x for x, adjoint in zip((a, b), adjoints, strict=True))
        result = self.plan.layout((a.shape[0], b.shape[1]))
        if a.layout.replicated and b.layout.replicated:
            return [product.outer(a, b, result)]
        if result.replicated and b.layout.replicated:
            return [product.apply(a, b)]
        if result.replicated and a.layout.replicated:
            return [product.apply(b.H, a.H).H]
        return [product.summa(a, b, self.plan.block, self.kernels)]

    def adjoint(self, a: Matrix) -> list[Matrix]:
        # From blocks straight to blocks, a few ranks would have the only messages for each other.
        return [a.H if a.layout.replicated else a.H.cyclic(self.plan.block)]

    def _square(self, *terms: Matrix) -> Matrix:
        layout = self.plan.grid.cyclic(terms[0].shape, self.plan.block)
        return pad_diagonal(redistribute(layout, *terms))

    def _potrf(self, a: Matrix) -> tuple[Matrix, jax.Array]:
        return cholesky.factor(a, self.kernels)

    def _potrs(self, u: Matrix, b: Matrix) -> Matrix:
        return self._trsm(u, b, lower=False, adjoints=(True, False), unit=False)

    def _trsm(
        self, t: Matrix, b: Matrix, *, lower: bool, adjoints: tuple[bool, ...], unit: bool
    ) -> Matrix:
        solve = triangular.solve_narrow
        if not self.plan.narrow(b.shape):
            solve, b = triangular.solve_wide, b.cyclic(self.plan.block)
        for adjoint in adjoints:
            b = solve(t, b, self.kernels, lower=lower, adjoint=adjoint, unit=unit)
        return b

    def _first_failure(self, info: jax.Array, diagonal: jax.Array) -> jax.Array:
        """One info from each rank's. Libraries let NaN and Inf through, but not the diagonal."""
        n = len(diagonal)
        good = jnp.isfinite(diagonal) & (diagonal > 0)
        first = jnp.where(good, n + 1, jnp.arange(1, n + 1, dtype=jnp.int32)).min()
        first = self.plan.grid.min(jnp.where(info > 0, jnp.minimum(info, first), first))
        return jnp.where(first > n, 0, first)

    def _after(self, a: Matrix, results: dict[str, Any]) -> Matrix:
        others = [r.stored if isinstance(r, Matrix) else r for r in results.values()]
        return a.holding(jax.lax.optimization_barrier((a.local, others))[0])

    def _hermitian(self, upper: Matrix, like: Matrix) -> Matrix:
        """The Hermitian matrix with this upper triangle, in the layout of `like`."""
        i, j = (line.indices() for line in upper.lines())
        x = upper.local
        doubled = upper.holding(jnp.where(i[:, None] < j, 2 * x, jnp.where(i[:, None] == j, x, 0)))
        return redistribute(like.layout, doubled, doubled.H)
