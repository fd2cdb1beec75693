"""Matrix products that never gather an operand, as XLA's partitioner would on a 1-D mesh."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from ..._layout import Axis, Index, Layout, Line, Matrix, blank
from ..._phases import phase
from ..kernels import Kernels, sweep
from .tiled import Tiled

dot = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


@phase("multiply")
def summa(left: Matrix, right: Matrix, block: int, kernels: Kernels) -> Matrix:
    """C = the sum over k of A(:, k) B(k, :), with both panels travelling to C."""
    left, right = left.cyclic(block), right.cyclic(block)
    layout = dataclasses.replace(left.layout, cols=right.layout.cols)
    c = Tiled(Matrix(blank(layout.local_shape, left.stored, right.stored), layout, left.grid))

    def step(k: Index, beta: int) -> None:
        rows, cols = c.rows.all(), c.cols.all()
        column, row = Tiled(left).column_panel(k), Tiled(right).row_panel(k)
        kernels.gemm(1, column[rows, :], row[:, cols], c[rows, cols], beta=beta)

    step(0, beta=0)
    sweep(left.layout.cols.tiles - 1, lambda k: step(k + 1, beta=1), c)
    result = c.matrix()
    return result.holding(jnp.where(result.inside(), c.array, 0))


@phase("multiply")
def gram(x: Matrix, kernels: Kernels) -> Matrix:
    """X X^H on the upper triangle, and zeros in the tiles below, for a square X in tiles."""
    zeros = jnp.where(lax.optimization_barrier((x.stored, False))[1], x.local, 0)
    c = Tiled(x.holding(zeros))

    def step(k: Index) -> None:
        rows, cols, column = c.rows.all(), c.cols.all(), Tiled(x).column_panel(k)
        kernels.herk(1, column[rows, :], c.for_my_columns(column)[cols, :].H, c[rows, cols])

    sweep(x.layout.cols.tiles, step, c)
    return c.matrix()


def _rows_of(a: Matrix, axis: Line) -> Matrix:
    """My rows, on a contiguous axis, of a replicated matrix."""
    padded = jnp.pad(a.local, ((0, axis.block * axis.parts - axis.size), (0, 0)))
    return a.holding(lax.dynamic_slice_in_dim(padded, axis.me * axis.block, axis.block))


def by_small(a: Matrix, b: jax.Array) -> Matrix:
    """The product of a matrix in blocks of whole rows and one that every rank holds."""
    layout = Layout(a.layout.rows, Axis.contiguous(b.shape[1], 1))
    return Matrix(dot(a.local, b), layout, a.grid)


def _outer(left: Matrix, right: Matrix, layout: Layout) -> Matrix:
    """The product of two replicated matrices. Each rank forms its own block."""
    rows, cols = layout.lines(left.grid.rank())
    local = dot(_rows_of(left, rows).local, _rows_of(right.H, cols).H.local)
    return Matrix(local, layout, left.grid)


def apply(a: Matrix, x: Matrix) -> Matrix:
    """The replicated product of a matrix in blocks, which stays in place, and a replicated one."""
    rows, cols = a.lines()
    part = dot(a.local, _rows_of(x, cols).local)
    stack = jnp.zeros((rows.parts, *part.shape), part.dtype).at[rows.me].set(part)
    whole = a.grid.sum(stack).reshape(-1, x.shape[1])[: rows.size]
    return Matrix(whole, Layout.blocks(whole.shape, (1, 1)), a.grid)


def multiply(a: Matrix, b: Matrix, result: Layout, block: int, kernels: Kernels) -> Matrix:
    """Of A, B and C, which come and go in blocks, one that is much the smallest travels whole."""
    ranks, (m, k), n = a.grid.size, a.shape, b.shape[1]
    if a.layout.replicated and b.layout.replicated:
        return _outer(a, b, result)
    if result.replicated and b.layout.replicated:
        return apply(a, b)
    if result.replicated and a.layout.replicated:
        return apply(b.H, a.H).H

    def small(shape: tuple[int, int]) -> bool:
        return ranks * math.prod(shape) <= max(m * k, k * n, m * n)

    if a.layout.rows.parts == result.rows.parts == ranks and small(b.shape):
        return by_small(a, b.replicated().local)
    if b.layout.cols.parts == result.cols.parts == ranks and small(a.shape):
        return by_small(b.H, a.H.replicated().local).H
    if a.layout.cols.parts == b.layout.rows.parts == ranks and small(result.shape):
        return Matrix(a.grid.sum(dot(a.local, b.local)), Layout.blocks((m, n), (1, 1)), a.grid)
    return summa(a, b, block, kernels)
