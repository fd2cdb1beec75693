"""Eigenpairs by way of a band: A = Q1 B Q1^H, B = Q2 T Q2^H and T = Z W Z^T. Likewise the SVD.

Every rank chases the bulges of the whole band, in 6 n^2 flops to each unit of its width, and finds
T's eigenvalues. It keeps only its share of Q2, in the triangle of A that Q1 leaves free. Then it
forms its own columns of Z, and Q2 travels to them a tile row at a time. For k vectors, Z, Q2 and Q1
take about 2 n^2 k flops each; a GPU spends twice that on Q2, to have it as matrix products.

In the SVD, T is bidiagonal, and each side has its own three factors.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import after
from .._jax.fusion import reduce_at_once, squared_norm
from .._jax.phases import phase
from .._kernels import Buffer, NativeKernels, eigensolver, scaling, sweep
from .._kernels.spectra import SVD
from .._layout import Grid, Index, Layout, Matrix
from . import band, grading, householder, lu, orthonormal
from .tiled import Tiled


def _center(a: Matrix) -> jax.Array:
    """The diagonal's mean, if taking it away halves the square of the norm, or else zero.

    Each entry of the band is rounded by half of the sweeps, in proportion to its size. This shift
    is at most twice the smallest entry and has few digits, so that subtracting it is exact.
    """
    d, n = a.diagonal().real, a.shape[0]
    low, high, trace = reduce_at_once(
        (0,), (lax.min, d, jnp.inf), (lax.max, d, -jnp.inf), (lax.add, d, 0)
    )
    shift = jnp.clip(trace * (1 / n), 2 * jnp.minimum(high, 0), 2 * jnp.maximum(low, 0))
    digit = scaling.power_of_two(jnp.maximum(high, -low) * 2.0**-10)
    shift = jnp.trunc(shift / digit) * digit
    square = a.grid.sum(squared_norm(a.local, 0, 1))
    return jnp.where(2 * shift * (2 * trace - n * shift) > square, shift, 0)


@dataclasses.dataclass(frozen=True)
class TwoStages:
    """Works in tiles of order `block`, a multiple of the band's `width`."""

    kernels: NativeKernels
    subset: tuple[int, int]
    vectors: bool
    block: int
    width: int

    @property
    def method(self) -> str:
        return f"band of {self.width}, bulge chasing" + ", divide and conquer" * self.vectors

    def pairs(self, a: Matrix) -> tuple[jax.Array, Matrix | None]:
        """A `Heevx`."""
        a, center = a.cyclic(self.block), _center(a)
        a = a.with_local(a.local - center * a.identity().local)
        reduced, tau = band.reduce_hermitian(a, self.kernels, self.width)
        q = Tiled(reduced, self.kernels)
        diagonals = band.diagonals(reduced, self.width)
        t = eigensolver.chase(self.kernels, diagonals, q.tiles, keep=self.vectors)
        values, x = self._solve(t, "eigen", q, tau, self.width)
        return self._agreed(values + center, a.grid), x

    def triplets(self, a: Matrix, *unused: object) -> SVD:
        """For a square matrix that is `normalized`, with the `subset` counted from the largest."""
        grid, kernels, (rows, cols) = a.grid, self.kernels, grading.descending(a)
        for order in cols, rows:
            a = lu.permute(a.H.cyclic(self.block), order, kernels)
        diagonals, sides = band.reduce_general(a, kernels, self.width, keep=self.vectors)
        if not self.vectors:
            t = eigensolver.chase_general(kernels, diagonals)
            return SVD(self._agreed(eigensolver.bidiagonal_values(kernels, t), grid))
        (q, of_q), (p, of_p) = ((Tiled(x, kernels), tau) for x, tau in sides)
        t = eigensolver.chase_general(kernels, diagonals, p.tiles, q.tiles)
        values, v = self._solve(t, "right", p, of_p, self.width)
        vh = lu.permute(v, grading.inverse(cols), kernels).H
        # One side after the other, for less memory.
        _, u = self._solve(after(t, vh.stored), "left", q, of_q, 0)
        return SVD(self._agreed(values, grid), lu.permute(u, grading.inverse(rows), kernels), vh)

    def _agreed(self, values: jax.Array, grid: Grid) -> jax.Array:
        # The kernels round alike everywhere. Were that to fail, the ranks' vectors would clash.
        highest, lowest = grid.max(jnp.stack([values, -values]))
        return jnp.where(highest == -lowest, highest, jnp.nan)[slice(*self.subset)]

    def _solve(
        self, t: jax.Array, side: eigensolver.Side, q: Tiled, tau: jax.Array, shift: int
    ) -> tuple[jax.Array, Any]:
        """All of T's values, and Q1 Q2 Z for the subset."""
        grid, (lo, hi) = q.matrix().grid, self.subset
        columns = Layout.blocks((q.rows.size, hi - lo), (1, grid.size))
        share = columns.lines(grid.rank())[1]
        values, z = eigensolver.divide_and_conquer(
            self.kernels, t, side, lo + share.me * share.block, share.block * self.vectors
        )
        if not self.vectors:
            return values, None
        x = Matrix(self._apply_bulges(q, z.astype(q.dtype)), columns, grid).cyclic(self.block)
        x = householder.apply(q.matrix(), tau, x, self.kernels, shift=shift)
        # Q2 leaves the vectors up to three times less orthogonal than one GPU's library does.
        cheap = self.kernels.on_gpu and grid.size == 1
        return values, orthonormal.polished(x, self.kernels) if cheap else x

    @phase("apply_bulges")
    def _apply_bulges(self, q: Tiled, z: jax.Array) -> jax.Array:
        """Q2 Z, for whole columns of Z."""
        x = Buffer(z)

        def step(k: Index) -> None:
            row = Tiled(q.matrix(), self.kernels).whole_row(k)
            eigensolver.apply_sweeps(self.kernels, row, k, self.width, x)

        sweep(q.rows.tiles, step, x, reverse=True)
        return x.array
