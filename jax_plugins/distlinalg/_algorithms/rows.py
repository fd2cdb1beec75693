"""A matrix whose rows are dealt out one at a time, for windows that may begin anywhere.

Every rank has an even share of any run of rows, and its columns are whole. So a product from the
right needs no message, and one from the left needs the rows that it mixes.
"""

import jax
import jax.numpy as jnp
import numpy as np

from .._jax.buffers import full
from .._jax.fusion import take
from .._kernels import Buffer
from .._layout import LARGEST_INDEX, Axis, Index, Layout, LocalAxis, Matrix, TileRange, ceil_div


def span(lo: Index, hi: Index) -> TileRange:
    """Entries lo, ..., hi - 1 of a dimension that is whole."""
    return TileRange(LocalAxis(LARGEST_INDEX, 1, 1, 0), lo, hi)


def within(size: int, lo: Index, hi: Index) -> jax.Array:
    """The same as a mask."""
    index = jnp.arange(size, dtype=jnp.int32)
    return (index >= lo) & (index < hi)


class Rows(Buffer):
    """Both dimensions are padded with zeros to a multiple of the ranks, as a window's size is."""

    def __init__(self, a: Matrix):
        (m, n), self.ranks = a.shape, a.grid.size
        columns = Axis(n, ceil_div(n, self.ranks) * self.ranks, 1)
        self._origin = a.to(Layout(Axis(m, 1, self.ranks), columns))
        super().__init__(self._origin.local)
        self.grid, self.shape, self.dtype = a.grid, a.shape, a.stored.dtype
        self.height, self.width = ceil_div(m, self.ranks) * self.ranks, columns.block
        self.line = LocalAxis(self.height, 1, self.ranks, self._origin.lines()[0].me)

    def matrix(self) -> Matrix:
        return self._origin.with_local(self.array)

    def like(self, local: jax.Array) -> "Rows":
        return Rows(self._origin.with_local(local.astype(self.dtype)))

    def ones_at(self, columns: jax.Array) -> "Rows":
        """Another matrix, with a one in each of my rows, in these columns."""
        ones = columns[:, None] == jnp.arange(self.width, dtype=jnp.int32)
        return self.like(jnp.where(ones, full((), 1, self.dtype, self.array), 0))

    def rows(self, lo: Index, hi: Index) -> TileRange:
        return TileRange(self.line, lo, hi)

    def columns(self, start: Index, count: int) -> jax.Array:
        """In my rows."""
        return self.read((0, start), (self.line.local_size, count))

    def first(self, start: Index) -> Index:
        """The local number of my first row from this one on."""
        return self.line.count_before(start)

    def whole_rows(self, mine: jax.Array) -> jax.Array:
        """From my rows of an array that has as many as this matrix, all of them."""
        return jnp.swapaxes(self.grid.gather(mine), 0, 1).reshape(-1, *mine.shape[1:])

    def subdiagonal(self) -> jax.Array:
        """Entry (i, i - 1) for each row i, on every rank. The first is zero."""
        i = self.line.indices()
        found = jnp.take_along_axis(self.array, jnp.maximum(i - 1, 0)[:, None], 1, mode="clip")
        return self.whole_rows(jnp.where(i > 0, found[:, 0], 0))

    # The rest are for a run of rows from `start` on, whose length the ranks divide.

    def stacked(self, mine: jax.Array) -> jax.Array:
        """From my rows of the run, all of them: rank by rank, and not in their order."""
        return self.grid.gather(mine).reshape(-1, mine.shape[1])

    def places(self, start: Index, size: int) -> jax.Array:
        """Where each row of the run is in such a stack."""
        turn, offset = np.divmod(np.arange(size, dtype=np.int32), self.ranks)
        return (start + offset) % self.ranks * (size // self.ranks) + turn

    def in_order(self, stack: jax.Array, start: Index) -> jax.Array:
        return take(stack, self.places(start, len(stack))) if self.ranks > 1 else stack

    def share(self, run: jax.Array, start: Index) -> jax.Array:
        """My rows of a run that is in order."""
        turns = np.arange(0, len(run), self.ranks, dtype=np.int32)
        return take(run, (self.line.me - start) % self.ranks + turns) if self.ranks > 1 else run

    def strip(self, start: Index, size: int) -> jax.Array:
        """The stack of this matrix's own rows."""
        return self.stacked(self.read((self.first(start), 0), (size // self.ranks, self.width)))
