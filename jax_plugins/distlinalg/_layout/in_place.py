"""Takes a matrix from JAX's blocks to tiles, and back, inside its own buffer.

There are up to three passes, each over strips that are independent of each other: the grid is
reshaped, the rows are dealt, and the columns are dealt.

Rows and columns keep their order. Reading the blocks as the tiles of P A P^T would save the
messages, but P changes the order of elimination, and with it the rounding: the LU of a triangular
matrix, or the Cholesky factor of a banded one, can be exact in one order and useless in another.
"""

import dataclasses

import jax
import numpy as np
from jax import lax

from .._jax.buffers import in_strips
from .._jax.phases import phase
from .distribution import Axis, Index, IndexedAxis, Layout, ceil_div
from .grid import Grid
from .matrix import Matrix, redistribute


def _same_places(a: Axis, b: Axis) -> bool:
    i = np.arange(a.size)
    return np.array_equal([a.owner(i), a.local(i)], [b.owner(i), b.local(i)])


@dataclasses.dataclass(frozen=True, eq=False)
class InPlaceRedistribution:
    """The way between `blocks` and `tiles`."""

    blocks: Layout
    tiles: Layout
    gathered: Layout  # the blocks, on the reshaped grid

    @classmethod
    def between(
        cls, blocks: Layout, shape: tuple[int, int], block: int
    ) -> "InPlaceRedistribution | None":
        """For a grid of this shape. None if the reshaped grid's parts would be uneven."""
        (m, n), (p, q) = blocks.shape, shape
        if p % blocks.rows.parts and blocks.rows.parts % p:
            return None
        joined, split = max(1, blocks.rows.parts // p), max(1, p // blocks.rows.parts)
        i, j = np.arange(m), np.arange(n)
        row, r = np.divmod(i, blocks.rows.block)
        col, c = np.divmod(j, blocks.cols.block)
        ranks: np.ndarray = np.arange(p * q)
        if joined > 1:  # Each rank keeps a piece of its columns, and gets its neighbours' rows.
            width = ceil_div(blocks.cols.block, joined)
            row, r = row // joined, r * joined + row % joined
            col, c = col * joined + c // width, c % width
            ranks = ranks.reshape(p, joined, -1).transpose(0, 2, 1)
        if split > 1:  # The reverse.
            row, r = row * split + r % split, r // split
            col, c = col // split, col % split * blocks.cols.block + c
            ranks = ranks.reshape(p // split, q, split).transpose(0, 2, 1)
        ranks = ranks.reshape(p, q)

        tiles = Layout(Axis(m, block, p), Axis(n, block, q))
        height, width = tiles.local_shape
        if height % joined or width % split or r.max() >= height or c.max() >= width:
            return None
        if split > 1:  # The pieces are padded before they are joined.
            c = c // blocks.cols.block * (width // split) + c % blocks.cols.block
        gathered = Layout(
            IndexedAxis.like(tiles.rows, row, r), IndexedAxis.like(tiles.cols, col, c)
        )
        return cls(blocks, tiles.numbered(ranks), gathered.numbered(ranks))

    @phase("redistribute")
    def enter(self, a: Matrix) -> Matrix:
        x = a.to(self.blocks).local
        if self.blocks.rows.parts != self.tiles.rows.parts:
            x = self._reshape_grid(x, a.grid, self.blocks, self.gathered)
        else:
            x = _fitted(x, self.tiles.local_shape)
        for side in (0, 1):
            x = self._deal(x, a.grid, side, back=False)
        return Matrix(x, self.tiles, a.grid.of(self.tiles))

    @phase("redistribute")
    def leave(self, a: Matrix) -> Matrix:
        x = a.to(self.tiles).local
        for side in (1, 0):
            x = self._deal(x, a.grid, side, back=True)
        if self.blocks.rows.parts != self.tiles.rows.parts:
            x = self._reshape_grid(x, a.grid, self.gathered, self.blocks)
        return Matrix(_fitted(x, self.blocks.local_shape), self.blocks, a.grid)

    def _deal(self, x: jax.Array, grid: Grid, side: int, *, back: bool) -> jax.Array:
        ends = [(layout.rows, layout.cols)[side] for layout in (self.gathered, self.tiles)]
        if _same_places(*ends):
            return x
        parts = (self.gathered.cols, self.gathered.rows)[side].parts

        def move(strip: jax.Array, start: Index) -> jax.Array:
            other = Axis.contiguous(strip.shape[1 - side] * parts, parts)
            source, target = (
                Layout(*((other, axis) if side else (axis, other)), self.gathered.ranks)
                for axis in (ends[::-1] if back else ends)
            )
            return redistribute(target, Matrix(strip, source, grid), most_rounds=1).local

        return in_strips(x, 1 - side, move, sent=True)

    def _reshape_grid(self, x: jax.Array, grid: Grid, source: Layout, target: Layout) -> jax.Array:
        """Between whole rows on each of f ranks, and a piece of all their rows on each."""
        height, width = self.tiles.local_shape
        tall, flat = sorted((source, target), key=lambda layout: layout.rows.parts, reverse=True)
        f = tall.rows.parts // flat.rows.parts
        groups = tall.table.reshape(-1, f, tall.cols.parts).transpose(0, 2, 1).reshape(-1, f)
        # As (row, rank, column), the exchange is the same either way.
        full = (height // f, f, width) if flat is self.gathered else (height, f, width // f)
        rows, cols = self.blocks.local_shape
        if flat is self.gathered:
            given, edges = (rows, f, ceil_div(cols, f)), (rows, f * ceil_div(cols, f))
        else:
            given, edges = (ceil_div(rows, f), f, cols), (f * ceil_div(rows, f), cols)
        if source is self.blocks:
            x = _fitted(_fitted(x, edges).reshape(given), full)

        def exchange(strip: jax.Array, start: Index) -> jax.Array:
            pieces = strip.reshape(-1, *full[1:]).swapaxes(0, 1)
            return grid.exchange(pieces, groups).swapaxes(0, 1).reshape(strip.shape)

        x = in_strips(x.reshape(full[0], -1), 0, exchange, sent=True).reshape(full)
        return _fitted(x, given).reshape(edges) if target is self.blocks else x.reshape(height, -1)


@dataclasses.dataclass(frozen=True)
class Tiling:
    """The way of a routine's main operand into square tiles, and of its like results back."""

    block: int
    in_place: InPlaceRedistribution | None

    def layout(self, a: Matrix) -> Layout:
        if self.in_place:
            return self.in_place.tiles
        return a.grid.cyclic(a.shape, min(self.block, *a.shape))

    def enter(self, a: Matrix) -> Matrix:
        return self.in_place.enter(a) if self.in_place else a.to(self.layout(a))

    def leave(self, a: Matrix) -> Matrix:
        """In blocks if that takes no second buffer, and otherwise as it is."""
        if self.in_place and a.layout == self.in_place.tiles and not a.adjoint:
            return self.in_place.leave(a)
        return a

    def mean(self, *terms: Matrix) -> Matrix:
        """In tiles, in a new buffer."""
        layout = terms[0].grid.cyclic(terms[0].shape, self.block)
        return redistribute(layout, *terms, weight=1 / len(terms))


def _fitted(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Cut, or extended by zeros."""
    edges = [(0, new - old, 0) for new, old in zip(shape, x.shape, strict=True)]
    return x if x.shape == shape else lax.pad(x, x.dtype.type(0), edges)
