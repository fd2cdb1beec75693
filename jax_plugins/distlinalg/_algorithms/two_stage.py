"""Eigenpairs by way of a band: A = Q1 B Q1^H, B = Q2 T Q2^H and T = Z W Z^T.

Every rank chases the bulges of the whole band, in 6 n^2 flops to each unit of its width, and finds
T's eigenvalues. It keeps only its share of Q2, in the triangle of A that Q1 leaves free. Then it
forms its own columns of Z, and Q2 travels to them a tile row at a time. For k vectors, Z, Q2 and Q1
take about 2 n^2 k flops each; a GPU spends twice that on Q2, to have it as matrix products.
"""

import jax
import jax.numpy as jnp

from .._jax.phases import phase
from .._kernels import Buffer, NativeKernels, eigensolver, sweep
from .._layout import Index, Layout, Matrix
from . import band, householder
from .tiled import Tiled


def pairs(
    a: Matrix,
    kernels: NativeKernels,
    *,
    subset: tuple[int, int],
    vectors: bool,
    block: int,
    width: int,
) -> tuple[jax.Array, Matrix | None]:
    """A `Heevx` that works in tiles of order `block`, a multiple of the band's `width`."""
    grid, n, (lo, hi) = a.grid, a.shape[0], subset
    reduced, tau = band.reduce(a.cyclic(block), kernels, width)
    reflectors = Tiled(reduced, kernels)
    with jax.named_scope("chase_bulges"):
        tiles = reflectors[reflectors.rows.all(), reflectors.cols.all()]
        t = eigensolver.chase(kernels, band.diagonals(reduced, width), tiles, keep=vectors)
    columns = Layout.blocks((n, hi - lo), (1, grid.size))
    share = columns.lines(grid.rank())[1]
    with jax.named_scope("divide_and_conquer"):
        values, z = eigensolver.stedc(
            kernels, t, lo + share.me * share.block, share.block * vectors
        )
    # The kernels round alike everywhere. Were that to fail, the ranks' vectors would clash.
    highest, lowest = grid.max(jnp.stack([values, -values]))
    values = jnp.where(highest == -lowest, highest, jnp.nan)[lo:hi]
    if not vectors:
        return values, None
    z = _apply_bulges(reflectors, z.astype(reflectors.dtype), kernels, width)
    x = Matrix(z, columns, grid).cyclic(block)
    return values, householder.apply(reflectors.matrix(), tau, x, kernels, shift=width)


@phase("apply_bulges")
def _apply_bulges(a: Tiled, z: jax.Array, kernels: NativeKernels, width: int) -> jax.Array:
    """Q2 Z, for whole columns of Z."""
    x, whole = Buffer(z), a.cols.undivided()

    def step(k: Index) -> None:
        row = Buffer.zeros((a.rows.block, whole.local_size), a.dtype)
        kernels.copy(a[a.rows.at(k), a.cols.onward(k)], row[:, whole.onward(k)])
        eigensolver.apply_sweeps(kernels, Buffer(a.grid.sum(row.array)), k, width, x)

    sweep(a.rows.tiles, step, x, reverse=True)
    return x.array
