"""Makes nearly orthonormal columns on one device orthonormal, by a step of Newton and Schulz."""

import jax.numpy as jnp

from .._jax.phases import phase
from .._kernels import Buffer, Kernels, sweep
from .._layout import Index, Matrix
from .low_precision import single
from .tiled import Tiled


@phase("orthonormalize")
def polished(x: Matrix, kernels: Kernels) -> Matrix:
    """X + X (I - X^H X) / 2, for X in tiles. Single precision will do for the small second term."""
    v, low = Tiled(x, kernels), single(x.stored.dtype)
    cols, size = v.cols, v.cols.local_size
    gram = Buffer.zeros((size, size), v.dtype)
    kernels.herk(1, v[:, cols.all()].H, v[:, cols.all()], gram[cols.all(), cols.all()])
    upper = jnp.triu(gram.array, 1).astype(low)
    lack = 1 - (v.array * v.array.conj()).real.sum(0)  # A product's running sum would round more.
    excess = Buffer(upper + upper.conj().T - jnp.eye(size, dtype=low) * lack.astype(low))
    rounded, step = Buffer(v.array.astype(low)), Buffer.zeros(v.array.shape, low)

    # A whole product on tensor cores would take three more matrices of workspace.
    def add(k: Index) -> None:
        kernels.gemm(-0.5, rounded[:, cols.at(k)], excess[cols.at(k), :], step.whole)

    sweep(cols.tiles, add, step)
    return x.with_local(v.array + step.array)
