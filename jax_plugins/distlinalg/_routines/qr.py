"""The QR factorization."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._algorithms import grading, householder, product
from .._jax.shardings import alike, per_column, per_row, typed_like
from .._kernels import scaling
from .._layout import Matrix
from .._plan import Algorithm, Axes, Planner, Problem, Shape, Traits, methods
from .lowering import Site
from .masks import offsets
from .matmul import matmul
from .rearrange import adjoint, submatrix, triangle
from .routine import Arrays, Routine, Tangents, Typed, Value, add
from .system import GeneralSystem
from .triangular import divide_right


class Factors(NamedTuple):
    """All NaN if the matrix is not finite."""

    q: Value = None
    r: Value = None
    raw: Value = None  # NumPy's form: R and the reflectors, transposed
    tau: Value = None


@dataclasses.dataclass(frozen=True)
class QR(Routine[Factors]):
    name = "qr"
    mode: str  # NumPy's: "reduced", "complete", "r" or "raw"
    reflectors: bool = False  # whether the method, and so the signs, must be LAPACK's
    raw_axes: tuple[Axes, ...] = ()

    def _inner(self, m: int, n: int) -> int:
        return m if self.mode == "complete" else min(m, n)

    def results(self, a: Any) -> Factors:
        (m, n), k = a.shape[-2:], self._inner(*a.shape[-2:])
        if self.mode == "raw":
            return Factors(raw=Typed((n, m), a.dtype, axes=self.raw_axes), tau=Typed((k,), a.dtype))
        q, r = (Typed(shape, a.dtype, like=0) for shape in ((m, k), (k, n)))
        return Factors(None if self.mode == "r" else q, r)

    def compute(self, site: Site, a: jax.Array) -> Factors:
        found = site.run(self, a)
        if a.size == 0 and found.q is not None:
            return found._replace(q=(offsets(found.q) == 0).astype(a.dtype))
        return found

    def traits(self, problem: Problem) -> Traits:
        return Traits("several", enters_in_place=True, calls_lapack=True, vote="apart")

    def gain_alone(self, problem: Problem) -> str | None:
        by_products = self.mode != "raw" and methods.cholesky_qr_pays(problem)
        by_products = by_products and not methods.too_wide_for_cholesky_qr(problem)
        return methods.FASTEST if by_products or methods.tiled_qr_pays(problem) else None

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        geqrf = plan.step("geqrf", "Householder", jnp.linalg.qr, "jaxlib")

        def run(a: jax.Array) -> Factors:
            a, scale = scaling.by_columns(a)
            scale, one = scale[..., None, :], _one_or_nan(scale)[..., None]
            if self.mode == "raw":
                raw, tau = geqrf(a, mode="raw")
                in_r = jnp.tri(a.shape[-1], a.shape[-2], dtype=bool)
                return Factors(raw=raw * jnp.where(in_r, scale.mT, one), tau=tau * one[..., 0])
            q, r = geqrf(a, mode="complete" if self.mode == "complete" else "reduced")
            return Factors(q * one, r * scale)

        return run

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        size, tiling = self._inner(*a), plan.tiling
        free = not self.reflectors and self.mode != "raw" and size == min(a)
        tall = free and size == a[1] and not methods.tiled_tall_qr_pays(plan.placement)
        products = not methods.too_wide_for_cholesky_qr(plan.problem)
        if tall_qr := tall and plan.tall_qr(a, products=products):

            def by_triangles(a: Matrix) -> Factors:
                q, mixer, r, scale = tall_qr(a, scaling.by_columns)
                mixed = Matrix.whole(mixer * _one_or_nan(scale), a.grid)
                return Factors(
                    product.by_small(a.with_local(q), mixed), Matrix.whole(r * scale, a.grid)
                )

            return by_triangles
        geqrf = plan.geqrf(a)

        def by_reflectors(a: Matrix) -> Factors:
            tiles = tiling.enter(a)
            _, cols = tiles.lines()
            scaled, scale = scaling.by_columns(
                tiles.local, lambda x: cols.pick(a.grid.max(cols.spread(x))), a.grid.max
            )
            tiles, one, q = tiles.with_local(scaled), _one_or_nan(scale), None
            if free:
                rising, order = grading.rising_rows(tiles)
                tiles = grading.reordered(tiles, order, rising)
            stored, tau = geqrf(tiles)
            if self.mode == "raw":
                raw = stored.local.conj() * jnp.where(tiles.offsets() >= 0, scale, one)
                return Factors(raw=tiles.with_local(raw).H, tau=tau * one)
            if self.mode != "r":
                q = householder.form_q(stored, tau, size, plan.kernels)
                q = grading.reordered(q, grading.inverse(order), rising) if free else q
                q = tiling.leave(q.with_local(q.local * one))
            r = householder.extract_r(stored, size)
            return Factors(q, tiling.leave(r.with_local(r.local * scale)))

        return by_reflectors

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Factors, Factors]:
        # With X = dA R^-1 on the leading square, Q^H X = W + dR R^-1. W = Q^H dQ is skew-Hermitian,
        # and the other term is upper triangular with a real diagonal. Needs full rank.
        m, n = primals[0].shape[-2:]
        if self.mode == "raw":
            raise NotImplementedError('qr has no derivative in mode "raw". Use "reduced" or "r".')
        k, complete = min(m, n), self.mode == "complete" and m > n
        results = QR("complete" if complete else "reduced", self.reflectors)(*primals)
        q, r = submatrix(results.q, (m, k), like=primals[0]), submatrix(results.r, (k, n))
        da = alike(tangents[0], q if m >= n else r)
        x = divide_right(submatrix(da, (m, k), like=q), submatrix(r, (k, k)))
        projected = matmul(q, x, like=r, adjoints=(True, False))
        lower = triangle(projected, lower=True, diagonal=0.5)
        w = lower - adjoint(lower)
        dq = add(x, matmul(q, w - projected, like=q))
        dr = add(matmul(q, da, like=r, adjoints=(True, False)), matmul(-w, r, like=r))
        dr = triangle(dr, lower=False)
        if complete:
            dq = jax.jvp(
                lambda q: _completion(q, like=results.q), (q,), (typed_like(dq, jax.typeof(q)),)
            )[1]
            dr = submatrix(dr, (m, n), like=results.r)
        return (Factors(r=r), Factors(r=dr)) if self.mode == "r" else (results, Factors(dq, dr))


def _one_or_nan(scale: jax.Array) -> jax.Array:
    """From the columns' scales, which are all NaN if the matrix is not finite."""
    return scale[..., :1] / scale[..., :1]


def _completion(q: jax.Array, *, like: jax.Array) -> jax.Array:
    """Q - I for the product Q of n reflectors, from its first n columns.

    It has rank n, so with W its first n columns and S their top square, it is W S^-H W^H.
    """
    (m, n), real = q.shape[-2:], jnp.finfo(q.dtype).dtype
    w = q - (per_row(jnp.arange(m), q) == per_column(jnp.arange(n), q)).astype(real)
    top = adjoint(submatrix(w, (n, n)))
    return matmul(w, GeneralSystem()(top, adjoint(w)).x, like=like)
