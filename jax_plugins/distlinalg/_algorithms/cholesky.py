"""The Cholesky factorization A = U^H U, and the inverse from it. Only upper triangles count.

The factorization takes n^3 / 3 flops and three collectives to a panel, as ScaLAPACK's does.
XLA's arrays are row-major, which makes U the factor that LAPACK and cuSOLVERMp call lower.
"""

import dataclasses
import functools
from typing import Protocol

import jax
import jax.numpy as jnp

from .._jax.buffers import read_first
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, Window, sweep
from .._kernels.failures import first_bad
from .._layout import Index, Matrix, TileRange
from . import Factorize
from .panels import shortened, stages
from .tiled import Tiled, as_stored, pad_diagonal


class Inexact(Protocol):
    """The choices of a factorization that only has to precondition."""

    terms: Buffer  # which `divide` may update

    def divide(self, a: Tiled, k: Index, diagonal: Window, sound: jax.Array) -> None:
        """Replaces the triangular solve that finishes row k, which matters only if `sound`."""

    def kernels(self, k: Index) -> Kernels:
        """For the updates by that row."""


@phase("factor")
def factor(
    matrix: Matrix, kernels: Kernels, inexact: Inexact | None = None
) -> tuple[Matrix, jax.Array]:
    """Right-looking. Also returns the info of the tiles that this rank owns.

    If it is `inexact`, all ranks learn of a failure at once, and stop.
    """
    a = as_stored(matrix, kernels)
    rows, cols, grid = a.rows, a.cols, a.grid
    info = Buffer(jnp.int32(0))

    def finish_row(k: Index) -> None:
        diagonal = a[rows.at(k), cols.at(k)]
        failed = kernels.potrf(diagonal)
        failed = grid.max(failed) if inexact else failed
        first_failure = (info.array == 0) & (failed > 0)
        info.array = jnp.where(first_failure, k * rows.block + failed, info.array)
        # U(k, k+1:) = U(k, k)^-H A(k, k+1:)
        if grid.cols > 1:
            diagonal = a.diagonal_panel(k, grid.sum_across).whole
        if inexact:
            inexact.divide(a, k, diagonal, failed == 0)
        else:
            # A flipped matrix stores L, and kernels name the triangle that is stored.
            kernels.trsm(diagonal.H, a[rows.at(k), cols.after(k)], lower=diagonal.adjoint)

    def update(
        k: Index, i: TileRange, panel: Buffer, mirror: Buffer, row: TileRange | slice = slice(None)
    ) -> None:
        # A(i, i:) -= U(k, i)^H U(k, i:), with that row of U in my columns and in my rows
        j = dataclasses.replace(cols.onward(i.lo), skip=i.skip)
        j = j.when(info.array == 0) if inexact else j
        (inexact.kernels(k) if inexact else kernels).herk(
            -1, mirror[row, i].H, panel[row, j], a[i, j]
        )

    def step(first: int, k: Index) -> None:
        finish_row(k)
        if grid.size == 1:
            update(k, rows.after(k), a, a, rows.at(k))
        else:
            panel = a.row_panel(k, first)
            update(k, rows.after(k), panel, a.for_my_rows(panel, first))

    def step_ahead(first: int, k: Index) -> None:
        # Row k alone is brought up to date, and sets out while the rest is.
        update(k - 1, rows.at(k).when(k > 0), last[0], last[1])
        finish_row(k)
        panel = a.row_panel(k, first)
        mirror = a.for_my_rows(panel, first)
        update(k - 1, rows.after(k).when(k > 0), last[0], last[1])
        last[0].array, last[1].array = panel.array, mirror.array

    lines = (cols, rows) if kernels.overlaps and grid.size > 1 else ()
    last = [Buffer(jnp.zeros((rows.block, line.local_size), a.array.dtype)) for line in lines]
    for stage in stages(rows.tiles, grid):
        last[:] = (shortened(x, line, stage.start) for x, line in zip(last, lines, strict=True))
        each = functools.partial(step_ahead if last else step, stage.start)
        terms = [inexact.terms] if inexact else []
        sweep(stage, each, a, info, *last, *terms, until=info if inexact else None)
    return a.matrix(), info.array


def checked(
    a: Matrix, potrf: Factorize, strict: bool = True
) -> tuple[Matrix, jax.Array, jax.Array]:
    """The factor, one info for all ranks, and the factor's diagonal.

    Libraries let NaN and Inf through, but the diagonal shows them. Unless `strict`, Inf may pass.
    """
    u, mine = potrf(pad_diagonal(a))
    stored, diagonal = read_first(u.stored, (u.H if u.adjoint else u).diagonal().real)
    u, past = dataclasses.replace(u, stored=stored), len(diagonal) + 1
    first = first_bad((jnp.isfinite(diagonal) | (not strict)) & (diagonal > 0), mine)
    return u, a.grid.min(jnp.where(first > 0, first, past).clip(max=past)) % past, diagonal


@phase("invert")
def invert(u: Matrix, kernels: Kernels) -> Matrix:
    """A^-1 = V V^H with V = U^-1, each formed in place in a sweep of n^3 / 3 flops.

    V is found from its last row up, so that U V - I is small. One sweep could form both from the
    first row down, but only V U - I would be, and A X - I would grow with U's condition number.
    """
    a = Tiled(u, kernels)
    rows, cols = a.rows, a.cols

    def substitute(k: Index) -> None:
        above, here, column = rows.before(k), rows.at(k), a.column_panel(k)
        kernels.copy(Buffer(jnp.eye(rows.block, dtype=a.dtype)).whole, a[here, cols.at(k)])
        kernels.trsm(column[here, :], a[here, cols.onward(k)])
        v = a.row_panel(k)
        for part, beta in ((cols.at(k), 0), (cols.after(k), 1)):
            kernels.gemm(-1, column[above, :], v[:, part], a[above, part], beta=beta)

    def multiply(k: Index) -> None:
        # Add V(:, k) V(:, k)^H, whose last tile column takes that column's place.
        above, earlier, through = rows.before(k), cols.before(k), rows.through(k)
        v = a.column_panel(k)
        mirror = a.for_my_columns(v)
        kernels.herk(1, v[above, :], mirror[earlier, :].H, a[above, earlier])
        kernels.gemm(1, v[through, :], mirror[cols.at(k), :].H, a[through, cols.at(k)], beta=0)

    sweep(rows.tiles, substitute, a, reverse=True)
    sweep(rows.tiles, multiply, a)
    return a.matrix()
