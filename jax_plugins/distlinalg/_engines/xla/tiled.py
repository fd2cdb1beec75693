"""A block-cyclic matrix under update, and the ways its tiles reach other ranks."""

import jax
import jax.numpy as jnp

from ..._layout import Index, Line, Matrix
from ..kernels import Buffer


class Tiled(Buffer):
    def __init__(self, a: Matrix):
        super().__init__(a.local)
        self._origin = a
        self.grid = a.grid
        self.rows, self.cols = a.lines()

    def matrix(self) -> Matrix:
        return self._origin.holding(self.array)

    def owns(self, k: Index) -> Index:
        """Whether diagonal tile k is mine."""
        return self.rows.owns(k) & self.cols.owns(k)

    def corner(self, k: Index) -> tuple[Index, Index]:
        return self.rows.offset(k), self.cols.offset(k)

    def diagonal_tile(self, k: Index) -> jax.Array:
        """Meaningful on its owner only."""
        return self.read(self.corner(k), (self.rows.block, self.cols.block))

    def row_panel(self, k: Index) -> Buffer:
        """Tile row k, in my columns."""
        row = self.read((self.rows.offset(k), 0), (self.rows.block, self.cols.local_size))
        return Buffer(self.grid.broadcast_down(row, self.rows.owns(k)))

    def column_panel(self, k: Index) -> Buffer:
        """Tile column k, in my rows."""
        column = self.read((0, self.cols.offset(k)), (self.rows.local_size, self.cols.block))
        return Buffer(self.grid.broadcast_across(column, self.cols.owns(k)))

    def whole_column(self, k: Index) -> jax.Array:
        """Tile column k at its full height, on every rank."""
        column = self.read((0, self.cols.offset(k)), (self.rows.local_size, self.cols.block))
        return self.grid.sum(self.rows.spread(column, self.cols.owns(k)))

    def set_column(self, k: Index, mine: jax.Array, start: Index) -> None:
        """Replaces my rows of tile column k, from global row `start` on."""
        corner = 0, self.cols.offset(k)
        replaced = self.cols.owns(k) & (self.rows.indices() >= start)[:, None]
        self.write(corner, jnp.where(replaced, mine, self.read(corner, mine.shape)))

    def whole_rows(self, index: jax.Array) -> jax.Array:
        """The rows with these global indices, in my columns."""
        rows = jnp.take(self.array, self.rows.local(index), axis=0, mode="clip")
        self.array, rows = jax.lax.optimization_barrier((self.array, rows))
        return self.grid.broadcast_down(rows, (self.rows.owner(index) == self.rows.me)[:, None])

    def set_row(self, k: Index, row: jax.Array) -> None:
        corner = self.rows.offset(k), 0
        self.write(corner, jnp.where(self.rows.owns(k), row, self.read(corner, row.shape)))

    def for_my_rows(self, row_panel: Buffer) -> Buffer:
        """The tiles of a row panel whose numbers are those of my tile rows."""
        if self.grid.size == 1:
            return row_panel
        tiles, mine = _redeal(row_panel.array, 1, self.cols, self.rows)
        return Buffer(self.grid.broadcast_across(tiles, mine))

    def for_my_columns(self, column_panel: Buffer) -> Buffer:
        """The tiles of a column panel whose numbers are those of my tile columns."""
        if self.grid.size == 1:
            return column_panel
        tiles, mine = _redeal(column_panel.array, 0, self.rows, self.cols)
        return Buffer(self.grid.broadcast_down(tiles, mine[:, None]))


def from_row(panel: jax.Array, start: Index) -> jax.Array:
    """A panel's rows from `start` on, moved to the top, above zeros that keep its shape static."""
    return jnp.take(panel, jnp.arange(len(panel)) + start, axis=0, mode="fill", fill_value=0)


def _redeal(panel: jax.Array, axis: int, held: Line, wanted: Line) -> tuple[jax.Array, jax.Array]:
    """My share of the `wanted` tiles of a panel, and which of the entries it is."""
    numbers = jnp.arange(wanted.local_tiles, dtype=jnp.int32) * wanted.parts + wanted.me
    before, after = panel.shape[:axis], panel.shape[axis + 1 :]
    tiles = panel.reshape(*before, held.local_tiles, held.block, *after)
    tiles = jnp.take(tiles, numbers // held.parts, axis=axis, mode="clip")
    mine = jnp.broadcast_to(held.owns(numbers), numbers.shape).repeat(held.block)
    return tiles.reshape(*before, wanted.local_size, *after), mine


def pad_diagonal(a: Matrix) -> Matrix:
    """Continues the diagonal with ones to the end of its last tile, so that all tiles are whole."""
    tiled, axis = Tiled(a), a.layout.rows
    if axis.size % axis.block:
        last, i = axis.tiles - 1, jnp.arange(axis.block)
        padding = tiled.owns(last) & (i[:, None] == i) & (i >= axis.size % axis.block)
        tiled.write(tiled.corner(last), jnp.where(padding, 1, tiled.diagonal_tile(last)))
    return tiled.matrix()
