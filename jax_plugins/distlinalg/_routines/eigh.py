"""Hermitian eigenproblems, standard and generalized."""

import dataclasses
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from .._algorithms import cholesky, eigen, lu, tiled
from .._jax.shardings import alike, broadcast_like
from .._kernels import spectra
from .._kernels.failures import nan_where
from .._layout import Matrix
from .._plan import SMALL_ORDER, Algorithm, Planner, Problem, Shape, Traits, eigensolvers, methods
from .._providers import local
from . import clusters, spectral_functions
from .cholesky import Cholesky
from .lowering import Site, zeros
from .matmul import matmul
from .rearrange import adjoint, hermitian, submatrix
from .rotations import rotations
from .routine import Arrays, Routine, Tangents, Typed, Value, jvp
from .triangular import substitute

_LARGEST_SYEVD = 32766  # LAPACK's. Its workspace has 2 n^2 + 6 n + 1 entries.
_MIRRORED = {"lower": "upper", "upper": "lower", "both": "both"}

# What a derivative rule asks for besides: the vectors in a "generic" basis, with the table of
# clusters, or the "link" of spectral functions.
type Extra = Literal["", "generic", "link"]


class Eigenpairs(NamedTuple):
    values: Value
    vectors: Value = None
    info: Value = None  # 1 on failure; or as in LAPACK, past n, where b's factorization failed
    extra: Value = None


def extra_types(extra: Extra, size: int, dtype: Any) -> Any:
    if extra == "link":
        return spectral_functions.link_types(size, dtype)
    return clusters.table_type(size, dtype) if extra else None


@dataclasses.dataclass(frozen=True)
class Eigh(Routine[Eigenpairs]):
    """A second operand is the positive-definite b of a v = w b v."""

    name = "eigh"
    read: str = "both"
    subset: tuple[int, int] | None = None
    vectors: bool = True
    extra: Extra = ""
    # Whether a standard problem is reduced from its last row, as LAPACK reduces an upper triangle.
    # That keeps the small entries of a graded matrix whose large ones come last.
    upward: bool = False

    def results(self, a: Any, *b: Any) -> Eigenpairs:
        n, operands = a.shape[-1], tuple(range(1 + len(b)))
        lo, hi = self.subset or (0, n)
        return Eigenpairs(
            Typed((hi - lo,), jnp.finfo(a.dtype).dtype, operands),
            Typed((n, hi - lo), a.dtype, operands, like=0) if self.vectors else None,
            Typed((), jnp.int32, operands),
            extra_types(self.extra, hi - lo, a.dtype),
        )

    def compute(self, site: Site, a: jax.Array, *b: jax.Array) -> Eigenpairs:
        values, vectors, info, _ = site.run(dataclasses.replace(self, extra=""), a, *b)
        info = jnp.where(info > 0, a.shape[-1] + info, jnp.isnan(values).any(-1))
        values, vectors = jax.tree.map(partial(nan_where, info > 0), (values, vectors))
        if self.extra != "generic":
            return Eigenpairs(values, vectors, info, zeros(self.results(a).extra, a))
        table = clusters.tabulate(values, vectors)
        return Eigenpairs(
            values, clusters.generic_basis(site, table, vectors)(vectors), info, table
        )

    def traits(self, problem: Problem) -> Traits:
        return Traits("whole", calls_lapack=True, vote="apart")

    def gain_alone(self, problem: Problem) -> str | None:
        n = problem.operands[0][0]
        vectors = self.vectors * len(range(*self.subset or (n,)))
        pays = eigensolvers.two_stages_pay(problem, n, vectors)
        return methods.FASTEST if pays else None

    def local(self, plan: Planner, a: Shape, *b: Shape) -> Algorithm:
        n, native, posv = a[0], plan.machine.native, b and plan.posv()
        subset = self.subset or (0, n)
        syevd = "syevd", partial(local.by_reduction, spectra.syevd), "jaxlib"
        hegvx = "hegvx", partial(local.hegvx, peers=plan.peers), "native"
        by_svd = "svd", partial(local.by_reduction, spectra.eigh_by_svd), "jaxlib"
        # jaxlib always computes all the vectors, which pays only for small matrices.
        some = b or subset != (0, n) or (not self.vectors and n > SMALL_ORDER)
        # On a GPU it takes a batch at once, which pays more.
        some = some and (plan.machine.platform == "cpu" or all(x == 1 for x in plan.problem.batch))
        solvers = [syevd, by_svd] if not native else [hegvx, syevd] if some else [syevd, hegvx]
        if native and plan.machine.platform == "cpu" and n > _LARGEST_SYEVD:
            solvers = [hegvx]  # which has a second attempt of its own
        elif native and plan.machine.platform == "cpu" and subset != (0, n):
            solvers[0] = "hegvx", partial(local.unless_lost, hegvx[1]), "native"
        read = _MIRRORED[self.read] if self.upward else self.read
        first, *second = (
            partial(local.eigenpairs, plan.step(name, *solver), read, subset, self.vectors)
            for name, solver in zip(("heevx", "on failure"), solvers, strict=False)
        )
        retry = plan.retry()

        def run(a: jax.Array, b: jax.Array | None = None) -> Eigenpairs:
            operands = [jnp.flip(a, (-2, -1)) if self.upward else a]
            info = jnp.zeros(a.shape[:-2], jnp.int32)
            if posv and b is not None:
                u, _, _, info = posv(local.as_upper(b, self.read), b[..., :0, :])
                operands.append(
                    jnp.where((info > 0)[..., None, None], local.identity(u), jnp.triu(u))
                )
            found = first(*operands)
            found = [*retry(second[0], operands, found)] if second else found[1:]
            x = jnp.flip(found[-1], -2) if self.upward and self.vectors else found[-1]
            return Eigenpairs(found[0], x, info)

        return run

    def distributed(self, plan: Planner, a: Shape, *b: Shape) -> Algorithm:
        lo, hi = subset = self.subset or (0, a[0])
        factored = b and (plan.potrf(a), plan.trsm(a), plan.trsm((a[0], hi - lo)))
        heevx, block = plan.heevx(a, subset, self.vectors)
        block = plan.block if b else block  # straight to the tiles of the first step

        def flip(x: Matrix) -> Matrix:
            order = jnp.arange(x.shape[0], dtype=jnp.int32)[::-1]
            return lu.permute(x.cyclic(block), order, plan.kernels)

        def run(a: Matrix, b: Matrix | None = None) -> Eigenpairs:
            c = tiled.hermitian(a, self.read, a.grid.cyclic(a.shape, block))
            if self.upward:
                values, x = eigen.scaled(flip(flip(c).H), heevx)
                return Eigenpairs(values, x and flip(x), jnp.int32(0))
            if not (factored and b):
                return Eigenpairs(*eigen.scaled(c, heevx), jnp.int32(0))
            terms = {"upper": [b], "lower": [b.H], "both": [b, b.H]}[self.read]
            u, info, _ = cholesky.checked(plan.tiling.mean(*terms), factored[0])
            return Eigenpairs(*eigen.generalized(c, u, heevx, *factored[1:]), info)

        return run

    def _by_cholesky(self, a: jax.Array, b: jax.Array) -> Any:
        """With B = U^H U, the eigenvectors are U^-1 times those of U^-H A U^-1."""
        u, failed = Cholesky(self.read, lower=False)(b)
        half = substitute(u, hermitian(a, self.read), lower=False, adjoints=(True,))
        reduced = substitute(u, adjoint(half), lower=False, adjoints=(True,))
        w, v, info, _ = dataclasses.replace(self, read="both")(reduced)
        v = substitute(u, v, lower=False, adjoints=(False,)) if self.vectors else None
        return Eigenpairs(w, v), jnp.where(failed > 0, a.shape[-1] + failed, info)

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Eigenpairs, Eigenpairs]:
        # With M = V^H dA V and dV = V C, dw = diag(M) and C(i, j) = M(i, j) / (w(j) - w(i)).
        if len(primals) == 2:
            pairs, slopes, info = jvp(self._by_cholesky, primals, tangents, has_aux=True)
            return pairs._replace(info=info), slopes
        (a,), n = primals, primals[0].shape[-1]
        lo, hi = self.subset or (0, n)
        needed = (
            Eigh(self.read, extra="generic", upward=self.upward)
            if self.vectors
            else Eigh(self.read, self.subset, extra="link", upward=self.upward)
        )
        w, v, info, extra = needed(a)
        moved = matmul(hermitian(alike(tangents[0], v), self.read), v, like=v)
        m = matmul(v, moved, like=v, adjoints=(True, False))
        if not self.vectors:
            return Eigenpairs(w, info=info), Eigenpairs(spectral_functions.slopes(m, extra))

        live, dextra = clusters.live_pairs(extra, w, v), None
        if self.extra == "link":
            dw, angles, extra, dextra = spectral_functions.linked(live, m, (lo, hi))
        else:
            dw, angles = rotations(live, (v.conj() * broadcast_like(moved, v)).real.sum(-2), m)
            dw, extra = broadcast_like(dw, w)[..., lo:hi], extra if self.extra else None
        chosen, angles = (submatrix(x, (n, hi - lo), (0, lo)) for x in (v, angles))
        slopes = Eigenpairs(dw, matmul(v, angles, like=chosen), extra=dextra)
        return Eigenpairs(w[..., lo:hi], chosen, info, extra), slopes
