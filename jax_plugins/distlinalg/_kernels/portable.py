"""Tile kernels in plain `lax`, for platforms without the extension.

XLA's shapes are static, so a window of varying size becomes a loop over its tiles.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._layout import Index, TileRange
from .interface import Buffer, Extent, Window, plain_gram


def _count(extent: Extent) -> Index:
    return extent.count if isinstance(extent, TileRange) else 1


def _sides(window: Window) -> tuple[Extent, Extent]:
    return (window.cols, window.rows) if window.adjoint else (window.rows, window.cols)


def _counts(window: Window) -> list[Index]:
    return list(map(_count, _sides(window)))


def _matching(source: Extent, target: Extent, k: Index) -> tuple[Index, Index]:
    """Which of the source's tiles has the global number of the target's tile k, and whether any."""
    if not (isinstance(source, TileRange) and isinstance(target, TileRange)):
        return k, True
    number = target.line.number(target.start + k)
    found = number // source.line.parts - source.start
    return found, source.line.owns(number) & (found >= 0) & (found < source.count)


def _locate(window: Window, i: Index, j: Index) -> tuple[tuple[Index, Index], tuple[int, int]]:
    """The corner and shape of the window's tile (i, j)."""
    (row, height), (col, width) = (
        ((extent.start + k) * extent.line.block - origin, extent.line.block)
        if isinstance(extent, TileRange)
        else (0, size)
        for extent, k, size, origin in zip(
            (window.rows, window.cols),
            (i, j),
            window.buffer.array.shape,
            window.buffer.origin,
            strict=True,
        )
    )
    return (row, col), (height, width)


def _tile(window: Window, i: Index, j: Index) -> jax.Array:
    corner, shape = _locate(window, *((j, i) if window.adjoint else (i, j)))
    tile = lax.dynamic_slice(window.buffer.array, [jnp.int32(c) for c in corner], shape)
    return tile.conj().T if window.adjoint else tile


def _store(window: Window, i: Index, j: Index, tile: jax.Array) -> None:
    corner, _ = _locate(window, *((j, i) if window.adjoint else (i, j)))
    Buffer.write(window.buffer, corner, tile.conj().T if window.adjoint else tile)


def _update(
    c: Window,
    active: Index,
    new: Callable[[jax.Array, Index, Index], jax.Array],
    first_col: Callable[[Index], Index] = lambda i: 0,
) -> None:
    """Replaces each tile (i, j) of c, from column first_col(i) on, by new(tile, i, j)."""
    rows, cols = _counts(c)

    def row(i: Index, array: jax.Array) -> jax.Array:
        def tile(j: Index, array: jax.Array) -> jax.Array:
            c.buffer.array = array
            _store(c, i, j, new(_tile(c, i, j), i, j))
            return c.buffer.array

        return lax.fori_loop(jnp.int32(first_col(i)), jnp.int32(cols), tile, array)

    steps = jnp.where(active, rows, 0).astype(jnp.int32)
    c.buffer.array = lax.fori_loop(jnp.int32(0), steps, row, c.buffer.array)


def _factor_panel(
    a: Window, dtype: Any, factor: Callable[[jax.Array], tuple[jax.Array, jax.Array]]
) -> jax.Array:
    """The window is moved to the front, ahead of zeros that keep its shape static."""
    assert isinstance(a.cols, TileRange)
    start, old = a.cols.start * a.cols.line.block - a.buffer.origin[1], a.buffer.array
    index = jnp.arange(old.shape[1])

    def update() -> tuple[jax.Array, jax.Array]:
        new, scalars = factor(jnp.take(old, index + start, 1, mode="fill", fill_value=0).T)
        return jnp.where(index >= start, jnp.roll(new.T, start, 1), old), scalars

    a.buffer.array, scalars = lax.cond(
        _filled(a), update, lambda: (old, jnp.zeros(len(old), dtype))
    )
    return scalars


def _product(a: Window, b: Window, i: Index, j: Index) -> jax.Array:
    def term(k: Index) -> jax.Array:
        return jnp.matmul(_tile(a, i, k), _tile(b, k, j), precision=lax.Precision.HIGHEST)

    depth = _counts(a)[1]
    if isinstance(depth, int) and depth == 1:
        return term(0)
    return lax.fori_loop(jnp.int32(1), jnp.int32(depth), lambda k, sum: sum + term(k), term(0))


def _filled(*windows: Window) -> Index:
    return jnp.array([count for window in windows for count in _counts(window)]).min() > 0


def upper_cholesky(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The factor of the Hermitian matrix in a's upper triangle, and LAPACK's info."""
    n = a.shape[-1]
    index = jnp.arange(n, dtype=jnp.int32)

    def factor(order: Index) -> tuple[jax.Array, jax.Array]:
        inside = (index[:, None] < order) & (index < order) & (index[:, None] <= index)
        minor = jnp.where(inside, a, jnp.eye(n, dtype=a.dtype))
        u = lax.linalg.cholesky(minor.conj().T, symmetrize_input=False).conj().T
        return u, jnp.isfinite(u.diagonal()).all()

    # lax only says whether it failed. The first minor to fail is found by bisection.
    def halve(bounds: tuple[Index, Index]) -> tuple[Index, Index]:
        good, bad = bounds
        middle = (good + bad) // 2
        _, ok = factor(middle)
        return jnp.where(ok, middle, good), jnp.where(ok, bad, middle)

    u, ok = factor(n)
    start = jnp.int32(0), jnp.where(ok, 0, n).astype(jnp.int32)
    _, info = lax.while_loop(lambda bounds: bounds[1] - bounds[0] > 1, halve, start)
    # The diagonal of a failed factor must not suggest an earlier failure.
    return jnp.where(ok, u, jnp.eye(n, dtype=a.dtype)), info


class PortableKernels:
    overlaps = True

    def gemm(self, alpha: float, a: Window, b: Window, c: Window, *, beta: float = 1) -> None:
        def new(tile: jax.Array, i: Index, j: Index) -> jax.Array:
            product = alpha * _product(a, b, i, j)
            return product + beta * tile if beta else product

        _update(c, _filled(a, b), new)

    def herk(self, alpha: float, a: Window, b: Window, c: Window) -> None:
        rows, cols = (c.cols, c.rows) if c.adjoint else (c.rows, c.cols)
        assert isinstance(rows, TileRange) and isinstance(cols, TileRange)

        def first_col(i: Index) -> Index:
            on_or_after = cols.line.onward(rows.line.number(rows.start + i))
            return jnp.maximum(on_or_after.start - cols.start, 0)

        _update(c, _filled(a, b), lambda tile, i, j: tile + alpha * _product(a, b, i, j), first_col)

    def gram(self, a: Window) -> jax.Array:
        return plain_gram(self, a)

    def trsm(
        self,
        t: Window,
        b: Window,
        *,
        alpha: float = 1,
        left: bool = True,
        lower: bool = False,
        unit: bool = False,
    ) -> None:
        def new(tile: jax.Array, i: Index, j: Index) -> jax.Array:
            return lax.linalg.triangular_solve(
                _tile(t, 0, 0),
                alpha * tile,
                left_side=left,
                lower=lower != t.adjoint,
                unit_diagonal=unit,
            )

        _update(b, _filled(t), new)

    def potrf(self, a: Window) -> jax.Array:
        tile = _tile(a, 0, 0)
        u, info = lax.cond(_filled(a), upper_cholesky, lambda tile: (tile, jnp.int32(0)), tile)
        _store(a, 0, 0, u)
        return info

    def copy(self, a: Window, b: Window) -> None:
        def new(tile: jax.Array, *place: Index) -> jax.Array:
            (i, has_row), (j, has_col) = map(_matching, _sides(a), _sides(b), place)
            return jnp.where(has_row & has_col, _tile(a, i, j), tile)

        _update(b, _filled(a), new)

    def scatter(self, rows: jax.Array, places: jax.Array, target: Buffer) -> None:
        target.array = target.array.at[places].set(rows, mode="drop")

    def getrf(self, a: Window) -> jax.Array:
        def factor(panel: jax.Array) -> tuple[jax.Array, jax.Array]:
            lu, pivots, _ = lax.linalg.lu(panel)
            return lu, pivots + 1

        return _factor_panel(a, jnp.int32, factor)

    def geqrf(self, a: Window) -> jax.Array:
        def factor(panel: jax.Array) -> tuple[jax.Array, jax.Array]:
            transposed, tau = jnp.linalg.qr(panel, mode="raw")
            return transposed.T, tau

        return _factor_panel(a, a.buffer.array.dtype, factor)
