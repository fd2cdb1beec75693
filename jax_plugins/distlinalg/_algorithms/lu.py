"""The factorization P A = L U, in the form of LAPACK's `getrf`.

It takes 2 n^3 / 3 flops. For each panel, L goes along the grid's rows, and the rows that change
places go along its columns.
"""

import functools

import jax
import jax.numpy as jnp

from .._jax.buffers import blank
from .._jax.fusion import item
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, scaling, sweep
from .._layout import Index, Matrix, Tiling
from . import Factorize, panels, pivoting
from .tiled import Tiled


@phase("factor")
def factor(matrix: Matrix, kernels: Kernels) -> tuple[Matrix, jax.Array]:
    """L and U in one matrix, and the pivots counted from 0."""
    a = Tiled(matrix, kernels)
    rows, cols, block = a.rows, a.cols, a.rows.block
    pivots = Buffer(jnp.zeros((min(rows.tiles, cols.tiles), block), jnp.int32))

    def finish_row(first: int, k: Index, lh: Buffer, stacked: jax.Array) -> Buffer:
        top, moves = k * block, pivoting.Moves(*stacked)
        pivots.write((k, 0), top + moves.swaps[None])
        # The pivot rows come up to tile row k, and the rows that they displace go down.
        u, displaced = map(Buffer, a.whole_rows(top + moves.risen, top + moves.sunk))
        kernels.scatter(displaced.array, pivoting.places(a, k, moves.target), a)
        # U(k, k+1:) = L(k, k)^-1 A(k, k+1:)
        diagonal = Buffer(a.grid.sum_down(panels.top_tile(a, k, lh).array))
        kernels.trsm(diagonal.whole.H, u[:, cols.after(k)], unit=True)
        kernels.copy(u[:, cols.all()], a[rows.at(k), cols.all()])
        kernels.copy(lh[:, rows.onward(k)].H, a[rows.onward(k), cols.at(k)])
        return u

    panels.right_looking(a, functools.partial(pivoting.factor, a), finish_row, pivots)
    return a.matrix(), pivots.array.ravel()[: min(matrix.shape)]


def checked(a: Matrix, tiling: Tiling, getrf: Factorize) -> tuple[Matrix, jax.Array, jax.Array]:
    """The factors in tiles, the pivots, and U's diagonal, which is NaN if A is not finite."""
    clean, finite = scaling.finite(a.local, a.grid.max)
    factors, pivots = getrf(tiling.enter(a.with_local(clean)))
    return factors, pivots, jnp.where(finite, factors.diagonal(), jnp.nan)


def permute(matrix: Matrix, order: jax.Array, kernels: Kernels) -> Matrix:
    """Rows order[0], order[1], ... of a block-cyclic matrix."""
    result = Tiled(matrix.with_local(blank(matrix.layout.local_shape, matrix.stored)), kernels)
    rows = result.rows
    tiles = jnp.pad(order, (0, rows.tiles * rows.block - rows.size)).reshape(rows.tiles, -1)

    def step(k: Index) -> None:
        (found,) = Tiled(matrix, kernels).whole_rows(item(tiles, k))
        kernels.copy(Buffer(found).whole, result[rows.at(k), :])

    sweep(rows.tiles, step, result)
    return matrix.with_local(jnp.where(matrix.inside(), result.array, 0))
