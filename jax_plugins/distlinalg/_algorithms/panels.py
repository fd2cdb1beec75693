"""The right-looking loop that LU and QR share, in which each panel stays in its grid column.

A panel is held as the adjoint of a rank's rows of it, which LAPACK sees as their conjugate.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._jax.buffers import after, read_first
from .._kernels import Buffer, Window, sweep
from .._layout import Grid, Index, LocalAxis, TileRange, ceil_div
from .tiled import Tiled

_STAGES = 4
_SHORTEST_STAGE = 8  # tiles
_STAGED_ORDER = 4096


def stages(tiles: int, grid: Grid) -> list[range]:
    """Shapes are static, so panels get shorter only from one compiled loop to the next."""
    turn = math.lcm(grid.rows, grid.cols)
    length = turn * ceil_div(tiles, _STAGES * turn)
    if grid.size == 1 or length < _SHORTEST_STAGE:
        return [range(tiles)]
    return [range(k, min(k + length, tiles)) for k in range(0, tiles, length)]


def stages_of(a: Tiled, steps: int) -> list[range]:
    """The same for a long loop body, whose copies a small matrix would spend its time compiling."""
    return stages(steps, a.grid) if steps * a.rows.block >= _STAGED_ORDER else [range(steps)]


def shortened(panel: Buffer, line: LocalAxis, first: int) -> Buffer:
    """Its part from tile `first` on."""
    start = line.offset(first)
    return Buffer(panel.array[:, start - line.local_size :], (0, start))


def right_looking[T](
    a: Tiled,
    factor: Callable[[Index, Buffer], T],
    finish_row: Callable[[int, Index, Buffer, T], Buffer],
    scalars: Buffer,
) -> None:
    """For each k, A(k+1:, k+1:) -= X(k+1:) Y(k+1:), where X is a tile column and Y a tile row.

    `factor` turns panel k into X, and leaves the zeros that the other grid columns have for it. X
    and the small results go along the grid's rows to `finish_row`, which gives Y. It is also told
    the first tile that a panel needs room for, and may update `scalars`.
    """
    rows, cols, grid = a.rows, a.cols, a.grid

    def update(i: TileRange, j: TileRange, xh: Buffer, y: Buffer) -> None:
        a.kernels.gemm(-1, xh[:, i].H, y[:, j], a[i, j])

    def step(first: int, k: Index) -> None:
        # With look-ahead, column k alone is brought up to date, and sets out while the rest is.
        if last:
            update(rows.onward(k), cols.at(k).when(k > 0), *last)
        xh = a.adjoint_panel(k, first)
        small = factor(k, xh)
        small = jax.tree.map(lambda x: grid.broadcast_across(x, cols.owns(k)), small)
        a.array, (xh.array, small) = read_first(a.array, (xh.array, small))
        xh.array = grid.sum_across(xh.array)
        if last:
            update(rows.onward(k), cols.after(k).when(k > 0), *last)
            a.array, xh.array = after((a.array, xh.array))
        y = finish_row(first, k, xh, small)
        if last:
            last[0].array, last[1].array = xh.array, shortened(y, cols, first).array
        else:
            update(rows.after(k), cols.after(k), xh, y)

    lines = (rows, cols) if a.kernels.overlaps and grid.cols > 1 else ()
    last = [Buffer(jnp.zeros((rows.block, line.local_size), a.dtype)) for line in lines]
    for stage in stages_of(a, min(rows.tiles, cols.tiles)):
        last[:] = (shortened(x, line, stage.start) for x, line in zip(last, lines, strict=True))
        sweep(stage, functools.partial(step, stage.start), a, scalars, *last)


def top_tile(a: Tiled, k: Index, panel: Buffer) -> Buffer:
    """The diagonal tile of panel k, on the grid row that has it. The others get zeros."""
    tile = Buffer.zeros((a.rows.block,) * 2, a.dtype)
    a.kernels.copy(panel[:, a.rows.at(k)], tile.whole)
    panel.array, tile.array = read_first(panel.array, tile.array)
    return tile


def stacked(a: Tiled, k: Index, top: jax.Array, mine: jax.Array) -> Window:
    """A short panel: the top tile, and a tile from each grid row. One rank's window is not empty.

    That one factors it for all. Ranks that each did so could round differently, and disagree.
    """
    stack = jnp.concatenate([top, *a.grid.gather_down(mine)], axis=1)
    line = LocalAxis(stack.shape[1], len(stack), 1, 0)
    return Buffer(stack)[:, line.all().when(a.owns(k))]
