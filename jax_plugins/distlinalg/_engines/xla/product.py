"""Matrix products that never gather an operand, as XLA's partitioner would on a 1-D mesh."""

import jax
import jax.numpy as jnp
from jax import lax

from ..._layout import Index, Layout, Line, Matrix, blank
from ..kernels import Kernels, sweep
from .tiled import Tiled


def summa(left: Matrix, right: Matrix, block: int, kernels: Kernels) -> Matrix:
    """C = the sum over k of A(:, k) B(k, :), with both panels travelling to C."""
    left, right = left.cyclic(block), right.cyclic(block)
    layout = Layout(left.layout.rows, right.layout.cols)
    c = Tiled(Matrix(blank(layout.local_shape, left.stored), layout, left.grid))

    def step(k: Index, beta: int) -> None:
        rows, cols = c.rows.all(), c.cols.all()
        column, row = Tiled(left).column_panel(k), Tiled(right).row_panel(k)
        kernels.gemm(1, column[rows, :], row[:, cols], c[rows, cols], beta=beta)

    step(0, beta=0)
    sweep(left.layout.cols.tiles - 1, lambda k: step(k + 1, beta=1), c)
    return c.matrix()


def _rows_of(a: Matrix, axis: Line) -> Matrix:
    """My rows, on a contiguous axis, of a replicated matrix."""
    padded = jnp.pad(a.local, ((0, axis.block * axis.parts - axis.size), (0, 0)))
    return a.holding(lax.dynamic_slice_in_dim(padded, axis.me * axis.block, axis.block))


def _dot(a: Matrix, b: Matrix) -> jax.Array:
    return jnp.matmul(a.local, b.local, precision=lax.Precision.HIGHEST)


def outer(left: Matrix, right: Matrix, layout: Layout) -> Matrix:
    """The product of two replicated matrices. Each rank forms its own block."""
    rows, cols = layout.lines(left.grid.rank())
    local = _dot(_rows_of(left, rows), _rows_of(right.H, cols).H)
    return Matrix(local, layout, left.grid)


def apply(a: Matrix, x: Matrix) -> Matrix:
    """The replicated product of a matrix in blocks, which stays in place, and a replicated one."""
    rows, cols = a.lines()
    part = _dot(a, _rows_of(x, cols))
    stack = jnp.zeros((rows.parts, *part.shape), part.dtype).at[rows.me].set(part)
    whole = a.grid.sum(stack).reshape(-1, x.shape[1])[: rows.size]
    return Matrix(whole, Layout.blocks(whole.shape, (1, 1)), a.grid)
