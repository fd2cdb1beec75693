"""Substitution with a block-cyclic triangular matrix T: X = T^-1 B or T^-H B."""

import jax.numpy as jnp

from ..._layout import Index, Line, Matrix, Span
from ..._phases import phase
from ..kernels import Buffer, Kernels, sweep
from .tiled import Tiled


def _unsolved(line: Line, k: Index, forward: bool) -> Span:
    return line.after(k) if forward else line.before(k)


@phase("substitute")
def solve_wide(
    triangle: Matrix, rhs: Matrix, kernels: Kernels, *, lower: bool, adjoint: bool, unit: bool
) -> Matrix:
    """For block-cyclic B. The panels of T travel to it."""
    b = Tiled(rhs)
    forward = lower != adjoint

    def step(k: Index) -> None:
        t = Tiled(triangle)
        here, rest = b.rows.at(k), _unsolved(b.rows, k, forward)
        # Column k of op(T), in my rows
        if adjoint:
            panel = t.for_my_rows(t.row_panel(k))
            diagonal, column = panel[:, here].H, panel[:, rest].H
        else:
            panel = t.column_panel(k)
            diagonal, column = panel[here, :], panel[rest, :]
        # X(k, :) = op(T)(k, k)^-1 B(k, :)
        kernels.trsm(diagonal, b[here, b.cols.all()], lower=lower, unit=unit)
        # B(rest, :) -= op(T)(rest, k) X(k, :)
        kernels.gemm(-1, column, b.row_panel(k)[:, b.cols.all()], b[rest, b.cols.all()])

    sweep(b.rows.tiles, step, b, reverse=not forward)
    return b.matrix()


@phase("substitute")
def solve_narrow(
    triangle: Matrix, rhs: Matrix, kernels: Kernels, *, lower: bool, adjoint: bool, unit: bool
) -> Matrix:
    """For replicated B. T stays where it is, and only tiles of X travel."""
    t, grid = Tiled(triangle), triangle.grid
    (n, width), block = rhs.shape, t.rows.block
    forward = lower != adjoint
    x = Buffer(jnp.pad(rhs.local, ((0, t.rows.tiles * block - n), (0, 0))))
    # My tiles' contributions to op(T) X, for my rows of op(T).
    rows = t.cols if adjoint else t.rows
    partial = Buffer(jnp.zeros((rows.local_size, width), x.array.dtype))

    def step(k: Index) -> None:
        # X(k) = op(T)(k, k)^-1 (B(k) - the sum of the contributions to row k)
        known = grid.broadcast(partial.read((rows.offset(k), 0), (block, width)), rows.owns(k))
        x_k = Buffer(x.read((k * block, 0), (block, width)) - known)
        diagonal = t[t.rows.at(k), t.cols.at(k)]
        kernels.trsm(diagonal.H if adjoint else diagonal, x_k.whole, lower=lower, unit=unit)
        x_k.array = grid.broadcast(x_k.array, t.owns(k))
        x.write((k * block, 0), x_k.array)

        rest = _unsolved(rows, k, forward)
        column = t[t.rows.at(k), rest].H if adjoint else t[rest, t.cols.at(k)]
        kernels.gemm(1, column, x_k.whole, partial[rest, :])

    sweep(t.rows.tiles, step, x, partial, reverse=not forward)
    return rhs.holding(x.array[:n])
