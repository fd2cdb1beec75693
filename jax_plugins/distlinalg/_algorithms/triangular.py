"""Substitution with a block-cyclic triangular matrix T: X = T^-1 B or T^-H B.

It takes n^2 flops to a column of B, and two or three collectives to a tile row.
"""

import math

import jax
import jax.numpy as jnp

from .._jax.buffers import in_strips, read_first
from .._jax.fusion import largest
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, Window, sweep
from .._kernels.scaling import magnitudes
from .._layout import Axis, Index, Layout, LocalAxis, Matrix, TileRange
from . import Trsm
from .tiled import Tiled


def blocks_as_tiles(t: Matrix) -> Matrix:
    """A matrix in p x q blocks, seen as square tiles. Its order is a multiple of p and of q."""
    n, parts = t.shape[0], t.layout.table.shape
    side = n // math.lcm(*parts)
    rows, cols = (Axis(n, side, count, group=n // side // count) for count in parts)
    return Matrix(t.stored, Layout(rows, cols), t.grid)


def _times(a: Matrix, columns: jax.Array) -> Matrix:
    mine = a.lines()[1].pick(columns)
    return a.with_local(in_strips(a.local, 0, lambda strip, _: strip * mine))


def lifted(solve: Trsm, triangle: Matrix, rhs: Matrix, **kinds: bool) -> Matrix:
    """Enlarges the columns of B that are near underflow, for a processor that would flush the terms
    of their products to zero."""
    limits, whole = jnp.finfo(rhs.stored.dtype), rhs.layout.replicated
    rhs = rhs if whole else rhs.cyclic(triangle.layout.rows.block)  # where the solve works
    b, size = read_first(rhs.local, largest(magnitudes(rhs.local), 0))
    size = size if whole else rhs.grid.max(rhs.lines()[1].spread(size))
    lift = jnp.where(size[: rhs.shape[1]] < limits.tiny / limits.eps, 1 / limits.eps, 1)
    return _times(solve(triangle, _times(rhs.with_local(b), lift), **kinds), 1 / lift)


def _unsolved(line: LocalAxis, k: Index, forward: bool) -> TileRange:
    return line.after(k) if forward else line.before(k)


@phase("substitute")
def solve_wide(
    triangle: Matrix, rhs: Matrix, kernels: Kernels, *, lower: bool, adjoint: bool, unit: bool
) -> Matrix:
    """B goes into tiles, and the panels of T travel to it."""
    b = Tiled(rhs.cyclic(triangle.layout.rows.block), kernels)
    forward = lower != adjoint

    def step(k: Index) -> None:
        t = Tiled(triangle, kernels)
        here, rest = b.rows.at(k), _unsolved(b.rows, k, forward)
        # Column k of op(T), in my rows
        if b.grid.size == 1:
            diagonal, column = (t[here, i].H if adjoint else t[i, here] for i in (here, rest))
        elif adjoint:
            panel = t.for_my_rows(t.row_panel(k))
            diagonal, column = panel[:, here].H, panel[:, rest].H
        else:
            panel = t.column_panel(k)
            diagonal, column = panel[here, :], panel[rest, :]
        # X(k, :) = op(T)(k, k)^-1 B(k, :)
        kernels.trsm(diagonal, b[here, b.cols.all()], lower=lower, unit=unit)
        # B(rest, :) -= op(T)(rest, k) X(k, :)
        x = b[here, b.cols.all()] if b.grid.rows == 1 else b.row_panel(k)[:, b.cols.all()]
        kernels.gemm(-1, column, x, b[rest, b.cols.all()])

    sweep(b.rows.tiles, step, b, reverse=not forward)
    return b.matrix()


@phase("substitute")
def solve_narrow(
    triangle: Matrix,
    rhs: Matrix,
    kernels: Kernels,
    *,
    lower: bool,
    adjoint: bool,
    unit: bool,
    inverted: bool = False,
) -> Matrix:
    """B is replicated. T stays where it is, and only tiles of X travel.

    Its diagonal tiles may be `inverted`, with zeros in their other triangle.
    """
    t, grid, rhs = Tiled(triangle, kernels), triangle.grid, rhs.replicated()
    (n, width), block = rhs.shape, t.rows.block
    forward = lower != adjoint
    if grid.size == 1 and block == n and not inverted:
        x = Buffer(rhs.local)
        kernels.trsm(t.tiles.H if adjoint else t.tiles, x.whole, lower=lower, unit=unit)
        return rhs.with_local(x.array)
    x = Buffer(jnp.pad(rhs.local, ((0, t.rows.tiles * block - n), (0, 0))))
    # My tiles' contributions to op(T) X, for my rows of op(T).
    rows = t.cols if adjoint else t.rows
    partial = Buffer(jnp.zeros((rows.local_size, width), x.array.dtype))

    def part(i: TileRange, k: Index) -> Window:
        """Of tile column k of op(T)."""
        return t[t.rows.at(k), i].H if adjoint else t[i, t.cols.at(k)]

    def step_alone(k: Index) -> None:
        # With no sums to gather, B itself takes the updates, and `partial` the solution.
        here, rest = rows.at(k), _unsolved(rows, k, forward)
        kernels.gemm(1, part(here, k), x[here, :], partial[here, :], beta=0)
        kernels.gemm(-1, part(rest, k), partial[here, :], x[rest, :])

    def step(k: Index) -> None:
        # X(k) = op(T)(k, k)^-1 (B(k) - the sum of the contributions to row k)
        known = grid.broadcast(partial.read((rows.offset(k), 0), (block, width)), rows.owns(k))
        x_k = Buffer(x.read((k * block, 0), (block, width)) - known)
        diagonal = part(rows.at(k), k)
        if inverted:
            given, x_k = x_k, Buffer.zeros((block, width), t.dtype)
            kernels.gemm(1, diagonal, given.whole, x_k.whole, beta=0)
        else:
            kernels.trsm(diagonal, x_k.whole, lower=lower, unit=unit)
        x_k.array = grid.broadcast(x_k.array, t.owns(k))
        x.write((k * block, 0), x_k.array)

        rest = _unsolved(rows, k, forward)
        kernels.gemm(1, part(rest, k), x_k.whole, partial[rest, :])

    alone = inverted and grid.size == 1
    sweep(t.rows.tiles, step_alone if alone else step, x, partial, reverse=not forward)
    return rhs.with_local((partial if alone else x).array[:n])
