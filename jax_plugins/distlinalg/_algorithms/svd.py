"""The singular value and polar decompositions, for at least as many rows as columns.

A tall matrix is reduced to its triangle. Of the ways for a square one, the one through its polar
decomposition (Nakatsukasa and Higham) is here.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import after
from .._jax.fusion import reduce_at_once
from .._kernels import Kernels, dot, scaling
from .._kernels.spectra import SVD
from .._layout import Matrix, Tiling, redistribute
from . import Factorize, Heevx, eigen, grading, householder, lu, polar_correction, product, qdwh
from .tsqr import TallQR

# Makes A anew once its argument exists, so that A need not be kept through the iteration.
type Again = Callable[[jax.Array], Matrix]
# Decomposes a square matrix that is `normalized`.
type Square = Callable[[Matrix, Again], SVD]


def of_skinny(a: Matrix, qr: TallQR, gesvd: Callable[[jax.Array], SVD]) -> SVD:
    """For a matrix in blocks of whole rows, whose triangle every rank can hold."""
    q, mixer, r, scale = qr(a, scaling.normalized)
    s, u, vh = a.grid.on_root(gesvd, r)
    return SVD(
        s * scale,
        None
        if u is None
        else product.by_small(a.with_local(q), Matrix.whole(dot(mixer, u), a.grid)),
        None if vh is None else Matrix.whole(vh, a.grid),
    )


def of_tall(
    a: Matrix, tiling: Tiling, geqrf: Factorize, square: Square, kernels: Kernels, columns: int
) -> SVD:
    """With this many columns of U."""
    (m, n), tiles = a.shape, tiling.enter(a)
    scaled, scale = scaling.normalized(tiles.local, a.grid.max)
    reflectors, tau = geqrf(tiles.with_local(scaled))
    r = householder.extract_r(reflectors, n)
    s, u, vh = square(r, lambda _: r)
    if u is not None:
        u = u.to(r.resized(u.shape).layout).resized((m, columns))
        u = householder.apply(reflectors, tau, u.with_local(u.local + u.identity(n).local), kernels)
    return SVD(s * scale, u, vh)


def of_square(a: Matrix, tiling: Tiling | None, square: Square) -> SVD:
    """Without a `tiling`, the method gets the matrix as it is."""
    enter = tiling.enter if tiling else lambda a: a
    tiles = enter(a)
    scaled, scale = scaling.normalized(tiles.local, a.grid.max)

    def again(earlier: jax.Array) -> Matrix:
        return enter(a.with_local(scaling.divided(after(a.local, earlier), scale)))

    s, u, vh = square(tiles.with_local(scaled), again)
    return SVD(s * scale, tiling.leave(u) if tiling and u and not vh else u, vh)


def undivided(a: Matrix, *_: object, gesvd: Callable[[jax.Array], SVD]) -> SVD:
    """For the vectors of a matrix so small that every rank holds it."""
    s, u, vh = a.grid.on_root(gesvd, a.replicated().local)
    return SVD(s, Matrix.whole(u, a.grid), Matrix.whole(vh, a.grid))


def truncated(found: SVD, subset: tuple[int, int] | None) -> SVD:
    if subset is None:
        return found
    (s, u, vh), (lo, hi) = found, subset

    def columns(x: Matrix) -> Matrix:
        layout = x.grid.cyclic((len(s), hi - lo), x.layout.rows.block)
        return redistribute(layout, x, corner=(0, lo))

    return SVD(s[lo:hi], columns(u), columns(vh.H).H)


def _summary(by_row: jax.Array, by_column: jax.Array) -> tuple[jax.Array, ...]:
    """The last level of the rows, that of the columns, and how much steeper the rows' are."""
    steeper = lax.add, by_row.clip(0) - by_column.clip(0), 0
    return reduce_at_once((0,), (lax.max, by_row, 0), (lax.max, by_column, 0), steeper)


def _either(condition: jax.Array, a: Matrix, b: Matrix) -> Matrix:
    return a.with_local(jnp.where(condition, a.local, b.local))


def polar(a: Matrix, again: Again, *, kernels: Kernels, widened: bool) -> SVD:
    s, u, _ = _by_qdwh(a, kernels, widened)
    return SVD(s, u if widened else polar_correction.corrected(u, again(u.stored), kernels))


def _by_qdwh(a: Matrix, kernels: Kernels, widened: bool = False) -> SVD:
    spread = grading.LEVEL_BITS * sum(_summary(*grading.levels(a))[:2])
    unitary, converged = (qdwh.in_double if widened else qdwh.unitary_factor)(a, spread, kernels)
    real = jnp.finfo(a.stored.dtype).dtype
    return SVD(jnp.full(a.shape[0], jnp.where(converged, 0, jnp.nan), real), unitary)


def by_polar(a: Matrix, again: Again, *, heevx: Heevx, kernels: Kernels) -> SVD:
    """A = P H with P unitary, and H = V S V^H, so A = (P V) S V^H.

    H is graded as A's columns are. Its small eigenvalues survive if each entry comes from the
    smaller of its two columns, and if the largest columns are reduced first. Where A's rows are
    more steeply graded than its columns, A^H takes its place.
    """
    layout, block, (by_row, by_column) = a.layout, a.layout.rows.block, grading.levels(a)
    s, p, _ = _by_qdwh(a, kernels)
    *lowest, steeper = _summary(by_row, by_column)
    flip = steeper > 0
    p = _either(flip, p.H.to(layout), p)
    a = again(p.stored)
    h = product.summa(p.H, _either(flip, a.H.to(layout), a), layout, block, kernels)
    levels = jnp.where(flip, by_row, by_column)
    levels = jnp.where(levels < 0, sum(lowest) + 1, levels)
    mine, other = (line.pick(levels) for line in h.lines()[::-1])
    share = (1 + jnp.sign(mine - other[:, None])).astype(s.dtype) / 2
    h = h.with_local(-share * h.local)  # negated, for descending order
    order = jnp.argsort(levels, dtype=jnp.int32)
    h = lu.permute(lu.permute(h, order, kernels).H.to(layout), order, kernels)

    values, v = eigen.scaled(redistribute(layout, h, h.H), heevx)
    s += jnp.maximum(-values, 0)
    assert v is not None
    v = lu.permute(v.to(layout), grading.inverse(order), kernels)
    u = product.summa(p, v, layout, block, kernels)
    return SVD(s, _either(flip, v, u), _either(flip, u, v).H)
