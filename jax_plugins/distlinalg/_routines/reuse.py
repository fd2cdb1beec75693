"""What kept factors give: solutions, the inverse, the determinant and the condition number.

Each routine takes the tiles first, and last `info` and any order of the rows, as matrices.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._algorithms import cholesky, condition
from .._algorithms.tiled import hermitian
from .._jax.shardings import broadcast_like
from .._kernels.failures import nan_where
from .._layout import Matrix
from .._plan import SMALL_ORDER, Algorithm, Planner, Problem, Shape, Traits, methods
from .._providers import local
from .folding import fold, shared_dimensions, unfold
from .kept import OnTiles, Unpack
from .lowering import Site
from .masks import spread_nan, whole_batch
from .matmul import matmul
from .routine import Arrays, Tangents, Typed, Value, add, is_array


def _substitute[M](trsm: Algorithm, factors: M, b: M, *, positive: bool, flip: bool) -> M:
    """Divides b by U^H U, by L U, or if `flip` by the adjoint of L U."""
    general = ((False, True), (True, True)) if flip else ((True, False), (False, False))
    for lower, adjoint in ((False, True), (False, False)) if positive else general:
        b = trsm(factors, b, lower=lower, adjoint=adjoint, unit=lower)
    return b


def _local_trsm(plan: Planner) -> Algorithm:
    return plan.step("trsm", "substitution", local.trsm, "jaxlib")


def _inverted(order: jax.Array) -> jax.Array:
    return jnp.argsort(order, axis=-2).astype(jnp.int32)


def _failed(info: jax.Array) -> jax.Array:
    return info[..., 0, 0] > 0


class _Substitution(OnTiles[Value]):
    def gain_alone(self, problem: Problem) -> str | None:
        """jaxlib's solve transposes the factors first, which takes a CPU longer than the solve."""
        if methods.own_substitution_pays(problem):
            return methods.FASTEST
        least = SMALL_ORDER + 1 if problem.machine.platform == "cpu" else methods.LARGE_ORDER
        return methods.NO_COPY if self.layout.order >= least else None


@dataclasses.dataclass(frozen=True)
class Solve(_Substitution):
    """Solves op(A) X = B."""

    name = "kept_solve"
    flip: bool = False  # whether op is the adjoint

    def results(self, tiles: Any, b: Any, *rest: Any) -> Typed:
        return Typed(b.shape[-2:], b.dtype, tuple(range(2 + len(rest))), like=1)

    def compute(self, site: Site, tiles: jax.Array, b: jax.Array, *rest: jax.Array) -> jax.Array:
        tiles, info, *order = whole_batch([tiles, *rest])
        shared, order = (
            shared_dimensions(tiles, b),
            [_inverted(x) if self.flip else x for x in order],
        )
        x = unfold(site, self.run(site, tiles, fold(site, b, shared, -1), *order), shared, -1, b)
        return nan_where(_failed(info), spread_nan(x))

    def _solver(self, trsm: Algorithm, permute: Algorithm) -> Algorithm:
        def run(factors: Any, b: Any, order: Any = None) -> Any:
            if order is None:
                return _substitute(trsm, factors, b, positive=True, flip=False)
            b = b if self.flip else permute(b, order)
            x = _substitute(trsm, factors, b, positive=False, flip=self.flip)
            return permute(x, order) if self.flip else x

        return run

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        return self._solver(_local_trsm(plan), lambda b, order: local.permute(b, order[..., 0]))

    def distributed(self, plan: Planner, tiles: Shape, b: Shape, *order: Shape) -> Algorithm:
        laswp, layout = order and plan.permute(b), plan.placement.layout(b)

        def permute(b: Matrix, order: Matrix) -> Matrix:
            assert laswp
            return laswp(b.to(layout) if layout.replicated else b, order.local[:, 0])

        solve = self._solver(plan.trsm(b), permute)
        return lambda tiles, *rest: solve(self.opened(tiles), *rest)

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Value, Value]:
        """op(A) X = B, so op(A) dX = dB - op(dA) X."""
        x, (moved, change, *_) = self(*primals), tangents
        if moved is not None:
            da = Unpack(self.layout)(moved)
            change = add(change, matmul(da, -x, like=x, adjoints=(self.flip, False)))
        return x, None if change is None else self(primals[0], change, *primals[2:])

    def adjoint(self, g: jax.Array, tiles: Any, b: Any, *rest: jax.Array) -> Sequence[Any]:
        if not is_array(tiles):
            raise TypeError(
                "A solution is linear in its right-hand side alone, and not in the factorization."
            )
        return None, dataclasses.replace(self, flip=not self.flip)(tiles, g, *rest)


@dataclasses.dataclass(frozen=True)
class Invert(OnTiles[Value]):
    name = "kept_inverse"
    flip: bool = False  # whether it gives the inverse's adjoint

    def results(self, *operands: Any) -> Typed:
        return self.matrix_type(*operands)

    def traits(self, problem: Problem) -> Traits:
        return Traits(enters_in_place=True, exchanges=False)

    def compute(self, site: Site, tiles: jax.Array, *rest: jax.Array) -> jax.Array:
        tiles, info, *order = whole_batch([tiles, *rest])
        return nan_where(_failed(info), self.run(site, tiles, *order))

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        trsm = _local_trsm(plan)

        def run(factors: jax.Array, order: jax.Array | None = None) -> jax.Array:
            ones = local.identity(factors)
            ones = ones if order is None else local.permute(ones, order[..., 0])
            x = _substitute(trsm, factors, ones, positive=order is None, flip=False)
            return local.adjoint(x) if self.flip else x

        return run

    def distributed(self, plan: Planner, tiles: Shape, *order: Shape) -> Algorithm:
        layout, tiling = self.layout, plan.tiling
        if not order:
            potri = plan.step("potri", "in place", cholesky.invert)
            target = layout.tiles if tiling.in_place else layout.blocks
            return lambda u: tiling.leave(
                hermitian(potri(self.opened(u), plan.kernels), "upper", target)
            )
        trsm = plan.trsm(layout.tiles.shape)

        def run(tiles: Matrix, order: Matrix) -> Matrix:
            factors = self.opened(tiles)
            rows, cols = factors.lines()
            ones = factors.inside() & (rows.pick(order.local) == cols.indices())
            b = factors.with_local(ones.astype(factors.stored.dtype))
            x = _substitute(trsm, factors, b, positive=False, flip=False)
            return x.H if self.flip else tiling.leave(x)

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Value, Value]:
        """d(A^-1) = -A^-1 dA A^-1"""
        y, da = self(*primals), Unpack(self.layout)(tangents[0])
        return y, -matmul(y, matmul(da, y, like=y, adjoints=(self.flip, False)), like=y)


class LogDeterminant(NamedTuple):
    sign: Value
    logdet: Value


class Slogdet(OnTiles[LogDeterminant]):
    """Passes on the sign and the logarithm that follow the tiles, and gives them a derivative."""

    name = "kept_slogdet"

    def results(self, *operands: Any) -> LogDeterminant:
        every = tuple(range(len(operands)))
        return LogDeterminant(*(Typed((), x.dtype, every) for x in operands[1:3]))

    def compute(self, site: Site, *operands: jax.Array) -> LogDeterminant:
        return LogDeterminant(*(x[..., 0, 0] for x in whole_batch(operands)[1:3]))

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[LogDeterminant, Any]:
        found, (tiles, _, _, info, *order) = self(*primals), primals
        if tangents[0] is None:
            return found, None
        z = Invert(self.layout, flip=True)(tiles, info, *order)
        da = broadcast_like(Unpack(self.layout)(tangents[0]), z)
        t = (z.conj() * da).sum((-2, -1))  # the trace of A^-1 dA
        turns = jnp.iscomplexobj(t) and order
        return found, LogDeterminant(found.sign * (t - t.real) if turns else None, t.real)


@dataclasses.dataclass(frozen=True)
class LargestColumn(_Substitution):
    """`condition.largest_column`, with the rows in the factors' order as in LAPACK's xGECON."""

    name = "kept_condition"
    positive: bool

    def results(self, tiles: Any, scale: Any) -> Typed:
        return Typed((), jnp.int32, (0, 1))

    def compute(self, site: Site, tiles: jax.Array, scale: jax.Array) -> jax.Array:
        return self.run(site, tiles, scale)

    def _search(self, plan: Planner) -> Algorithm:
        return plan.step("lacn2", "Hager and Higham's estimator", condition.largest_column)

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        trsm, search = _local_trsm(plan), self._search(plan)

        def run(factors: jax.Array, scale: jax.Array) -> jax.Array:
            def solve(x: jax.Array, flip: bool) -> jax.Array:
                b = x[..., None]
                return _substitute(trsm, factors, b, positive=self.positive, flip=flip)[..., 0]

            return search(solve, scale[..., 0, 0], self.layout.order)

        return run

    def distributed(self, plan: Planner, *_: Shape) -> Algorithm:
        n = self.layout.order
        trsm, search = plan.trsm((n, 1)), self._search(plan)

        def run(tiles: Matrix, scale: Matrix) -> jax.Array:
            def solve(x: jax.Array, flip: bool) -> jax.Array:
                factors, b = self.opened(tiles), Matrix.whole(x[:, None], tiles.grid)
                return _substitute(trsm, factors, b, positive=self.positive, flip=flip).local[:, 0]

            return search(solve, scale.local[0, 0], n, tiles.grid.max)

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Value, None]:
        return self(*primals), None
