"""A matrix whose rows are dealt out one at a time, for windows that may begin anywhere.

Every rank has an even share of any run of rows, and its columns are whole. So a product from the
right needs no message, and one from the left needs the rows that it mixes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._jax.buffers import full
from .._jax.fusion import take
from .._kernels import Buffer, Kernels, Window
from .._layout import LARGEST_INDEX, Axis, Index, Layout, LocalAxis, Matrix, TileRange, ceil_div


def span(lo: Index, hi: Index) -> TileRange:
    """Entries lo, ..., hi - 1 of a dimension that is whole."""
    return TileRange(LocalAxis(LARGEST_INDEX, 1, 1, 0), lo, hi)


def times(kernels: Kernels, a: Window, x: jax.Array) -> jax.Array:
    """The product of a whole buffer, or its adjoint, and a vector. XLA's is slow on CPUs."""
    y = Buffer.zeros((a.buffer.contents.shape[a.adjoint], 1), x.dtype)
    kernels.gemm(1, a, Buffer(x[:, None]).whole, y.whole, beta=0)
    return y.array[:, 0]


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

    def ones_at(self, rows: jax.Array) -> "Rows":
        """Another matrix, with a one in each column, in these rows."""
        ones = self.line.indices()[:, None] == rows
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

    def band(self, *offsets: int) -> jax.Array:
        """Entries (i, i + offset) for each row i, or zeros, on every rank."""
        columns = self.line.indices()[:, None] + np.array(offsets, np.int32)
        found = jnp.take_along_axis(self.array, columns.astype(jnp.uint32), 1, mode="clip")
        return self.whole_rows(jnp.where((columns >= 0) & (columns < self.width), found, 0))

    # The rest are for a run of rows from `start` on, whose length the ranks divide.

    def stacked(self, mine: jax.Array) -> jax.Array:
        """From my rows of the run, all of them: rank by rank, and not in their order."""
        return self.grid.gather(mine).reshape(-1, mine.shape[1])

    def stacking(self, start: Index, size: int) -> jax.Array:
        """Which row of the run each of such a stack is."""
        rank, turn = np.divmod(np.arange(size, dtype=np.int32), size // self.ranks)
        return self._skipped(start, rank) + turn * self.ranks

    def _skipped(self, start: Index, rank: Index) -> jax.Array:
        """How many rows of the run come before this rank's first."""
        ahead = rank - lax.rem(jnp.int32(start), jnp.int32(self.ranks))
        return jnp.where(ahead < 0, ahead + self.ranks, ahead)

    def in_order(self, stack: jax.Array, start: Index) -> jax.Array:
        turn, offset = np.divmod(np.arange(len(stack), dtype=np.int32), self.ranks)
        owners = self._skipped(self.ranks - start % self.ranks, offset)
        return take(stack, owners * (len(stack) // self.ranks) + turn) if self.ranks > 1 else stack

    def share(self, run: jax.Array, start: Index) -> jax.Array:
        """My rows of a run that is in order."""
        turns = np.arange(0, len(run), self.ranks, dtype=np.int32)
        return take(run, self._skipped(start, self.line.me) + turns) if self.ranks > 1 else run

    def strip(self, start: Index, size: int) -> jax.Array:
        """The stack of this matrix's own rows."""
        return self.stacked(self.read((self.first(start), 0), (size // self.ranks, self.width)))
