"""The Cholesky factorization A = U^H U, and the inverse from it. Only upper triangles count.

XLA's arrays are row-major, which makes U the factor that LAPACK and cuSOLVERMp call lower.
"""

import jax
import jax.numpy as jnp

from ..._layout import Index, Matrix, Span
from ..kernels import Buffer, Kernels, sweep
from .tiled import Tiled


def factor(matrix: Matrix, kernels: Kernels) -> tuple[Matrix, jax.Array]:
    """Right-looking, one panel ahead. Also returns the info of the tiles that this rank owns."""
    a = Tiled(matrix)
    rows, cols = a.rows, a.cols
    info = Buffer(jnp.int32(0))
    # The last panel U(k-1, :), in my columns and in my rows.
    panel = Buffer(jnp.zeros((rows.block, cols.local_size), a.array.dtype))
    mirror = Buffer(jnp.zeros((rows.block, rows.local_size), a.array.dtype))
    alone = a.grid.size == 1  # with no message to wait for, looking ahead gains nothing
    if alone:
        mirror = panel

    def step(k: Index) -> None:
        def update(i: Span) -> None:
            # A(i, k:) -= U(k-1, i)^H U(k-1, k:)
            j = cols.onward(jnp.minimum(i.first, cols.tiles)).when(k > 0)
            kernels.herk(-1, mirror[:, i].H, panel[:, j], a[i, j])

        # Look ahead: row k alone is brought up to date, and becomes the next panel.
        update(rows.onward(k) if alone else rows.at(k))
        failed = kernels.potrf(a[rows.at(k), cols.at(k)])
        first_failure = (info.array == 0) & (failed > 0)
        info.array = jnp.where(first_failure, k * rows.block + failed, info.array)
        # U(k, k+1:) = U(k, k)^-H A(k, k+1:)
        u_kk = Buffer(a.grid.broadcast_across(a.diagonal_tile(k), cols.owns(k)))
        kernels.trsm(u_kk.whole.H, a[rows.at(k), cols.after(k)])
        next_panel = a.row_panel(k)
        next_mirror = a.for_my_rows(next_panel)

        # The bulk of the work does not wait for that panel to arrive.
        if not alone:
            update(rows.after(k))
        panel.array, mirror.array = next_panel.array, next_mirror.array

    sweep(rows.tiles, step, *dict.fromkeys([a, info, panel, mirror]))
    return a.matrix(), info.array


def invert(u: Matrix, kernels: Kernels) -> Matrix:
    """A^-1 = V V^H with V = U^-1, both formed in place in one sweep of 2 n^3 / 3 flops.

    Before step k, with 0 for the tiles before k and 1 for the rest, the matrix holds V00 V00^H,
    V00 U01 and U11.
    """
    a = Tiled(u)
    rows, cols = a.rows, a.cols

    def step(k: Index) -> None:
        done, here = rows.before(k), rows.at(k)
        u_kk = Buffer(a.grid.broadcast(a.diagonal_tile(k), a.owns(k)))
        v_kk = Buffer(jnp.eye(rows.block, dtype=a.array.dtype))
        kernels.trsm(u_kk.whole, v_kk.whole)
        # V(:k, k) = -V00 U(:k, k) U(k, k)^-1
        kernels.trsm(u_kk.whole, a[done, cols.at(k)], alpha=-1, left=False)
        a.write(a.corner(k), jnp.where(a.owns(k), v_kk.array, a.diagonal_tile(k)))

        v, row = a.column_panel(k), a.row_panel(k)
        mirror = a.for_my_columns(v)
        earlier, later, through = cols.before(k), cols.after(k), rows.before(k + 1)
        # The new V00 U01: add V(:, k) U(k, k+1:)
        kernels.gemm(1, v[done, :], row[:, later], a[done, later])
        kernels.gemm(1, v[here, :], row[:, later], a[here, later], beta=0)
        # The new V00 V00^H: add V(:, k) V(:, k)^H
        kernels.herk(1, v[done, :], mirror[earlier, :].H, a[done, earlier])
        kernels.gemm(1, v[through, :], v_kk.whole.H, a[through, cols.at(k)], beta=0)

    sweep(rows.tiles, step, a)
    return a.matrix()
