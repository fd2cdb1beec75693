"""The `xla` engine: blocked algorithms on 2-D block-cyclic matrices, over XLA's collectives."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..._layout import Axis, Layout, Matrix, redistribute
from ..._plan import Plan
from .. import local, scaling
from ..kernels import Kernels
from . import cholesky, divide, householder, lu, product, qdwh, triangular, tridiagonal
from .tiled import pad_diagonal

type Names = tuple[str, ...]

# The reduction to tridiagonal form does 8 n^2 flops on every rank for each column of a tile.
_TRIDIAGONAL_BLOCK = 32
_LARGEST_LEAF = 256
# TSQR stacks a grid row's triangles. Up to this order, their size is of no concern.
_SMALL_TRIANGLE = 64


@dataclasses.dataclass(frozen=True)
class XlaEngine:
    """Works on one problem, inside shard_map. `Engine` describes the operations."""

    plan: Plan
    kernels: Kernels

    # The routines that a vendor's library may replace. They take block-cyclic matrices.

    def potrf(self, a: Matrix) -> tuple[Matrix, jax.Array]:
        """The upper factor, and this rank's info."""
        return cholesky.factor(a, self.kernels)

    def potrs(self, u: Matrix, b: Matrix) -> Matrix:
        return self._trsm(u, b, lower=False, adjoints=(True, False))

    def getrf(self, a: Matrix) -> tuple[Matrix, jax.Array]:
        return lu.factor(a, self.kernels)

    def geqrf(self, a: Matrix) -> tuple[Matrix, jax.Array]:
        return householder.factor(a, self.kernels)

    def heevx(self, a: Matrix, lo: int, hi: int, vectors: bool) -> tuple[jax.Array, Matrix | None]:
        """Eigenpairs lo to hi - 1 of a whole Hermitian matrix with entries up to 1."""
        grid, block, n = a.grid, self.plan.block, a.shape[0]
        fine = a.cyclic(min(block, _TRIDIAGONAL_BLOCK))
        reflectors, tau, *band = tridiagonal.reduce(fine, self.kernels)
        solve = functools.partial(divide.solve, largest_leaf=max(2, min(block, _LARGEST_LEAF)))
        if not vectors:
            return grid.once(lambda *band: solve(*band).values, *band)[lo:hi], None
        spectrum = grid.once(solve, *band)
        columns = Layout.blocks((n, hi - lo), (1, grid.size))
        mine = divide.vectors(spectrum, lo + columns.lines(grid.rank())[1].indices())
        x = Matrix(mine, columns, grid).cyclic(block)
        x = x.holding(x.local.astype(a.stored.dtype))
        x = householder.apply(reflectors.cyclic(block), tau, x, self.kernels, shift=1)
        return spectrum.values[lo:hi], x

    # The operations.

    def cholesky(self, a: Matrix, b: Matrix | None = None, *, read: str, wants: Names) -> list[Any]:
        terms = {"upper": [a], "lower": [a.H], "both": [a, a.H]}[read]
        u, info = self.potrf(self._square(*terms))
        diagonal = u.diagonal().real
        results: dict[str, Any] = {
            "upper": u,
            "lower": u.H,
            "logdet": 2 * jnp.log(diagonal).sum(),
            "info": self._first_failure(info, diagonal),
        }
        if b is not None:
            results["solution"] = self.potrs(u, b)
        if "inverse" in wants:
            # In place, so after every other use of the factor.
            others = [r.stored if isinstance(r, Matrix) else r for r in results.values()]
            u = u.holding(lax.optimization_barrier((u.local, others))[0])
            results["inverse"] = _hermitian(cholesky.invert(u, self.kernels), "upper", a.layout)
        return [results[name] for name in wants]

    def lu(self, a: Matrix, b: Matrix | None = None, *, wants: Names) -> list[Any]:
        a = self._tiles(a)
        clean, finite = scaling.finite(a.local, a.grid.max)
        factors, pivots = self.getrf(a.holding(clean))
        order = lax.linalg.lu_pivots_to_permutation(pivots, a.shape[0])
        results: dict[str, Any] = {
            "lu": factors,
            "pivots": pivots,
            "order": order,
            "diagonal": jnp.where(finite, factors.diagonal(), jnp.nan),
        }

        def solve(permuted: Matrix) -> Matrix:
            y = self._trsm(padded, permuted, lower=True, adjoints=(False,), unit=True)
            return self._trsm(padded, y, lower=False, adjoints=(False,))

        if b is not None or {"inverse", "coinverse"} & set(wants):
            padded = pad_diagonal(factors)
        if b is not None:
            results["solution"] = solve(self._permute(b, order))
        if {"inverse", "coinverse"} & set(wants):
            rows, cols = a.lines()
            ones = a.inside() & (rows.pick(order)[:, None] == cols.indices())
            results["inverse"] = solve(a.holding(ones.astype(clean.dtype)))
            results["coinverse"] = results["inverse"].H
        return [results[name] for name in wants]

    def qr(self, a: Matrix, *, wants: Names, size: int) -> list[Any]:
        if "raw" not in wants and size == a.shape[1] and self._skinny(a):
            own, mixer, r = householder.tall_skinny(a)
            results: dict[str, Any] = {"q": product.by_small(own, mixer), "r": r}
        else:
            reflectors, tau = self.geqrf(self._tiles(a))
            raw = reflectors.holding(reflectors.local.conj()).H
            results = {"raw": raw, "tau": tau, "r": householder.extract_r(reflectors, size)}
            if "q" in wants:
                results["q"] = householder.form_q(reflectors, tau, size, self.kernels)
        return [results[name] for name in wants]

    def eigh(
        self, a: Matrix, b: Matrix | None = None, *, read: str, subset: Any, vectors: bool
    ) -> list[Any]:
        layout = a.grid.cyclic(a.shape, self.plan.block)
        c, info = _hermitian(a, read, layout), jnp.int32(0)
        if b is not None:
            # With B = U^H U, the eigenvectors are U^-1 times those of U^-H A U^-1.
            u, info = self.cholesky(b, read=read, wants=("upper", "info"))
            c = self._trsm(u, c, lower=False, adjoints=(True,))
            c = _hermitian(self._trsm(u, c.H, lower=False, adjoints=(True,)), "both", layout)
        scaled, scale = scaling.normalized(c.local, c.grid.max)
        values, x = self.heevx(c.holding(scaled), subset[0], subset[1], vectors)
        if b is not None and x is not None:
            x = self._trsm(u, x, lower=False, adjoints=(False,))
        return [values * scale, info] + [x] * vectors

    def svd(self, a: Matrix, *, wants: Names, size: int) -> list[Any]:
        (m, n), left = a.shape, "polar" if "polar" in wants else "u"
        results: dict[str, Any]
        skinny = size == n and self._skinny(a)
        given, a = a, a if skinny else self._tiles(a)
        scaled, scale = scaling.normalized(a.local, a.grid.max)
        a = a.holding(scaled)
        if skinny:
            own, mixer, r = householder.tall_skinny(a)
            small = a.grid.once(lambda r: local.svd(r, wants, full=False), r.local)
            results = {k: r.holding(x) if x.ndim == 2 else x for k, x in small.items()}
            if left in wants:
                results[left] = product.by_small(own, product.dot(mixer, small[left]))
        elif m == n:
            results = self._square_svd(a, wants, given, 1 / scale)
        else:
            reflectors, tau = self.geqrf(a)
            r = householder.extract_r(reflectors, n)
            results = self._square_svd(r, wants, r, 1)
            if left in wants:
                c = results[left].resized((m, size))
                c = c.holding(c.local + c.identity(n).local)
                results[left] = householder.apply(reflectors, tau, c, self.kernels)
        results["s"] = results["s"] * scale
        return [results[name] for name in wants]

    def substitute(
        self, t: Matrix, b: Matrix, *, lower: bool, adjoints: tuple[bool, ...], unit: bool
    ) -> list[Matrix]:
        if adjoints == (not lower, lower) and not unit:
            return [self.potrs(self._square(t.H if lower else t), b)]
        return [self._trsm(self._square(t), b, lower=lower, adjoints=adjoints, unit=unit)]

    def permute(self, a: Matrix, order: Matrix) -> list[Matrix]:
        return [self._permute(a, order.local[:, 0])]

    def multiply(self, a: Matrix, b: Matrix, *, adjoints: tuple[bool, bool]) -> list[Matrix]:
        a, b = (x.H if adjoint else x for x, adjoint in zip((a, b), adjoints, strict=True))
        result = self.plan.layout((a.shape[0], b.shape[1]))
        return [product.multiply(a, b, result, self.plan.block, self.kernels)]

    def adjoint(self, a: Matrix) -> list[Matrix]:
        # From blocks straight to blocks, a few ranks would have the only messages for each other.
        direct = self.plan.layout(a.H.shape) == a.layout.T
        return [a.H if direct else a.H.cyclic(self.plan.block)]

    def window(self, a: Matrix, *, corner: tuple[int, int], shape: tuple[int, int]) -> list[Matrix]:
        # Cut while in tiles: a small window may leave replicated, which must not gather all of a.
        block = self.plan.block
        return [redistribute(a.grid.cyclic(shape, block), a.cyclic(block), corner=corner)]

    # Their shared steps.

    def _tiles(self, a: Matrix) -> Matrix:
        """In square tiles, whatever its shape."""
        return a.cyclic(min(self.plan.block, *a.shape))

    def _square(self, *terms: Matrix) -> Matrix:
        layout = self.plan.grid.cyclic(terms[0].shape, self.plan.block)
        return pad_diagonal(redistribute(layout, *terms, weight=1 / len(terms)))

    def _skinny(self, a: Matrix) -> bool:
        """Whether it comes in blocks of whole rows, each no smaller than a stack of triangles."""
        (m, n), grid = a.shape, a.grid
        stack = 1 if n <= _SMALL_TRIANGLE else max(grid.rows, grid.cols)
        in_rows = a.layout.rows == Axis.contiguous(m, grid.size)
        return in_rows and m >= max(4, grid.size * stack) * n

    def _permute(self, a: Matrix, order: jax.Array) -> Matrix:
        if a.layout.replicated:
            return a.holding(a.local[order])
        return lu.permute(a.cyclic(self.plan.block), order)

    def _trsm(
        self, t: Matrix, b: Matrix, *, lower: bool, adjoints: tuple[bool, ...], unit: bool = False
    ) -> Matrix:
        if self.plan.narrow(b.shape):
            solve, b = triangular.solve_narrow, b.replicated()
        else:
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

    def _square_svd(self, a: Matrix, wants: Names, source: Matrix, factor: Any) -> dict[str, Any]:
        """A = P H with P unitary, and H = V S V^H, so A = (P V) S V^H.

        A is `factor` times `source`, and is made again from that, not kept through the iteration.
        """
        n, block = a.shape[0], a.layout.rows.block
        polar, converged = qdwh.unitary_factor(a, self)
        results: dict[str, Any] = {
            "polar": polar,
            "s": jnp.full(n, jnp.where(converged, 0, jnp.nan), jnp.finfo(a.stored.dtype).dtype),
        }
        if "polar" not in wants:
            again, _ = lax.optimization_barrier((source.local, polar.stored))
            a = source.holding(jnp.where(jnp.isnan(factor), 0, again * factor))
            h = _hermitian(product.summa(polar.H, a, block, self.kernels), "both", polar.layout)
            minus_h, scale = scaling.normalized(-h.local, h.grid.max)  # for descending order
            values, v = self.heevx(h.holding(minus_h), 0, n, vectors="u" in wants)
            results["s"] += jnp.maximum(-values * scale, 0)
            if v is not None:
                results |= {"u": product.summa(polar, v, block, self.kernels), "vh": v.H}
        return results


def _hermitian(a: Matrix, read: str, layout: Layout) -> Matrix:
    """The Hermitian matrix of a's "upper" or "lower" triangle, or the mean of "both"."""
    if read == "both":
        return redistribute(layout, a, a.H, weight=0.5)
    depth = a.offsets() if read == "upper" else -a.offsets()
    half = a.holding(jnp.where(depth > 0, a.local, jnp.where(depth == 0, a.local / 2, 0)))
    return redistribute(layout, half, half.H)
