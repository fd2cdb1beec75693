"""Substitution in Sylvester equations of upper triangular matrices, and in U^2 = T.

This is the method of Bartels and Stewart, in tiles that end where they cut no 2x2 block. It takes
m n (m + n) flops. Each tile takes one collective, and is solved by every rank. Rows and columns
have tags, as in xla_ext/common/schur.h.
"""

import jax
import jax.numpy as jnp

from .._jax.buffers import after
from .._jax.fusion import item, slice_in_dim
from .._jax.phases import phase
from .._kernels import Buffer, NativeKernels, dot, iterate, schur
from .._layout import Index, Matrix
from .rows import Rows, span, within


class _Triangle(Rows):
    def __init__(self, t: Matrix, tags: Matrix, size: int, kernels: NativeKernels):
        super().__init__(t)
        self.size, self.kernels = min(size, self.height), kernels
        self.paired = jnp.append(self.band(-1)[:, 0] != 0, False)  # whether a row ends a 2x2 block
        self.tags = jnp.pad(tags.replicated().local, ((0, self.height - t.shape[0]), (0, 0)))

    def tile(self, lo: Index, hi: Index) -> tuple[Index, jax.Array, jax.Array]:
        """Where a window that holds these rows begins, which of its rows they are, and its tags."""
        start = jnp.minimum(lo, self.height - self.size)
        inside = within(self.size, lo - start, hi - start)
        return start, inside, slice_in_dim(self.tags, start, self.size)

    def stop_after(self, lo: Index) -> Index:
        hi = jnp.minimum(lo + self.size, self.shape[0])
        return hi - item(self.paired, hi)

    def substitute(
        self, stop: Index, x: Buffer, b: jax.Array, tags: jax.Array, *, discrete: bool = False
    ) -> Buffer:
        """Solves for the rows before `stop` of a panel, whose tile of B is given. Returns A X."""
        size, ax = self.size, Buffer(jnp.zeros_like(x.array))
        mine = size // self.ranks, len(b)

        def step(hi: Index) -> Index:
            lo = jnp.maximum(hi - size, 0)
            lo += item(self.paired, lo)
            start, inside, own = self.tile(lo, hi)
            corner = self.first(start), 0
            old, known = x.read(corner, mine), ax.read(corner, mine)
            diagonal = self.read((corner[0], start), (mine[0], size))
            both = jnp.hstack([diagonal, old - (dot(known, b) if discrete else known)])
            both = jnp.where(inside[:, None], self.in_order(self.stacked(both), start), 0)
            a, c = jnp.where(inside, both[:, :size], 0), both[:, size:]
            new = schur.sylvester(self.kernels, c, a, b, own, tags, discrete=discrete)
            x.write(
                corner, jnp.where(self.share(inside, start)[:, None], self.share(new, start), old)
            )
            rows, cols = self.rows(0, hi), span(start, start + size)
            self.kernels.gemm(1, self[rows, cols], Buffer(new).whole, ax[rows, :])
            return lo

        iterate(lambda hi: hi > 0, step, jnp.int32(stop), self, x, ax)
        return ax


@phase("substitute")
def solve(
    *matrices: Matrix, discrete: bool, sizes: tuple[int, int], kernels: NativeKernels
) -> Matrix:
    """From C, A, B and their tags, the X of A X + X B = C, or if `discrete` of A X B - X = C."""
    c = Rows(matrices[0])
    # By now C's blocks are free, for one of these to take.
    triangles = [t.with_local(after(t.local, c.array)) for t in matrices[1:3]]
    a, b = (_Triangle(triangles[i], matrices[3 + i], sizes[i], kernels) for i in range(2))

    def step(lo: Index) -> Index:
        hi = b.stop_after(lo)
        start, inside, tags = b.tile(lo, hi)
        strip = b.in_order(b.strip(start, b.size), start)
        tile = jnp.where(inside[:, None] & inside, slice_in_dim(strip, start, b.size, 1), 0)
        old = c.columns(start, b.size)
        x = Buffer(jnp.where(inside, old, 0))
        ax = a.substitute(a.shape[0], x, tile, tags, discrete=discrete)
        c.write((0, start), jnp.where(inside, x.array, old))
        later = span(hi, b.shape[0])
        kernels.gemm(-1, (ax if discrete else x).whole, Buffer(strip)[:, later], c[:, later])
        return hi

    iterate(lambda lo: lo < b.shape[0], step, jnp.int32(0), a, b, c)
    return c.matrix()


@phase("square_root")
def square_root(t: Matrix, tags: Matrix, size: int, kernels: NativeKernels) -> Matrix:
    """For a complex triangular T whose diagonal holds the roots already."""
    u = _Triangle(t, tags, size, kernels)

    def step(lo: Index) -> Index:
        hi = jnp.minimum(lo + u.size, u.shape[0])
        start, inside, tags = u.tile(lo, hi)
        old, square = u.columns(start, u.size), inside[:, None] & inside
        x = Buffer(jnp.where(inside, old, 0))
        corner = u.first(start), 0
        tile = u.in_order(u.stacked(x.read(corner, (u.size // u.ranks, u.size))), start)
        root = schur.square_root(kernels, jnp.where(square, tile, 0), tags)
        x.write(corner, u.share(jnp.where(square, root, tile), start))
        # U(:lo, :lo) X + X U(lo:hi, lo:hi) = T(:lo, lo:hi), where no entry is left out.
        u.substitute(lo, x, root, tags.at[:, 0].add(-1))
        u.write((0, start), jnp.where(inside, x.array, old))
        return hi

    iterate(lambda lo: lo < u.shape[0], step, jnp.int32(0), u)
    return u.matrix()
