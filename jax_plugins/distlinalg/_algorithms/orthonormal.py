"""Makes nearly orthonormal columns on one device orthonormal, by a step of Newton and Schulz."""

import math

import jax.numpy as jnp

from .._jax.buffers import read_first
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, sweep
from .._layout import Index, Matrix
from .low_precision import single
from .tiled import Tiled

_STRIPS = 8  # X is corrected in place, in up to so many.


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
    v.array, excess.array = read_first(v.array, excess.array)
    count = math.gcd(len(v.array), _STRIPS)
    shape = len(v.array) // count, size

    def correct(k: Index) -> None:
        strip, step = v.read((k * shape[0], 0), shape), Buffer.zeros(shape, low)
        kernels.gemm(-0.5, Buffer(strip.astype(low)).whole, excess.whole, step.whole, beta=0)
        v.write((k * shape[0], 0), strip + step.array)

    sweep(count, correct, v)
    return v.matrix()
