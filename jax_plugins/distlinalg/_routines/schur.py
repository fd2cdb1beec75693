"""The Schur form A = Z T Z^H. A real T has a 2x2 block for each pair of complex eigenvalues."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._algorithms import hessenberg, isolation, multishift
from .._algorithms.rows import Rows
from .._jax.fusion import largest
from .._jax.shardings import alike, per_column, per_row
from .._kernels.failures import nan_where
from .._kernels.scaling import magnitudes
from .._layout import Matrix
from .._plan import Algorithm, Planner, Shape, windows
from .._providers import local
from . import schur_forms
from .hessenberg import Reduction, Similarity
from .implicit import commutator, on_diagonal, solution, to_basis
from .lowering import Site
from .masks import diagonal, offsets
from .matmul import matmul
from .rearrange import adjoint
from .routine import Arrays, Tangents, Typed
from .sylvester import Sylvester, tags


def complex_type(dtype: Any) -> np.dtype:
    return np.result_type(dtype, np.complex64)


def large_first(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whole matrices with their grades sorted, and the order that puts the rows back.

    LAPACK isolates eigenvalues by swaps, which would undo the order. So those go to its ends here,
    and a matrix in which that lays more of them bare stays as it is.
    """
    sizes = jnp.where(offsets(a) == 0, 0, magnitudes(a))
    filled = sizes != 0
    last, first = ~filled.any(-1), ~filled.any(-2)
    inner = ~(last | first)
    filled &= inner[..., None] & inner[..., None, :]
    nested = (inner & ~(filled.any(-1) & filled.any(-2))).any(-1, keepdims=True)
    below = largest(jnp.tril(sizes, -2), -2, -1)
    rows, cols = largest(sizes, -1), largest(sizes, -2)
    grades = isolation.grades(rows, cols, magnitudes(diagonal(a)), below)
    order = jnp.argsort(jnp.select([nested, last, first], [0, jnp.inf, -jnp.inf], grades))
    a = jnp.take_along_axis(local.permute(a, order), order[..., None, :], -1, mode="clip")
    return a, jnp.argsort(order)


@dataclasses.dataclass(frozen=True)
class Schur(Reduction):
    """Without `vectors`, only T's diagonal blocks are right, and there is no derivative."""

    name = "schur"
    triangular: bool = False  # whether a real matrix gets the complex form too
    banded: bool = False
    by_size: bool = False  # whether a graded matrix is sorted first

    def results(self, a: Any) -> Similarity:
        square = Typed(a.shape[-2:], complex_type(a.dtype) if self.triangular else a.dtype, like=0)
        band = Typed((3 * a.shape[-1],), a.dtype) if self.banded else None
        return Similarity(square, square if self.vectors else None, band)

    def compute(self, site: Site, a: jax.Array) -> Similarity:
        if not self.triangular:
            return super().compute(site, a)
        found = Schur(banded=True, by_size=self.by_size).compute(site, a)
        return Similarity(*schur_forms.triangular(*found), found.band if self.banded else None)

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        gees = super().local(plan, a)

        def run(a: jax.Array) -> Similarity:
            a, back = large_first(a)
            t, z, band = gees(a)
            return Similarity(t, local.permute(z, back), band)

        return run if self.by_size else gees

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        kernels, placement = plan.native(self.name), plan.placement
        width, window = windows.panel(placement, a[0]), windows.qr_window(placement, a[0])
        gebal = plan.step("gebal", "permutation", isolation.permute)
        gehrd = plan.step("gehrd", "Householder", hessenberg.reduce)
        hseqr = plan.step("hseqr", f"multishift QR in windows of {window}", multishift.converge)

        def run(a: Matrix) -> Similarity:
            t = Rows(a)
            ones = gebal(t, window, by_size=self.by_size)
            z = t.ones_at(ones) if self.vectors else None
            gehrd(t, z, width, kernels)
            failed = hseqr(t, z, window, kernels)
            for x in filter(None, (t, z)):
                x.array = nan_where(failed, x.array)
            return Similarity(t.matrix(), z and z.matrix(), t.band(-1, 0, 1)[: a.shape[0]].ravel())

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Similarity, Similarity]:
        # With dZ = Z W and M = Z^H dA Z, dT = M + T W - W T. W is skew-Hermitian, and its part
        # below the blocks keeps dT's zeros there.
        found = t, z, _ = self(*primals)
        m, fixed = to_basis(z, alike(tangents[0].astype(t.dtype), t), z), lax.stop_gradient(t)
        # Each row's label is the last row of its block.
        heads = jnp.where(on_diagonal(t, -1), fixed, 0).sum(-2) != 0
        labels = jnp.where(on_diagonal(t), per_row(heads, t), 0).sum(-1) + _row_numbers(t)
        outside = per_row(labels, fixed) > per_column(labels, fixed)

        def below(x: jax.Array) -> jax.Array:
            return jnp.where(outside, x, 0)

        def solve(x: jax.Array) -> jax.Array:
            return Sylvester()(x, -fixed, fixed, *[tags(labels, fixed)] * 2)

        lower = solution(lambda x: below(commutator(x, t)), below(m), solve)
        if not jnp.iscomplexobj(t):
            noise = _block_noise(*lax.stop_gradient((alike(primals[0], z), z)))
            lower += _block_angles(t, m + commutator(t, lower - adjoint(lower)), heads, noise)
        w = lower - adjoint(lower)
        dt = m + commutator(t, w)
        return found, Similarity(dt - below(dt), matmul(z, w, like=z))


def _row_numbers(t: jax.Array) -> jax.Array:
    return jnp.where(on_diagonal(t), per_row(jnp.arange(t.shape[-1]), t), 0).sum(-1)


def _block_noise(a: jax.Array, z: jax.Array) -> jax.Array:
    """For each column of T, a safe bound on rounding, from the rows of A in which Z's lies."""
    unit = jnp.maximum(abs(a).max(-1, initial=0), jnp.finfo(a.dtype).tiny)
    norms = unit * jnp.sqrt(((a / per_row(unit, a)) ** 2).sum(-1))
    return jnp.finfo(a.dtype).eps ** (2 / 3) * (z * z * per_row(norms, z)).sum(-2)


def _block_angles(t: jax.Array, dt: jax.Array, heads: jax.Array, noise: jax.Array) -> jax.Array:
    """The subdiagonal of W, which keeps each 2x2 block's diagonal entries equal.

    A block whose other entries are opposite, but for `noise`, is the same at any angle, and is not
    turned.
    """
    places = on_diagonal(t, -1) & per_column(heads, t)
    slopes, above = (jnp.where(on_diagonal(t, k), x, 0).sum(-1) for k, x in ((0, dt), (1, t)))
    sums = t + per_column(above, t)
    turns = places & (abs(sums) > per_column(noise, t))
    drift = per_row(slopes, t) - per_column(slopes, t)
    return jnp.where(turns, drift / jnp.where(turns, 2 * sums, 1), 0)
