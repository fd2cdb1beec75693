"""A square system: one factorization, and all that the caller wants from it.

The factors stay in tiles until the results are formed. Derivatives are those of a general matrix,
as in jax.numpy.linalg, and are taken through A itself, never through the factors.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .. import _options
from .._algorithms import cholesky, low_precision, lu, refinement
from .._algorithms.tiled import finished, hermitian, pad_diagonal
from .._jax.buffers import after, read_first
from .._jax.shardings import alike
from .._kernels import scaling
from .._kernels.failures import first_bad, lu_info, lu_slogdet, nan_where
from .._layout import Matrix
from .._plan import Algorithm, Placement, Planner, Problem, Shape, Traits, methods
from .._providers import local
from .factored import FactoredSolve, Factors, preconditioner
from .folding import fold, shared_dimensions, unfold
from .lowering import Site, zeros
from .lu import LU
from .masks import offsets, spread_nan
from .matmul import matmul
from .rearrange import adjoint
from .routine import Arrays, Routine, Tangents, Typed, Value, is_array


class Solution(NamedTuple):
    x: Value = None  # A^-1 B
    inverse: Value = None
    inverse_adjoint: Value = None
    sign: Value = None  # det A = sign exp(logdet)
    logdet: Value = None
    info: Value = None  # LAPACK's
    failed: Value = None  # positive if info is, or if an entry is not finite
    factor: Value = None  # The rest are `Factors`, and have no derivative.
    order: Value = None
    rough: Value = None
    size: Value = None


def system(assume_a: str, **wanted: bool) -> "System":
    return PositiveSystem(**wanted) if assume_a == "pos" else GeneralSystem(**wanted)


@dataclasses.dataclass(frozen=True)
class System(Routine[Solution]):
    """Its fields say which results are wanted. It gives x if there is a second operand."""

    inverse: bool = False
    inverse_adjoint: bool = False
    determinant: bool = False
    info: bool = False
    factors: bool = False
    rough: bool = False  # whether those may be refinement's

    positive = False

    def results(self, a: Any, *b: Any) -> Solution:
        square, count = Typed(a.shape[-2:], a.dtype, like=0), Typed((), jnp.int32)
        return Solution(
            Typed(b[0].shape[-2:], a.dtype, (0, 1), like=1) if b else None,
            square if self.inverse else None,
            square if self.inverse_adjoint else None,
            Typed((), a.dtype) if self.determinant else None,
            Typed((), jnp.finfo(a.dtype).dtype) if self.determinant else None,
            count if self.info else None,
            count,
            square if self.factors else None,
            Typed(a.shape[-1:], jnp.int32) if self.factors and not self.positive else None,
            Typed(square.shape, low_precision.single(a.dtype), like=0) if self.rough else None,
            Typed((), jnp.finfo(a.dtype).dtype) if self.rough else None,
        )

    def compute(self, site: Site, a: jax.Array, *b: jax.Array) -> Solution:
        if self.positive and self.info:
            # Info also tells of NaN or Inf left of the diagonal, which no engine factors.
            a, good = read_first(a, (jnp.isfinite(a) | (offsets(a) >= 0)).all(-1))
        shared = shared_dimensions(a, *b) if b else ()
        operands = a, *(fold(site, x, shared, -1) for x in b if x.size)
        if self.rough and not self._refines(site.place(self, *operands)):
            rough, size = zeros(self.results(a)[-2:], a)
            found = site.run(dataclasses.replace(self, rough=False), *operands)
            found = found._replace(rough=rough, size=size)
        else:
            found = site.run(self, *operands)
        if self.determinant and a.size == 0:
            found = found._replace(sign=jnp.ones_like(found.sign))
        # A singular matrix still has a determinant, but an indefinite one has none by Cholesky.
        spoiled = "x", "inverse", "inverse_adjoint", *("sign", "logdet") * self.positive
        fields = {name: y for name in spoiled if (y := getattr(found, name)) is not None}
        found = found._replace(**{k: nan_where(found.failed > 0, y) for k, y in fields.items()})
        if self.positive and self.info:
            found = found._replace(info=first_bad(good, found.info))
        if found.x is None:
            return found._replace(x=zeros(self.results(a, *b).x, a, *b))
        return found._replace(x=spread_nan(unfold(site, found.x, shared, -1, b[0])))

    @property
    def _wants_more(self) -> bool:
        """Whether it needs the direct method's factors."""
        exact = self.factors and not self.rough
        return self.inverse or self.inverse_adjoint or self.determinant or exact

    def _split_terms(self, problem: Problem) -> int:
        solves = len(problem.operands) == 2 and not self._wants_more
        return methods.split_terms(problem, positive=self.positive) if solves else 0

    def _refines(self, placement: Placement) -> bool:
        problem, tiled = placement.problem, placement.engine != "local"
        return tiled and self._split_terms(problem) > 0 and placement.narrow(problem.operands[1])

    def gain_alone(self, problem: Problem) -> str | None:
        return methods.FASTEST if self._split_terms(problem) else None

    def directly(self, plan: Planner, a: Shape, *b: Shape) -> Algorithm:
        raise NotImplementedError

    def distributed(self, plan: Planner, a: Shape, *b: Shape) -> Algorithm:
        if not self._refines(plan.placement):
            return self.directly(plan, a, *b)
        method, terms = preconditioner(plan, self.positive), self._split_terms(plan.problem)
        refine = plan.step("solve", "refinement first", refinement.solve)
        directly = self.directly(plan, a, *b)

        def run(a: Matrix, b: Matrix) -> Solution:
            x, solved, rough, size = refine(a, b, method, terms)

            def accept() -> tuple[Any, ...]:
                empty = lax.empty(a.local.shape, x.dtype), rough.order
                return x, jnp.int32(0), jnp.int32(0), *(empty if self.factors else ())

            def fall_back() -> tuple[Any, ...]:
                # An explicit copy. XLA would make its own ahead of the branch, needed or not.
                y = directly(a.with_local(jnp.where(solved, 0, a.local)), b)
                factors = (y.factor.to(a.layout).local, y.order) if self.factors else ()
                return y.x.to(b.layout).local, y.info, y.failed, *factors

            x, info, failed, *factors = lax.cond(solved, accept, fall_back)
            found = Solution(b.with_local(x), info=info, failed=failed, size=size)
            if not factors:
                return found
            tiles = plan.tiling.leave(rough.tiles)
            return found._replace(factor=a.with_local(factors[0]), order=factors[1], rough=tiles)

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Solution, Solution]:
        a, (da, *db) = primals[0], tangents
        trace = self.determinant and da is not None
        more = dataclasses.replace(
            self, factors=self.factors or bool(db), inverse_adjoint=self.inverse_adjoint or trace
        )
        if db and not (self.factors or self._wants_more):
            rough = methods.may_refine(primals[1].shape[-2:], _options.current())
            more = dataclasses.replace(more, rough=rough)
        y, slopes = more(*primals), Solution()
        if da is not None:
            da = alike(da, next((x for x in y if x is not None and x.shape == a.shape), a))
        if db:
            solve = FactoredSolve(type(self)(factors=True, rough=more.rough))
            slopes = Solution(solve.slope(a, jax.tree.leaves(Factors.of(y)), y.x, da, *db))
        if da is not None and self.inverse:
            slopes = slopes._replace(inverse=_inverse_slope(y.inverse, da, False))
        if da is not None and self.inverse_adjoint:
            slopes = slopes._replace(inverse_adjoint=_inverse_slope(y.inverse_adjoint, da, True))
        if trace:
            t = (y.inverse_adjoint.conj() * da).sum((-2, -1))  # the trace of A^-1 dA
            turns = jnp.iscomplexobj(a) and not self.positive
            slopes = slopes._replace(logdet=t.real, sign=y.sign * (t - t.real) if turns else None)
        return Solution(*(t and x for t, x in zip(self.results(*primals), y, strict=True))), slopes

    def adjoint(self, g: Solution, a: Any, *b: Any) -> Sequence[Any]:
        if not is_array(a):
            raise TypeError(
                "A solution is linear in its right-hand side alone, and not in the matrix."
            )
        return None, type(self)()(a if self.positive else adjoint(a), g.x).x


def _inverse_slope(y: jax.Array, da: jax.Array, flip: bool) -> jax.Array:
    """d(A^-1) = -A^-1 dA A^-1"""
    return -matmul(y, matmul(da, y, like=y, adjoints=(flip, False)), like=y)


class PositiveSystem(System):
    name, positive = "system", True

    def traits(self, problem: Problem) -> Traits:
        return Traits("pair", enters_in_place=True, calls_lapack=True)

    def gain_alone(self, problem: Problem) -> str | None:
        inverts = (self.inverse or self.inverse_adjoint) and min(
            problem.largest
        ) >= methods.LARGE_ORDER
        faster = inverts or methods.tiled_cholesky_pays(problem)
        return methods.FASTEST if faster else super().gain_alone(problem)

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        posv = plan.posv()

        def run(a: jax.Array, b: jax.Array | None = None) -> Solution:
            a, broken = read_first(a, ~scaling.all_finite(a))
            rows = a[..., :0, :] if b is None else local.adjoint(b)
            k = rows.shape[-2]
            if self.inverse or self.inverse_adjoint:
                rows = jnp.concatenate([rows, local.identity(a)], axis=-2)
            u, rows, logdet, info = posv(a, rows)
            # The inverse is Hermitian but for rounding. This side of it has a small A X - I.
            x, inverse = local.adjoint(rows[..., :k, :]), local.adjoint(rows[..., k:, :])
            sign = jnp.ones(info.shape, a.dtype)
            return Solution(
                x, inverse, inverse, sign, logdet, info, jnp.maximum(info, broken), jnp.triu(u)
            )

        return run

    def directly(self, plan: Planner, a: Shape, *b: Shape) -> Algorithm:
        potrf, potrs, tiling = plan.potrf(a), b and plan.potrs(a, *b), plan.tiling
        inverts = self.inverse or self.inverse_adjoint
        potri = inverts and plan.step("potri", "in place", cholesky.invert)

        # Where refinement gives way, it has made a copy that only a GPU merges with this one.
        enter = plan.to_overwrite if plan.machine.platform == "cuda" else tiling.enter

        def run(a: Matrix, b: Matrix | None = None) -> Solution:
            c = enter(a)
            held, broken = read_first(c.stored, ~scaling.all_finite(c.stored))
            u, info, diagonal = cholesky.checked(c.with_local(held), potrf)
            x, inverse = potrs(u, b) if potrs and b else None, None
            sign, logdet = jnp.ones((), held.dtype), 2 * jnp.log(diagonal).sum()
            if potri:  # In place, so after every other use of the factor.
                u = u.with_local(after(u.local, logdet, info, x and x.stored))
                layout = u.layout if tiling.in_place else a.layout
                inverse = tiling.leave(hermitian(potri(u, plan.kernels), "upper", layout))
            factor = self.factors and finished(tiling.leave(u), "upper", info > 0, in_place=True)
            failed = a.grid.max(jnp.maximum(info, broken))
            return Solution(x, inverse, inverse, sign, logdet, info, failed, factor)

        return run


class GeneralSystem(System):
    name = "system"

    def traits(self, problem: Problem) -> Traits:
        # Substitution with many columns sends more than the factorization, and wants a square grid.
        (n, _), *b = problem.operands
        many = self.inverse or self.inverse_adjoint or any(4 * k > n for _, k in b)
        return dataclasses.replace(LU().traits(problem), interchanges=not many)

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        getrf = plan.step("getrf", "partial pivoting", local.getrf, "jaxlib")

        def run(a: jax.Array, b: jax.Array | None = None) -> Solution:
            factors, pivots, order, diagonal = getrf(a)

            def solve(b: jax.Array) -> jax.Array:
                return _getrs(local.trsm, factors, local.permute(b, order))

            x, info = None if b is None else solve(b), lu_info(diagonal)
            inverse = solve(local.identity(a)) if self.inverse or self.inverse_adjoint else a
            determinant = lu_slogdet(diagonal, pivots)
            return Solution(
                x, inverse, local.adjoint(inverse), *determinant, info, info, factors, order
            )

        return run

    def directly(self, plan: Planner, a: Shape, *b: Shape) -> Algorithm:
        getrf, tiling = plan.getrf(), plan.tiling
        solves = b and (plan.permute(*b), plan.trsm(*b))
        inverts = (self.inverse or self.inverse_adjoint) and plan.trsm(a)

        def run(a: Matrix, b: Matrix | None = None) -> Solution:
            factors, pivots, diagonal = lu.checked(a, tiling, getrf)
            order, info = lax.linalg.lu_pivots_to_permutation(pivots, a.shape[0]), lu_info(diagonal)
            sign, logdet = lu_slogdet(diagonal, pivots)
            found = Solution(sign=sign, logdet=logdet, info=info, failed=info, order=order)
            padded = pad_diagonal(factors) if solves or inverts else factors
            if solves and b:
                found = found._replace(x=_getrs(solves[1], padded, solves[0](b, order)))
            if inverts:
                rows, cols = factors.lines()
                ones = factors.inside() & (rows.pick(order)[:, None] == cols.indices())
                x = _getrs(inverts, padded, factors.with_local(ones.astype(a.stored.dtype)))
                found = found._replace(
                    inverse=self.inverse and tiling.leave(x), inverse_adjoint=x.H
                )
            return found._replace(factor=self.factors and tiling.leave(factors))

        return run


def _getrs[M](trsm: Algorithm, factors: M, permuted: M) -> M:
    y = trsm(factors, permuted, lower=True, adjoint=False, unit=True)
    return trsm(factors, y, lower=False, adjoint=False, unit=False)
