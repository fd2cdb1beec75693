"""Reduces a matrix to a band by blocked Householder steps.

The band is narrow, which keeps the chase of its bulges cheap, but the updates are a whole tile wide
(Bischof, Lang and Sun; Wang and others). A Hermitian matrix with both triangles takes 2 n^3 flops,
all in matrix products, and two collectives to each band's width of columns. A general one takes
8 n^3 / 3, and four.
"""

import jax
import jax.numpy as jnp

from .._jax.phases import phase
from .._kernels import Buffer, Kernels, sweep
from .._kernels.noise import noise
from .._layout import Index, LocalAxis, Matrix, TileRange
from .householder import triangle, whole_vectors
from .tiled import Tiled


def _finer(line: LocalAxis, width: int) -> LocalAxis:
    """The same storage, counted in parts of a tile."""
    return LocalAxis(line.tiles * line.block, width, line.parts, line.me, group=line.block // width)


def _dithered(panel: jax.Array, head: Index) -> jax.Array:
    """With the entries past each reflector's `head` moved in their last digit.

    Equal rows would round alike. Where a panel has a low rank, its later reflectors come from that
    rounding, and would all be nearly parallel. Their errors would add up, and not cancel.
    """
    rows, cols = (jnp.arange(size, dtype=jnp.int32) for size in panel.shape)
    moves = jnp.finfo(panel.dtype).eps * noise(rows[:, None], cols, 0, panel.dtype)
    return panel + panel * jnp.where(cols > head + rows[:, None], moves, 0)


class _Reduction:
    """A - L^H R, where L and R hold the updates that are put off until a tile column ends.

    Every rank has both. Side 0 works on the matrix's columns, and side 1 on its adjoint's, for
    which L and R change roles. Panels and vectors are held as the rows of their adjoints, and
    counted in parts of a tile of the band's `width`.
    """

    def __init__(self, matrix: Matrix, kernels: Kernels, width: int):
        self.a = a = Tiled(matrix, kernels)
        self.kernels, self.width, self.steps = kernels, width, a.rows.block // width
        self.whole = _finer(a.rows.undivided(), width)
        self.pending = LocalAxis(2 * a.rows.block, width, 1, 0)
        self.factors = [self.zeros(self.pending.size) for _ in "LR"]

    def zeros(self, rows: int) -> Buffer:
        return Buffer.zeros((rows, self.whole.size), self.a.dtype)

    def factor(
        self, side: int, panel: Buffer, c: Index, j: Index, top: Index, earlier: TileRange
    ) -> tuple[jax.Array, Buffer, jax.Array]:
        """QR of part c of a panel, which is column j, from row `top` down. Gives it, V and tau."""
        grid, width, length = self.a.grid, self.width, self.whole.size
        near, far = self.factors[side], self.factors[1 - side]
        p = Buffer(_dithered(panel.read((c * width, 0), (width, length)), top * width))
        here, rest = self.whole.onward(j), self.whole.onward(top)
        self.kernels.gemm(-1, far[earlier, self.whole.at(j)].H, near[earlier, here], p[:, here])
        # One rank factors for all: where a column is rounding, their reflectors would differ.
        root = grid.rank() == 0
        tau = self.kernels.geqrf(p[:, rest.when(root)]).conj()
        stored = p.array
        if grid.size > 1:
            both = grid.broadcast(jnp.concatenate([stored, tau[:, None]], axis=1), root)
            stored, tau = both[:, :-1], both[:, -1]
        panel.write((c * width, 0), stored)
        index = jnp.arange(length, dtype=jnp.int32)
        return stored, Buffer(whole_vectors(stored, index, top * width)), tau

    def project(
        self, side: int, v: Buffer, t: Buffer, j: Index, top: Index, earlier: TileRange
    ) -> Buffer:
        """T^H V^H A, in the columns after j."""
        a, kernels, width = self.a, self.kernels, self.width
        near, far = self.factors[side], self.factors[1 - side]
        down, across = (a.cols, a.rows) if side else (a.rows, a.cols)
        i, m = _finer(down, width).onward(top), _finer(across, width).after(j)
        y = Buffer.zeros((width, across.local_size), a.dtype)
        kernels.gemm(1, a.my_part(v, down)[:, i], a[m, i].H if side else a[i, m], y[:, m], beta=0)
        if across.parts > 1:
            mine, y = y, self.zeros(width)
            kernels.copy(mine[:, across.all()], y[:, across.undivided().all()])
        y, w = Buffer(a.grid.sum(y.array)), self.zeros(width)
        rest, later = self.whole.onward(top), self.whole.after(j)
        overlaps = Buffer.zeros((width, self.pending.size), a.dtype)
        kernels.gemm(1, v[:, rest], near[earlier, rest].H, overlaps[:, earlier], beta=0)
        kernels.gemm(-1, overlaps[:, earlier], far[earlier, later], y[:, later])
        kernels.gemm(1, t.whole.H, y[:, later], w[:, later], beta=0)
        return w

    def update(self, k: Index) -> None:
        a, (left, right) = self.a, self.factors
        i, j = a.rows.after(k), a.cols.after(k)
        left, right = a.my_part(left, a.rows), a.my_part(right, a.cols)
        self.kernels.gemm(-1, left[:, i].H, right[:, j], a[i, j])

    def store(self, k: Index, panel: Buffer, target: Tiled) -> None:
        rows = target.rows.onward(k)
        self.kernels.copy(
            target.my_part(panel, target.rows)[:, rows].H, target[rows, target.cols.at(k)]
        )


@phase("reduce_to_band")
def reduce_hermitian(matrix: Matrix, kernels: Kernels, width: int) -> tuple[Matrix, jax.Array]:
    """For A = Q B Q^H, B's lower triangle with the reflectors below it, and their scalars.

    `width` divides a tile. All of A is read.
    """
    r = _Reduction(matrix, kernels, width)
    a, (left, right) = r.a, r.factors
    scalars = Buffer.zeros((r.whole.tiles, width), a.dtype)

    def narrow_step(panel: Buffer, k: Index, c: Index) -> None:
        j = k * r.steps + c
        top, earlier = j + 1, r.pending.before(2 * c)
        _, v, tau = r.factor(0, panel, c, j, top, earlier)
        scalars.write((j, 0), tau[None])
        # A -= V W^H + W V^H, with W = A V T - V (T^H V^H A V T) / 2
        rest = r.whole.onward(top)
        t = triangle(v[:, rest], tau, kernels)
        w = r.project(0, v, t, j, top, earlier)
        inner, half = (Buffer.zeros((width, width), a.dtype) for _ in range(2))
        kernels.gemm(1, w[:, rest], v[:, rest].H, inner.whole, beta=0)
        kernels.gemm(0.5, inner.whole, t.whole, half.whole, beta=0)
        kernels.gemm(-1, half.whole, v[:, rest], w[:, rest])
        left.write((2 * c * width, 0), jnp.concatenate([v.array, w.array]))
        right.write((2 * c * width, 0), jnp.concatenate([w.array, v.array]))

    def step(k: Index) -> None:
        panel = a.whole_column(k)
        sweep(r.steps, lambda c: narrow_step(panel, k, c), panel, left, right, scalars)
        r.update(k)
        r.store(k, panel, a)

    sweep(a.rows.tiles, step, a, left, right, scalars)
    return a.matrix(), scalars.array.ravel()[: a.rows.size]


def diagonals(a: Matrix, width: int) -> jax.Array:
    """On every rank, the rows A(j, j), ..., A(j + width, j)."""
    n = a.shape[0]
    j = jnp.arange(n, dtype=jnp.uint32)[:, None]
    return a.entries(jnp.minimum(j + jnp.arange(width + 1, dtype=jnp.uint32), n - 1), j)


@phase("reduce_to_band")
def reduce_general(
    matrix: Matrix, kernels: Kernels, width: int, *, keep: bool
) -> tuple[jax.Array, list[tuple[Matrix, jax.Array]]]:
    """For a square A = Q B P^H, the `diagonals` of the lower band B^H.

    With `keep`, also the reflectors of Q and of P, with their scalars. P's begin `width` rows below
    the diagonal.
    """
    r = _Reduction(matrix, kernels, width)
    a, n = r.a, matrix.shape[0]
    kept = [a, Tiled(matrix.with_local(jnp.zeros_like(a.array)), kernels)] * keep
    # For each column of B^H: its entries in two blocks, and then a scalar of Q and one of P.
    found = Buffer.zeros((r.whole.size, 2 * width + 2), a.dtype)

    def narrow_step(panels: list[Buffer], k: Index, c: Index) -> None:
        j, blocks, scalars = k * r.steps + c, [], []
        for side, top in enumerate((j, j + 1)):
            slot = 2 * c + side
            stored, v, tau = r.factor(side, panels[side], c, j, top, r.pending.before(slot))
            t = triangle(v[:, r.whole.onward(top)], tau, kernels)
            y = r.project(side, v, t, j, top, r.pending.before(slot))
            r.factors[side].write((slot * width, 0), v.array)
            r.factors[1 - side].write((slot * width, 0), y.array)
            block = jax.lax.dynamic_slice_in_dim(stored, jnp.uint32(top * width), width, axis=1)
            blocks.append(block.conj() if side else block.T)
            scalars.append(tau[:, None])
        found.write((j * width, 0), jnp.concatenate(blocks + scalars, axis=1))

    def step(k: Index) -> None:
        panels = [a.whole_column(k), a.whole_row(k)]
        sweep(r.steps, lambda c: narrow_step(panels, k, c), *panels, *r.factors, found)
        r.update(k)
        for panel, target in zip(panels, kept, strict=False):
            r.store(k, panel, target)

    sweep(a.rows.tiles, step, *(kept or [a]), *r.factors, found)
    i = jnp.arange(width, dtype=jnp.uint32)[:, None]
    band = found.array.reshape(-1, width, 2 * width + 2)
    band = band.at[:, i, i + jnp.arange(width + 1, dtype=jnp.uint32)].get(mode="promise_in_bounds")
    sides = [(x.matrix(), found.array[:n, 2 * width + side]) for side, x in enumerate(kept)]
    return band.reshape(-1, width + 1)[:n], sides
