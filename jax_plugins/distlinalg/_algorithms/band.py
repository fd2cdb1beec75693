"""Reduces a Hermitian matrix to a band by blocked Householder steps: A = Q B Q^H.

The band is narrow, which keeps the chase of its bulges cheap, but the updates are a whole tile wide
(Bischof, Lang and Sun; Wang and others). With both triangles kept it takes 2 n^3 flops, all in
matrix products, and two collectives to each band's width of columns.
"""

import jax
import jax.numpy as jnp

from .._jax.phases import phase
from .._kernels import Buffer, Kernels, sweep
from .._layout import Index, LocalAxis, Matrix
from .tiled import Tiled


def _finer(line: LocalAxis, width: int) -> LocalAxis:
    """The same storage, counted in parts of a tile."""
    return LocalAxis(line.tiles * line.block, width, line.parts, line.me, group=line.block // width)


@phase("reduce_to_band")
def reduce(matrix: Matrix, kernels: Kernels, width: int) -> tuple[Matrix, jax.Array]:
    """B's lower triangle with the reflectors below it, and their scalars. Reads all of A.

    `width` divides a tile. A tile column's updates A -= V W^H + W V^H are put off until it ends.
    Every rank holds V and W, as the rows of their adjoints.
    """
    a = Tiled(matrix, kernels)
    grid, block, dtype = a.grid, a.rows.block, a.dtype
    rows, cols, whole = (_finer(x, width) for x in (a.rows, a.cols, a.rows.undivided()))
    pairs, length = LocalAxis(2 * block, 2 * width, 1, 0), whole.size
    # Their rows are v0, w0, v1, w1, ... and w0, v0, w1, v1, ..., with `width` to each.
    left, right = (Buffer.zeros((2 * block, length), dtype) for _ in range(2))
    scalars = Buffer.zeros((whole.tiles, width), dtype)

    def times_a(v: Buffer, j: Index) -> Buffer:
        mine, y = (Buffer.zeros((width, n), dtype) for n in (cols.local_size, length))
        i, m = rows.after(j), cols.after(j)
        kernels.gemm(1, a.my_part(v, a.rows)[:, i], a[i, m], mine[:, m], beta=0)
        if cols.parts == 1:
            return Buffer(grid.sum(mine.array))
        kernels.copy(mine[:, a.cols.all()], y[:, a.cols.undivided().all()])
        return Buffer(grid.sum(y.array))

    def narrow_step(panel: Buffer, k: Index, c: Index) -> None:
        j = k * (block // width) + c
        earlier, here, rest = pairs.before(c), whole.onward(j), whole.after(j)
        p = Buffer(panel.read((c * width, 0), (width, length)))
        kernels.gemm(-1, left[earlier, whole.at(j)].H, right[earlier, here], p[:, here])
        # One rank factors for all: where a column is rounding, their reflectors would differ.
        root = grid.rank() == 0
        tau = kernels.geqrf(p[:, rest.when(root) if grid.size > 1 else rest]).conj()
        stored, tau = grid.broadcast((p.array, tau), root)
        panel.write((c * width, 0), stored)
        scalars.write((j, 0), tau[None])
        depth = jnp.arange(length, dtype=jnp.int32) - jnp.arange(width, dtype=jnp.int32)[:, None]
        depth -= (j + 1) * width
        v = Buffer(jnp.where(depth > 0, stored, (depth == 0).astype(dtype)))
        # Y = A V, with the updates that are put off
        y, overlaps = times_a(v, j), Buffer.zeros((width, 2 * block), dtype)
        kernels.gemm(1, v[:, rest], left[earlier, rest].H, overlaps[:, earlier], beta=0)
        kernels.gemm(-1, overlaps[:, earlier], right[earlier, rest], y[:, rest])
        # W = Y T - V (T^H V^H Y T) / 2, where T^-1 is diag(1 / tau) + the strict triangle of V^H V
        gram, inner, half = (Buffer.zeros((width, width), dtype) for _ in range(3))
        t, w = Buffer(jnp.diag(tau)), Buffer.zeros((width, length), dtype)
        kernels.gemm(1, v[:, rest], v[:, rest].H, gram.whole, beta=0)
        kernels.trsm(Buffer(tau[:, None] * gram.array).whole, t.whole, unit=True)
        kernels.gemm(1, t.whole.H, y[:, rest], w[:, rest], beta=0)
        kernels.gemm(1, w[:, rest], v[:, rest].H, inner.whole, beta=0)
        kernels.gemm(0.5, inner.whole, t.whole, half.whole, beta=0)
        kernels.gemm(-1, half.whole, v[:, rest], w[:, rest])
        left.write((2 * c * width, 0), jnp.concatenate([v.array, w.array]))
        right.write((2 * c * width, 0), jnp.concatenate([w.array, v.array]))

    def step(k: Index) -> None:
        panel = a.whole_column(k, grid.sum)
        sweep(block // width, lambda c: narrow_step(panel, k, c), panel, left, right, scalars)
        i, j, down = a.rows.after(k), a.cols.after(k), a.rows.onward(k)
        kernels.gemm(-1, a.my_part(left, a.rows)[:, i].H, a.my_part(right, a.cols)[:, j], a[i, j])
        kernels.copy(a.my_part(panel, a.rows)[:, down].H, a[down, a.cols.at(k)])

    sweep(a.rows.tiles, step, a, left, right, scalars)
    return a.matrix(), scalars.array.ravel()[: a.rows.size]


def diagonals(a: Matrix, width: int) -> jax.Array:
    """On every rank, the rows A(j, j), ..., A(j + width, j)."""
    (rows, cols), n = a.lines(), a.shape[0]
    j = jnp.arange(n, dtype=jnp.uint32)[:, None]
    i = jnp.minimum(j + jnp.arange(width + 1, dtype=jnp.uint32), n - 1)
    mine = (rows.owner(i) == jnp.uint32(rows.me)) & (cols.owner(j) == jnp.uint32(cols.me))
    entries = a.local.at[rows.local(i), cols.local(j)].get(mode="promise_in_bounds")
    return a.grid.broadcast(entries, mine)
