"""The two-stage eigensolver's native kernels. See xla_ext/common/eigensolver.cc."""

import jax
import jax.numpy as jnp
import numpy as np

from .._layout import Index
from .interface import Buffer, Window
from .native import NativeKernels

WIDEST_BANDS = {"cpu": 32, "cuda": 64}


def chase(kernels: NativeKernels, band: jax.Array, tiles: Window, *, keep: bool) -> jax.Array:
    """The diagonal and the subdiagonal of a real tridiagonal Q^H B Q, as two rows.

    With `keep`, my share of Q's reflectors goes into the upper triangle of a matrix's `tiles`.
    """
    diagonals = jax.ShapeDtypeStruct((2, len(band)), jnp.finfo(band.dtype).dtype)
    return kernels._call("chase", Buffer(band).whole, tiles, results=(diagonals,), keep=keep)[0]


def apply_sweeps(kernels: NativeKernels, row: Buffer, k: Index, width: int, x: Buffer) -> None:
    """Multiplies x by the reflectors in all of tile row k of that triangle."""
    kernels._call("sweeps", row.whole, x.whole, indices={"panel": k}, width=np.int64(width))


def stedc(
    kernels: NativeKernels, diagonals: jax.Array, first: Index, count: int
) -> tuple[jax.Array, jax.Array]:
    """A tridiagonal matrix's eigenvalues, and `count` vectors from `first` on."""
    n = diagonals.shape[1]
    types = [jax.ShapeDtypeStruct(x, diagonals.dtype) for x in ((n,), (n, count), (n, count))]
    call = jax.ffi.ffi_call("distlinalg_stedc_v1" + "_deferred" * kernels.deferred, types)
    values, vectors, _ = call(diagonals, jnp.int32(first), peers=np.int64(kernels.peers))
    return values, vectors
