"""The singular value decomposition of a matrix with at least as many rows as columns."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._algorithms import bidiagonal, svd
from .._jax.shardings import alike
from .._kernels import spectra
from .._kernels.failures import nan_where
from .._layout import LARGEST_INDEX, Tiling
from .._plan import Algorithm, Planner, Problem, Shape, Traits, eigensolvers, methods
from . import clusters, spectral_functions
from .eigh import Extra, extra_types
from .lowering import Site, zeros
from .masks import offsets
from .matmul import matmul
from .rearrange import adjoint, submatrix
from .rotations import divide_columns, rotations
from .routine import Arrays, Routine, Tangents, Typed, Value, jvp

_QDWH_ORDER, _QDWH_SHARDS = 2048, 9  # from which it beats a GPU's own SVD, and what it holds
_POLAR_ORDER = 256  # the same for the polar factor alone
_TWO_STAGE_SHARDS = 7


class Triplets(NamedTuple):
    s: Value
    u: Value = None  # or the polar factor
    vh: Value = None
    extra: Value = None


@dataclasses.dataclass(frozen=True)
class SVD(Routine[Triplets]):
    name = "svd"
    job: spectra.Job = "reduced"
    fixed: bool = False  # whether the vectors have no derivative
    extra: Extra = ""
    subset: tuple[int, int] | None = None  # of the "reduced" job, counted from the largest

    def results(self, a: Any) -> Triplets:
        m, n = a.shape[-2:]
        k = len(range(*self.subset or (n,)))
        u, vh = (Typed(x, a.dtype, like=0) for x in ((m, m if self.job == "full" else k), (k, n)))
        return Triplets(
            Typed((k,), jnp.finfo(a.dtype).dtype),
            None if self.job == "values" else u,
            None if self.job in ("values", "polar") else vh,
            extra_types(self.extra, n, a.dtype),
        )

    def compute(self, site: Site, a: jax.Array) -> Triplets:
        s, *factors = site.run(SVD(self.job, subset=self.subset), a)[:3]
        if a.size == 0:
            factors = jax.tree.map(lambda x: (offsets(x) == 0).astype(a.dtype), factors)
        s, u, vh = jax.tree.map(partial(nan_where, jnp.isnan(s).any(-1)), (s, *factors))
        if self.extra != "generic":
            return Triplets(s, u, vh, zeros(self.results(a).extra, a))
        table = clusters.tabulate(s, vh.mT)
        # Nothing pairs the left vectors of zeros with the right ones.
        left, right = (clusters.generic_basis(site, table, vh, apart=x) for x in (s == 0, False))
        return Triplets(s, left(u), right(vh, rows=True), table)

    def traits(self, problem: Problem) -> Traits:
        (m, n), limit = problem.operands[0], None
        entries = 4 * n**2 + 7 * n  # the largest of gesdd's workspaces
        if problem.dtype.kind == "c":
            entries = max(5 * n**2 + 5 * n, 2 * n * (m + n) + n)
        if problem.machine.platform == "cpu" and self.job != "values" and entries > LARGEST_INDEX:
            limit = f"the SVD's workspace of {entries} entries is past LAPACK's 32-bit sizes"
        return Traits(
            "whole",
            enters_in_place=True,
            iterates=self.job == "polar",
            calls_lapack=True,
            local_limit=limit,
            vote="apart",
        )

    def gain_alone(self, problem: Problem) -> str | None:
        n = min(problem.largest)
        large = problem.machine.platform == "cuda" and n >= (
            _POLAR_ORDER if self.job == "polar" else _QDWH_ORDER
        )
        by_band = self.job != "polar" and eigensolvers.two_stages_pay(problem, n)
        room = methods.fits(problem, _TWO_STAGE_SHARDS if by_band else _QDWH_SHARDS)
        faster = (large and room) or methods.cholesky_qr_pays(problem)
        return methods.FASTEST if faster else None

    def _gesvd(self, plan: Planner, **ways: Any) -> Algorithm:
        gesvd: Algorithm = partial(
            spectra.svd, job=self.job, platform=plan.machine.platform, **ways
        )
        plan.step("gesvd", "gesvdp" if ways.get("gesvdp") else "default", gesvd, "jaxlib")
        return lambda a: gesvd(a).between(self.subset)

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        gesvd = self._gesvd(plan, retry=plan.retry())
        return lambda a: Triplets(*gesvd(a))

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        (m, n), kernels = a, plan.kernels
        lo, hi = self.subset or (0, n)
        columns = m if self.job == "full" else hi - lo
        decompose: Algorithm
        if qr := columns <= n and plan.tall_qr(a):
            fast = methods.cholesky_qr_pays(plan.problem, plan.placement.grid.size)
            gesvdp = fast and plan.machine.platform == "cuda" and self.job != "values"
            decompose = partial(svd.of_skinny, qr=qr, gesvd=self._gesvd(plan, gesvdp=gesvdp))
        elif m > n:
            geqrf, (square, _) = plan.geqrf(a), self._square(plan, n)
            decompose = lambda a: svd.of_tall(a, plan.tiling, geqrf, square, kernels, columns)
        else:
            square, tiling = self._square(plan, n)
            decompose = partial(svd.of_square, tiling=tiling, square=square)
        return lambda a: Triplets(*decompose(a))

    def _square(self, plan: Planner, n: int) -> tuple[svd.Square, Tiling | None]:
        """The method, and the way into its tiles unless it has its own."""
        kernels, tiling, vectors = plan.kernels, plan.tiling, self.job != "values"
        if self.job == "polar":
            widened = plan.placement.alone and methods.widening_pays(plan.problem)
            polar = partial(svd.polar, kernels=kernels, widened=widened)
            return plan.step("polar", "QDWH" + " in double precision" * widened, polar), tiling
        if vectors and n <= spectra.UNDIVIDED_ORDER:
            return partial(svd.undivided, gesvd=self._gesvd(plan)), None
        # One GPU keeps to QDWH below the order from which two stages pay for eigh.
        small = plan.placement.alone and not eigensolvers.two_stages_pay(plan.problem, n)
        if plan.machine.native and not (vectors and small):
            solver = plan.two_stages("svd", n, self.subset or (0, n), vectors)
            return plan.step("gesvd", solver.method, solver.triplets), None
        square: svd.Square
        if vectors:
            by_qdwh = plan.step("polar", "QDWH", svd.by_polar)
            square = partial(by_qdwh, heevx=plan.heevx((n, n), (0, n), True)[0], kernels=kernels)
        else:
            bisect = plan.step("gebrd", "and bisection", bidiagonal.singular_values)
            square = lambda a, _: spectra.SVD(bisect(a, kernels, min(n, plan.reduction_block)))
        return lambda a, again: svd.truncated(square(a, again), self.subset), tiling

    def _from_all(self, a: jax.Array) -> Triplets:
        assert self.subset
        (m, n), (lo, hi) = a.shape[-2:], self.subset
        s, u, vh, _ = dataclasses.replace(self, subset=None)(a)
        u, vh = submatrix(u, (m, hi - lo), (0, lo)), submatrix(vh, (hi - lo, n), (lo, 0))
        return Triplets(s[..., lo:hi], u, vh)

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Triplets, Triplets]:
        # M = U^H dA V = X S + dS - S Y, with X = U^H dU and Y = V^H dV skew-Hermitian. Its
        # Hermitian part gives X + Y, and the rest X - Y. dA V outside U's span turns U alone.
        m, n = primals[0].shape[-2:]
        if self.subset:
            return jvp(self._from_all, primals, tangents)
        if self.job == "full" and m > n:
            raise NotImplementedError(
                "svd has no derivative with full matrices. Pass full_matrices=False."
            )
        values_only = self.job == "values" or (self.fixed and not self.extra)
        s, u, vh, extra = SVD("reduced", self.fixed, "link" if values_only else "generic")(*primals)
        moved = matmul(alike(tangents[0], u), vh, like=u, adjoints=(False, True))
        projected = matmul(u, moved, like=vh, adjoints=(True, False))
        if values_only:
            results = Triplets(s) if self.job == "values" else Triplets(s, u, vh)
            return results, Triplets(spectral_functions.slopes(projected, extra))

        mirrored, dextra = adjoint(projected), None
        even, odd = (projected + mirrored) / 2, (projected - mirrored) / 2
        if self.extra == "link":
            s = s if self.fixed else _lifted(s)  # A caller with the vectors reads the rank from s.
            pairs = clusters.live_pairs(extra, s, vh)
            ds, together, extra, dextra = spectral_functions.linked(pairs, even, (0, n))
            apart = odd / pairs.combine(jnp.add, s)
        else:
            pairs, ds = clusters.live_pairs(extra, s, vh), (u.conj() * moved).real.sum(-2)
            ds, together, apart = rotations(
                pairs, ds, even, odd, phases=m > n or jnp.iscomplexobj(u)
            )
        du = matmul(u, together + apart, like=u)
        if m > n:
            du += divide_columns(moved - matmul(u, projected, like=u), s[..., None, :])
        # As an adjoint, so that column j of the angles' cotangent has the size of vector j's alone.
        dvh = matmul(together - apart, vh, like=vh, adjoints=(True, False))
        return Triplets(s, u, vh, extra if self.extra else None), Triplets(ds, du, dvh, dextra)


def _lifted(s: jax.Array) -> jax.Array:
    """With zeros raised to distinct numbers that are far below all rounding.

    A smooth function of singular values is even, so its second derivative there is a limit, 0 / 0.
    """
    limits, n, given = jnp.finfo(s.dtype), s.shape[-1], jax.lax.stop_gradient(s)
    smallest = jnp.where(given > 0, given, 1).min(-1, keepdims=True, initial=1)
    floor = jnp.minimum(limits.eps**2 * smallest, limits.tiny**0.5)
    return s + (given == 0) * floor * jnp.linspace(2, 1, n, dtype=s.dtype)
