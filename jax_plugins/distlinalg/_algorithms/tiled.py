"""A block-cyclic matrix under update, and the ways its tiles reach other ranks."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._jax.buffers import in_strips, read_first
from .._jax.fusion import take
from .._kernels import Buffer, Extent, Kernels, Window
from .._kernels.failures import nan_where
from .._layout import Index, Layout, LocalAxis, Matrix, TileRange, redistribute


class Tiled(Buffer):
    def __init__(self, a: Matrix, kernels: Kernels):
        super().__init__(a.local)
        self._origin, self.kernels, self.dtype = a, kernels, a.stored.dtype
        self.grid = a.grid.of(a.layout)
        self.rows, self.cols = a.lines()

    def matrix(self) -> Matrix:
        return self._origin.with_local(self.array)

    @property
    def tiles(self) -> Window:
        return self[self.rows.all(), self.cols.all()]

    def owns(self, k: Index) -> Index:
        """Whether diagonal tile k is mine."""
        return self.rows.owns(k) & self.cols.owns(k)

    # XLA's broadcast needs a root that is known at compile time. So a panel is a sum, to which the
    # ranks that lack its tiles add zeros.

    def _shared(
        self, source: Window, target: Window, total: Callable[[jax.Array], jax.Array]
    ) -> Buffer:
        self.kernels.copy(source, target)
        source.buffer.array, copy = read_first(source.buffer.array, target.buffer.array)
        return Buffer(total(copy), target.buffer.origin)

    def diagonal_panel(self, k: Index, total: Callable[[jax.Array], jax.Array]) -> Buffer:
        """Diagonal tile k, on the ranks that `total` sums over."""
        tile = Buffer.zeros((self.rows.block, self.cols.block), self.dtype)
        return self._shared(self[self.rows.at(k), self.cols.at(k)], tile.whole, total)

    def row_panel(self, k: Index, first: int = 0) -> Buffer:
        """Tile row k, in my columns from tile `first` on, which begins a round of both sides."""
        cols = self.cols.onward(first)
        row = _across(self.rows.block, cols, self.dtype)
        return self._shared(self[self.rows.at(k), cols], row, self.grid.sum_down)

    def column_panel(self, k: Index) -> Buffer:
        """Tile column k, in my rows."""
        column = _down(self.cols.block, self.rows.all(), self.dtype)
        return self._shared(self[self.rows.all(), self.cols.at(k)], column, self.grid.sum_across)

    def adjoint_panel(self, k: Index, first: int = 0) -> Buffer:
        """The adjoint of my tiles of column k from the diagonal down, with room from `first` on."""
        rows = self.rows.onward(k)
        mine = _across(self.cols.block, self.rows.onward(first), self.dtype).buffer
        return self._shared(self[rows, self.cols.at(k)].H, mine[:, rows], lambda x: x)

    def for_my_rows(self, row_panel: Buffer, first: int = 0) -> Buffer:
        """The tiles of a row panel whose numbers are those of my tile rows."""
        if self.grid.size == 1:
            return row_panel
        mirror = _across(self.rows.block, self.rows.onward(first), self.dtype)
        return self._shared(row_panel[:, self.cols.onward(first)], mirror, self.grid.sum_across)

    def for_my_columns(self, column_panel: Buffer) -> Buffer:
        """The tiles of a column panel whose numbers are those of my tile columns."""
        if self.grid.size == 1:
            return column_panel
        mirror = _down(self.cols.block, self.cols.all(), self.dtype)
        return self._shared(column_panel[self.rows.all(), :], mirror, self.grid.sum_down)

    def whole_column(self, k: Index) -> Buffer:
        """The adjoint of tile column k from the diagonal down, at full height, on every rank."""
        rows, mine = self.rows.onward(k), self.adjoint_panel(k)
        if self.rows.parts == 1:
            return Buffer(self.grid.sum(mine.array))
        whole = _across(self.cols.block, self.rows.undivided().all(), self.dtype)
        return self._shared(mine[:, rows], whole, self.grid.sum)

    def whole_row(self, k: Index) -> Buffer:
        """Tile row k from the diagonal on, at full width, on every rank."""
        row = _across(self.rows.block, self.cols.undivided().all(), self.dtype)
        return self._shared(self[self.rows.at(k), self.cols.onward(k)], row, self.grid.sum)

    def my_part(self, whole: Buffer, line: LocalAxis) -> Buffer:
        """Of rows that span a whole dimension of the matrix, the entries in my tiles of it."""
        if line.parts == 1:
            return Buffer(whole.array)
        mine = _across(len(whole.array), line.all(), self.dtype)
        return self._shared(whole[:, line.undivided().all()], mine, lambda x: x)

    def whole_rows(self, *indices: jax.Array) -> list[jax.Array]:
        """The rows with each of these lists of global indices, in my columns."""
        rows = self.rows
        indices = tuple(i.astype(jnp.uint32) for i in indices)
        found = [take(self.array, rows.local(i)) for i in indices]
        self.array, found = read_first(self.array, found)
        if rows.parts == 1:
            return found
        mine = ((rows.owner(i) == jnp.uint32(rows.me))[:, None] for i in indices)
        return self.grid.sum_down([jnp.where(m, x, 0) for m, x in zip(mine, found, strict=True)])


class Flipped(Tiled):
    """The same for a matrix that is stored as its adjoint, and stays so."""

    def __init__(self, a: Matrix, kernels: Kernels):
        super().__init__(a.with_local(a.stored), kernels)

    def matrix(self) -> Matrix:
        return dataclasses.replace(super().matrix(), adjoint=True)

    def __getitem__(self, extents: tuple[Extent, Extent]) -> Window:
        return super().__getitem__(extents[::-1]).H


def as_stored(a: Matrix, kernels: Kernels) -> Tiled:
    return (Flipped if a.adjoint else Tiled)(a, kernels)


def _across(height: int, cols: TileRange, dtype: Any) -> Window:
    """These tiles of a new row panel, which begins at the first of them."""
    start = cols.line.offset(cols.lo)
    return Buffer.zeros((height, cols.line.local_size - start), dtype, (0, start))[:, cols]


def _down(width: int, rows: TileRange, dtype: Any) -> Window:
    return Buffer.zeros((rows.line.local_size, width), dtype)[rows, :]


def pad_diagonal(a: Matrix) -> Matrix:
    """Continues the diagonal with ones to the end of its last tile, so that all tiles are whole."""
    axis, stored = a.layout.rows, a.H if a.adjoint else a
    if axis.size % axis.block == 0:
        return a
    (rows, cols), buffer = stored.lines(), Buffer(a.stored)
    last, i = axis.tiles - 1, jnp.arange(axis.block)
    corner, mine = (rows.offset(last), cols.offset(last)), rows.owns(last) & cols.owns(last)
    padding = mine & (i[:, None] == i) & (i >= axis.size % axis.block)
    buffer.write(corner, jnp.where(padding, 1, buffer.read(corner, padding.shape)))
    return dataclasses.replace(a, stored=buffer.array)


def hermitian(a: Matrix, read: str, layout: Layout) -> Matrix:
    """The Hermitian matrix of a's "upper" or "lower" triangle, or the mean of "both"."""
    if read != "both":
        depth = a.offsets() if read == "upper" else -a.offsets()
        a = a.with_local(jnp.where(depth > 0, a.local, jnp.where(depth == 0, a.local / 2, 0)))
    return redistribute(layout, a, a.H, weight=0.5 if read == "both" else 1)


def finished(factor: Matrix, triangle: str, failed: jax.Array, *, in_place: bool) -> Matrix:
    """With zeros outside its "upper" or "lower" triangle, or all NaN."""
    i, j = (line.indices() for line in factor.lines())

    def mask(strip: jax.Array, start: Index) -> jax.Array:
        rows = jax.lax.dynamic_slice_in_dim(i, start, len(strip))[:, None]
        return nan_where(
            failed, jnp.where(j >= rows if triangle == "upper" else j <= rows, strip, 0)
        )

    if factor.grid.size == 1 and not in_place:  # One pass, with any transposition.
        return factor.with_local(mask(factor.local, 0))
    if factor.adjoint:
        other = "lower" if triangle == "upper" else "upper"
        return finished(factor.H, other, failed, in_place=True).H
    return factor.with_local(in_strips(factor.local, 0, mask))
