"""A distributed matrix as one rank sees it, and its moves from layout to layout."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._jax.buffers import blank, full, materialized
from .._jax.fusion import item, loop, update_in_dim
from .._jax.phases import phase
from .distribution import Index, Layout, LocalAxis
from .grid import Grid
from .index_maps import as_constant, index_map

# A move goes in up to this many rounds, so that its messages take a fraction of a shard.
_MOST_ROUNDS = 16
_SMALLEST_ROUND = 1 << 14  # entries


@dataclasses.dataclass(frozen=True)
class Matrix:
    """This rank's part of a matrix. Padding is zero after every move."""

    stored: jax.Array
    layout: Layout
    grid: Grid
    adjoint: bool = False  # `stored` is the conjugate transpose of the part

    @classmethod
    def whole(cls, array: jax.Array, grid: Grid) -> "Matrix":
        """A matrix that every rank holds."""
        return cls(array, Layout.blocks(array.shape, (1, 1)), grid)

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.shape

    @property
    def local(self) -> jax.Array:
        return self.stored.conj().T if self.adjoint else self.stored

    @property
    def H(self) -> "Matrix":
        """The conjugate transpose. No data moves: the grid's rows and columns swap roles."""
        return Matrix(self.stored, self.layout.T, self.grid, not self.adjoint)

    def lines(self) -> tuple[LocalAxis, LocalAxis]:
        return self.layout.lines(self.grid.rank())

    def with_local(self, local: jax.Array) -> "Matrix":
        return Matrix(local, self.layout, self.grid)

    def to(self, layout: Layout) -> "Matrix":
        return redistribute(layout, self)

    def cyclic(self, block: int) -> "Matrix":
        return self.to(self.grid.cyclic(self.shape, block))

    def replicated(self) -> "Matrix":
        return self.to(Layout.blocks(self.shape, (1, 1)))

    def offsets(self) -> jax.Array:
        """Global column minus global row, for each local entry."""
        rows, cols = self.lines()
        return cols.indices() - rows.indices()[:, None]

    def inside(self) -> jax.Array:
        """Which local entries are not padding."""
        rows, cols = self.lines()
        return (rows.indices() < rows.size)[:, None] & (cols.indices() < cols.size)

    def resized(self, shape: tuple[int, ...]) -> "Matrix":
        """Cut or extended by zeros at the far edges. With the same tiles, nothing changes rank."""
        rows, cols = (
            dataclasses.replace(axis, size=size)
            for axis, size in zip((self.layout.rows, self.layout.cols), shape, strict=True)
        )
        layout, old = dataclasses.replace(self.layout, rows=rows, cols=cols), self.local
        edges = [(0, x - y, 0) for x, y in zip(layout.local_shape, old.shape, strict=True)]
        new = Matrix(lax.pad(old, old.dtype.type(0), edges), layout, self.grid)
        return new.with_local(jnp.where(new.inside(), new.stored, 0))

    def identity(self, start: int = 0) -> "Matrix":
        """Ones on the diagonal from row `start` on, in the layout of this matrix."""
        ones = (self.offsets() == 0) & self.inside() & (self.lines()[1].indices() >= start)
        return self.with_local(jnp.where(ones, full((), 1, self.stored.dtype, self.stored), 0))

    def entries(self, i: jax.Array, j: jax.Array) -> jax.Array:
        """Those in these global rows and columns, which are unsigned, on every rank."""
        rows, cols = self.lines()
        mine = (rows.owner(i) == jnp.uint32(rows.me)) & (cols.owner(j) == jnp.uint32(cols.me))
        found = self.local.at[rows.local(i), cols.local(j)].get(mode="promise_in_bounds")
        return found if self.layout.replicated else self.grid.broadcast(found, mine)

    def diagonal(self) -> jax.Array:
        """The whole diagonal, on every rank."""
        i = jnp.arange(min(self.shape), dtype=jnp.uint32)
        return self.entries(i, i)


def _take(x: jax.Array, rows: Index, cols: Index, axis: int = 0) -> jax.Array:
    return jnp.take(jnp.take(x, rows, axis, mode="clip"), cols, 1 - axis, mode="clip")


def _pick(a: Matrix, rows: Index, cols: Index) -> jax.Array:
    """a.local[rows, cols], without forming a.local."""
    return _take(a.stored, rows, cols, 1).conj().T if a.adjoint else _take(a.stored, rows, cols)


def _stacked(messages: jax.Array, p: int, q: int) -> jax.Array:
    """From a p x q matrix of messages to a stack of them, row by row."""
    stack = messages.reshape(p, len(messages) // p, q, -1).transpose(0, 2, 1, 3)
    return stack.reshape(p * q, *stack.shape[2:])


def _tiled(stack: jax.Array, p: int, q: int) -> jax.Array:
    """The inverse of _stacked."""
    _, height, width = stack.shape
    return stack.reshape(p, q, height, width).transpose(0, 2, 1, 3).reshape(p * height, -1)


def _from_whole(a: Matrix, layout: Layout, corner: tuple[int, int]) -> jax.Array:
    if layout.replicated:
        whole = a.local[: a.shape[0], : a.shape[1]]
        sizes = zip(corner, a.shape, layout.shape, strict=True)
        window = lax.pad(
            whole, whole.dtype.type(0), [(-c, new - old + c, 0) for c, old, new in sizes]
        )
        return jnp.pad(
            window, [(0, x - y) for x, y in zip(layout.local_shape, layout.shape, strict=True)]
        )
    (i, in_rows), (j, in_cols) = (
        (index + c, (index < line.size) & (index + c >= 0) & (index + c < size))
        for line, c, size in zip(layout.lines(a.grid.rank()), corner, a.shape, strict=True)
        for index in [line.indices()]
    )
    return jnp.where(in_rows[:, None] & in_cols, _pick(a, i, j), 0)


def _gathered(a: Matrix) -> Matrix:
    rows, cols = (
        (axis.owner(i) * axis.local_size + axis.local(i)).astype(np.int32)
        for axis in (a.layout.rows, a.layout.cols)
        for i in [np.arange(axis.size)]
    )
    parts = a.grid.gather(a.local)[a.layout.table.ravel()]
    return Matrix.whole(_take(_tiled(parts, *a.layout.table.shape), rows, cols), a.grid)


def _look_up(x: jax.Array, axis: int, unit: int, table: np.ndarray, *key: Index) -> jax.Array:
    """The groups of `unit` rows or columns of x that table[key] lists, with zeros for -1."""
    count = x.shape[axis] // unit
    if table.shape[-1] == count and (table == np.arange(count)).all():
        return x
    index = functools.reduce(item, key, as_constant(table))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    groups = jnp.take(x.reshape(*before, count, unit, *after), index, axis, mode="clip")
    if (table < 0).any():
        groups = jnp.where(jnp.expand_dims(index >= 0, range(1, 3 - axis)), groups, 0)
    return groups.reshape(*before, -1, *after)


def _exchange(
    a: Matrix, layout: Layout, rounds: int, corner: tuple[int, int]
) -> tuple[int, Callable[[Index], jax.Array]]:
    """The length of a run of rows, and the function that fetches one round's runs from `a`."""
    rows = index_map(a.layout.rows, layout.rows, rounds, corner[0])
    cols = index_map(a.layout.cols, layout.cols, 1, corner[1])
    from_row, from_col = (line.me for line in a.lines())
    to_row, to_col = (line.me for line in layout.lines(a.grid.rank()))
    sources, targets = (
        ranks[i[:, None, :, None], j[:, None, :]].reshape(len(i) * len(j), -1)
        for ranks, i, j in (
            (a.layout.table, rows.sources, cols.sources),
            (layout.table, rows.targets, cols.targets),
        )
    )
    send_rows, send_cols = (way.send.reshape(*way.send.shape[:2], -1) for way in (rows, cols))

    def fetch(turn: Index) -> jax.Array:
        # Rows first: the columns are the same in every round, and XLA would hoist that whole copy.
        x = _look_up(a.stored, int(a.adjoint), rows.unit, send_rows, turn, from_row)
        x = _look_up(x, 1 - a.adjoint, cols.unit, send_cols, 0, from_col)
        x = _stacked(x.conj().T if a.adjoint else x, rows.targets.shape[1], cols.targets.shape[1])
        x = a.grid.deliver(x, sources, targets)
        x = _tiled(x, rows.sources.shape[1], cols.sources.shape[1])
        x = _look_up(x, 0, rows.unit, rows.take, turn, to_row)
        return _look_up(x, 1, cols.unit, cols.take, 0, to_col)

    return rows.run * rows.unit, fetch


@phase("redistribute")
def redistribute(
    layout: Layout,
    *terms: Matrix,
    weight: float = 1,
    corner: tuple[int, int] = (0, 0),
    most_rounds: int = _MOST_ROUNDS,
) -> Matrix:
    """The weighted sum of `terms`, which are all replicated or all distributed, in `layout`.

    The result is the window of the layout's shape at `corner`, with zeros where it leaves them.
    """
    grid = terms[0].grid

    def total(parts: list[jax.Array]) -> jax.Array:
        return functools.reduce(jnp.add, parts if weight == 1 else [weight * x for x in parts])

    if corner == (0, 0) and all(a.layout == layout for a in terms):
        return Matrix(total([a.local for a in terms]), layout, grid)
    if layout.replicated or terms[0].layout.replicated:
        wholes = [a if a.layout.replicated else _gathered(a) for a in terms]
        return Matrix(total([_from_whole(a, layout, corner) for a in wholes]), layout, grid)

    height, width = layout.local_shape
    most = min(most_rounds, height * width // _SMALLEST_ROUND, height // 16)
    rounds = 1 << int(math.log2(max(most, 1)))
    runs, fetchers = zip(*(_exchange(a, layout, rounds, corner) for a in terms), strict=True)
    if rounds == 1:
        return Matrix(total([fetch(0) for fetch in fetchers]), layout, grid)

    def store(turn: Index, combs: jax.Array) -> jax.Array:
        comb = total([fetch(turn) for fetch in fetchers]).reshape(-1, 1, runs[0], width)
        return update_in_dim(combs, comb, turn, axis=1)

    teeth = -(-height // (rounds * runs[0]))
    combs = blank((teeth, rounds, runs[0], width), terms[0].stored)
    combs = loop(range(rounds), store, combs)
    return Matrix(materialized(combs.reshape(-1, width))[:height], layout, grid)
