"""The factorization P A = L U, with the partial pivoting of LAPACK."""

import jax
import jax.numpy as jnp
from jax import lax

from ..._layout import Index, Matrix, blank
from ..kernels import Buffer, Kernels, sweep
from .tiled import Tiled, from_row


def factor(matrix: Matrix, kernels: Kernels) -> tuple[Matrix, jax.Array]:
    """L and U in one matrix, and the pivots counted from 0. A panel takes three collectives."""
    a = Tiled(matrix)
    rows, cols, block = a.rows, a.cols, a.rows.block
    steps = min(rows.tiles, cols.tiles)
    pivots = Buffer(jnp.zeros((steps, block), jnp.int32))

    def factor_panel(panel: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        lu, swaps, order = lax.linalg.lu(panel)
        moved = jnp.concatenate([jnp.arange(block, dtype=jnp.int32), swaps])
        return lu, swaps, order[moved]

    def step(k: Index) -> None:
        # One rank pivots the whole panel, so no column needs a collective of its own.
        top = k * block
        lu, swaps, sources = a.grid.once(factor_panel, from_row(a.whole_column(k), top))
        pivots.write((k, 0), top + swaps[None])

        # The pivot rows come up to tile row k, and the rows that they displace go down.
        risen, sunk = jnp.split(a.whole_rows(top + sources), 2)
        target = top + swaps
        place = jnp.where(rows.owner(target) == rows.me, rows.local(target), rows.local_size)
        a.array = a.array.at[place].set(sunk, mode="drop")

        # U(k, k+1:) = L(k, k)^-1 A(k, k+1:)
        u = Buffer(risen)
        kernels.trsm(Buffer(lu[:block]).whole, u[:, cols.after(k)], lower=True, unit=True)
        column = Buffer(rows.pick(jnp.roll(lu, top, axis=0)))
        # A(k+1:, k+1:) -= L(k+1:, k) U(k, k+1:)
        i, j = rows.after(k), cols.after(k)
        kernels.gemm(-1, column[i, :], u[:, j], a[i, j])
        # Stored last: XLA:CPU copies a matrix that goes from such a write straight to a kernel.
        a.set_row(k, u.array)
        a.set_column(k, column.array, top)

    sweep(steps, step, a, pivots)
    return a.matrix(), pivots.array.ravel()[: min(matrix.shape)]


def permute(matrix: Matrix, order: jax.Array) -> Matrix:
    """Rows order[0], order[1], ... of a block-cyclic matrix."""
    result = Tiled(matrix.holding(blank(matrix.layout.local_shape, matrix.stored)))
    rows = result.rows
    tiles = jnp.pad(order, (0, rows.tiles * rows.block - rows.size)).reshape(rows.tiles, -1)
    sweep(rows.tiles, lambda k: result.set_row(k, Tiled(matrix).whole_rows(tiles[k])), result)
    return matrix.holding(jnp.where(matrix.inside(), result.array, 0))
