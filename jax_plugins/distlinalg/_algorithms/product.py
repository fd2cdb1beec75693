"""Matrix products that never gather an operand, as XLA's partitioner would on a 1-D mesh.

SUMMA (van de Geijn and Watts) takes 2 m n k flops and two collectives to a panel, in which a rank
of a p x q grid receives k (m / p + n / q) entries. The others are for one matrix that is much the
smallest of the three, and so may travel whole.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import blank, full
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, dot, sweep
from .._layout import Axis, Index, Layout, LocalAxis, Matrix
from .tiled import Tiled


@phase("multiply")
def summa(left: Matrix, right: Matrix, block: int, kernels: Kernels) -> Matrix:
    """C = the sum over k of A(:, k) B(k, :), with both panels travelling to C."""
    left, right = left.cyclic(block), right.cyclic(block)
    layout = dataclasses.replace(left.layout, cols=right.layout.cols)
    c = Tiled(
        Matrix(blank(layout.local_shape, left.stored, right.stored), layout, left.grid), kernels
    )

    def step(k: Index, beta: int) -> None:
        rows, cols = c.rows.all(), c.cols.all()
        column, row = Tiled(left, kernels).column_panel(k), Tiled(right, kernels).row_panel(k)
        kernels.gemm(1, column[rows, :], row[:, cols], c[rows, cols], beta=beta)

    step(0, beta=0)
    sweep(range(1, left.layout.cols.tiles), lambda k: step(k, beta=1), c)
    result = c.matrix()
    return result.with_local(jnp.where(result.inside(), c.array, 0))


@phase("multiply")
def gram(x: Matrix, kernels: Kernels) -> Matrix:
    """X X^H on the upper triangle, and zeros in the tiles below, for a square X in tiles."""
    c = Tiled(x.with_local(full(x.layout.local_shape, 0, x.stored.dtype, x.stored)), kernels)

    def step(k: Index) -> None:
        rows, cols, column = c.rows.all(), c.cols.all(), Tiled(x, kernels).column_panel(k)
        kernels.herk(1, column[rows, :], c.for_my_columns(column)[cols, :].H, c[rows, cols])

    sweep(x.layout.cols.tiles, step, c)
    return c.matrix()


def whole(a: jax.Array, b: jax.Array, adjoints: tuple[bool, bool], kernels: Kernels) -> jax.Array:
    """op(a) op(b) on one device, for a batch of one."""
    batch, windows = a.shape[:-2], (Buffer(x.reshape(x.shape[-2:])).whole for x in (a, b))
    left, right = (x.H if flip else x for x, flip in zip(windows, adjoints, strict=True))
    c = Buffer.zeros((a.shape[adjoints[0] - 2], b.shape[-1 - adjoints[1]]), a.dtype)
    kernels.gemm(1, left, right, c.whole, beta=0)
    return c.array.reshape(batch + c.array.shape)


def _rows_of(a: Matrix, axis: LocalAxis) -> Matrix:
    """My rows, on a contiguous axis, of a replicated matrix."""
    padded = jnp.pad(a.local, ((0, axis.block * axis.parts - axis.size), (0, 0)))
    return a.with_local(lax.dynamic_slice_in_dim(padded, axis.me * axis.block, axis.block))


def by_small(a: Matrix, b: Matrix) -> Matrix:
    """The product of a matrix in blocks of whole rows and one that every rank can hold."""
    layout = Layout(a.layout.rows, Axis.contiguous(b.shape[1], 1))
    return Matrix(dot(a.local, b.replicated().local), layout, a.grid)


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


def inner(a: Matrix, b: Matrix) -> Matrix:
    """The replicated product of a matrix in blocks of whole columns and one of whole rows."""
    return Matrix.whole(a.grid.sum(dot(a.local, b.local)), a.grid)
