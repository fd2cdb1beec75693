"""Matrix products that never gather an operand, as XLA's partitioner would on a 1-D mesh.

SUMMA (van de Geijn and Watts) takes 2 m n k flops and two collectives to a panel, in which a rank
of a p x q grid receives k (m / p + n / q) entries. A factor that lies across the result's grid, as
an adjoint does, takes one more. The others are for one matrix that is much the smallest of the
three, and so may travel whole.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._jax.buffers import full
from .._jax.fusion import item, take
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, NativeKernels, Window, dot, sweep
from .._layout import Axis, Index, Layout, LocalAxis, Matrix, TileRange, ceil_div
from .tiled import Tiled

# One device sums the Gram matrix of a matrix with fewer tiles than this over so many strips.
_FEW_TILES, _STRIPS, _LEAST_DEPTH = 4, 6, 128


def _entries(x: jax.Array, axis: int, line: LocalAxis, index: jax.Array) -> jax.Array:
    """Those along this axis with these global indices, and zeros for any that are not mine."""
    index = index.astype(jnp.uint32)
    mine = (index < line.size) & (line.owner(index) == jnp.uint32(line.me))
    return jnp.where(jnp.expand_dims(mine, 1 - axis), take(x, line.local(index), axis), 0)


def _parts(layout: Layout, ranks: int) -> np.ndarray:
    """The part of the rows that each rank has."""
    places = np.zeros(ranks, int) if layout.replicated else np.argsort(layout.table, axis=None)
    return places // layout.cols.parts


def _for_rows_of(target: Layout, x: jax.Array, axis: int, a: Matrix) -> jax.Array:
    """From a panel with my rows of `a` along this axis, the one with my rows of `target`."""
    grid, source = a.grid, a.layout.rows
    held, wanted = _parts(a.layout, grid.size), _parts(target, grid.size)
    if source == target.rows and (held == wanted).all():
        return x
    line, index = a.lines()[0], target.lines(grid.rank())[0].indices()
    if source.parts == 1:
        return _entries(x, axis, line, index)
    # Ranks that want the same rows usually have them all between them. If not, all ranks take part.
    rows = np.arange(source.size)
    offered = np.zeros((target.rows.parts, source.parts), bool)
    offered[wanted, held] = True
    enough = not target.replicated and offered[target.rows.owner(rows), source.owner(rows)].all()
    # Of the ranks that have the same to give, the first speaks.
    first = np.unique(held + source.parts * wanted * enough, return_index=True)[1]
    x = jnp.where(item(np.isin(np.arange(grid.size), first), grid.rank()), x, 0)
    if enough:
        return grid.of(target).sum_across(_entries(x, axis, line, index))
    undivided = line.undivided()
    return _entries(grid.sum(_entries(x, axis, line, undivided.indices())), axis, undivided, index)


def _panel(a: Matrix, member: Index, index: jax.Array, target: Layout) -> Window:
    """These columns of `a`, or of a member of its stack, in my rows of `target`."""
    axis = int(a.adjoint)  # that of its rows, as it is stored
    stored = item(a.stored, member) if a.stored.ndim == 3 else a.stored
    x = a.grid.of(a.layout).sum_across(_entries(stored, 1 - axis, a.lines()[1], index))
    panel = Buffer(_for_rows_of(target, x, axis, a)).whole
    return panel.H if a.adjoint else panel


@phase("multiply")
def summa(left: Matrix, right: Matrix, layout: Layout, width: int, kernels: Kernels) -> Matrix:
    """C = the sum over k of A(:, k) B(k, :). The factors stay where they are, in any layouts.

    They may be stacks, with one more leading dimension. Only panels of this `width` are copied.
    """
    batch, grid, (m, n) = left.stored.shape[:-2], left.grid, layout.local_shape
    sides = left.layout.rows, left.layout.cols, right.layout.cols
    if grid.size == 1 and sides == (layout.rows, right.layout.rows, layout.cols):
        return Matrix(_times(left, right, kernels), layout, grid)
    count, width = (*batch, 1)[0], min(width, left.shape[1])
    steps, members = ceil_div(left.shape[1], width), LocalAxis(count * m, m, 1, 0)
    c = Buffer(full((count * m, n), 0, left.stored.dtype, left.stored, right.stored))

    def step(turn: Index) -> None:
        member, k = divmod(turn, steps) if batch else (0, turn)
        index = k * width + jnp.arange(width, dtype=jnp.int32)
        column, row = _panel(left, member, index, layout), _panel(right.H, member, index, layout.T)
        kernels.gemm(1, column, row.H, c[members.at(member), :] if batch else c.whole)

    sweep(count * steps, step, c)
    return Matrix(c.array.reshape(*batch, m, n), layout, grid)


@phase("multiply")
def gram(x: Matrix, kernels: Kernels) -> Matrix:
    """X X^H on the upper triangle, and zeros in the tiles below, for a square X in tiles."""
    c = Tiled(x.with_local(full(x.layout.local_shape, 0, x.stored.dtype, x.stored)), kernels)

    def step(k: Index) -> None:
        rows, cols, column = c.rows.all(), c.cols.all(), Tiled(x, kernels).column_panel(k)
        kernels.herk(1, column[rows, :], c.for_my_columns(column)[cols, :].H, c[rows, cols])

    few = x.grid.size == 1 and c.cols.tiles < _FEW_TILES
    double = jnp.finfo(c.dtype).bits == 64
    if not (few and isinstance(kernels, NativeKernels) and (double or not kernels.fused)):
        sweep(c.cols.tiles, step, c)
        return c.matrix()
    # cuBLAS adds a product's terms one after another, so a sum of shallow products rounds less.
    n = x.shape[1]
    depth, columns = max(_LEAST_DEPTH, ceil_div(n, _STRIPS)), LocalAxis(n, 1, 1, 0)
    for start in range(0, n, depth):
        strip = Tiled(x, kernels)[c.rows.all(), TileRange(columns, start, min(start + depth, n))]
        kernels.herk(1, strip, strip.H, c[c.rows.all(), c.cols.all()])
    return c.matrix()


def whole(a: jax.Array, b: jax.Array, adjoints: tuple[bool, bool], kernels: Kernels) -> jax.Array:
    """op(a) op(b) on one device, for one batch shape."""
    if a.ndim > 2:
        each = functools.partial(whole, adjoints=adjoints, kernels=kernels)
        return each(a[0], b[0])[None] if len(a) == 1 else lax.map(lambda xs: each(*xs), (a, b))
    windows = Buffer(a).whole, Buffer(b).whole
    left, right = (x.H if flip else x for x, flip in zip(windows, adjoints, strict=True))
    c = Buffer.zeros((a.shape[adjoints[0]], b.shape[1 - adjoints[1]]), a.dtype)
    kernels.gemm(1, left, right, c.whole, beta=0)
    return c.array


def _times(a: Matrix, b: Matrix, kernels: Kernels | None) -> jax.Array:
    """The product of two local parts, by XLA unless there are `kernels`."""
    if kernels is None:
        return dot(a.local, b.local)
    return whole(a.stored, b.stored, (a.adjoint, b.adjoint), kernels)


def _rows_of(a: Matrix, axis: LocalAxis) -> Matrix:
    """My rows, on a contiguous axis, of a replicated matrix."""
    padded = jnp.pad(a.local, ((0, axis.block * axis.parts - axis.size), (0, 0)))
    return a.with_local(lax.dynamic_slice_in_dim(padded, axis.me * axis.block, axis.block))


def by_small(a: Matrix, b: Matrix, kernels: Kernels | None = None) -> Matrix:
    """The product of a matrix in blocks of whole rows and one that every rank can hold."""
    layout = Layout(a.layout.rows, Axis.contiguous(b.shape[1], 1))
    return Matrix(_times(a, b.replicated(), kernels), layout, a.grid)


def outer(left: Matrix, right: Matrix, layout: Layout) -> Matrix:
    """The product of two replicated matrices. Each rank forms its own block."""
    rows, cols = layout.lines(left.grid.rank())
    local = dot(_rows_of(left, rows).local, _rows_of(right.H, cols).H.local)
    return Matrix(local, layout, left.grid)


def apply(a: Matrix, x: Matrix) -> Matrix:
    """The replicated product of a matrix in blocks, which stays in place, and a replicated one."""
    rows, cols = a.lines()
    part = dot(a.local, _rows_of(x, cols).local)
    stack = jnp.zeros((rows.parts, *part.shape), part.dtype).at[rows.me].set(part)
    return Matrix.whole(a.grid.sum(stack).reshape(-1, x.shape[1])[: rows.size], a.grid)


def inner(a: Matrix, b: Matrix, kernels: Kernels | None = None) -> Matrix:
    """The replicated product of a matrix in blocks of whole columns and one of whole rows."""
    return Matrix.whole(a.grid.sum(_times(a, b, kernels)), a.grid)
