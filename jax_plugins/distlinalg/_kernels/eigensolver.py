"""The native kernels of the two-stage eigensolver and SVD. See xla_ext/common/eigensolver.cc."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from .._jax.phases import phase
from .._layout import Index, LocalAxis
from .interface import Buffer, Window
from .native import NativeKernels

WIDEST_BANDS = {"cpu": 32, "cuda": 64}

# The vectors of a tridiagonal matrix, or of one side of an upper bidiagonal one.
type Side = Literal["eigen", "left", "right"]


def _condensed(band: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((2, len(band)), jnp.finfo(band.dtype).dtype)


@phase("chase_bulges")
def chase(kernels: NativeKernels, band: jax.Array, q: Window, *, keep: bool) -> jax.Array:
    """The diagonal and the subdiagonal of a real tridiagonal Q^H B Q, as two rows.

    With `keep`, my share of Q's reflectors goes into the upper triangle of a matrix's tiles.
    """
    return kernels.call("chase", Buffer(band).whole, q, results=(_condensed(band),), keep=keep)[0]


@phase("chase_bulges")
def chase_general(kernels: NativeKernels, band: jax.Array, *reflectors: Window) -> jax.Array:
    """The same for a lower bidiagonal Q^H B P, with the tiles for Q and P, or with none."""
    tile = LocalAxis(1, 1, 1, 0).all()
    q, p = reflectors or (Buffer(band[:1, :1])[tile, tile] for _ in "QP")
    results = _condensed(band), jax.ShapeDtypeStruct(p.buffer.array.shape, band.dtype)
    keep = bool(reflectors)
    t, p.buffer.array = kernels.call(
        "chase_general", Buffer(band).whole, p, q, results=results, aliases={1: 2}, keep=keep
    )
    return t


def apply_sweeps(kernels: NativeKernels, row: Buffer, k: Index, width: int, x: Buffer) -> None:
    """Multiplies x by the reflectors in all of tile row k of such a triangle."""
    kernels.call("sweeps", row.whole, x.whole, indices={"panel": k}, width=np.int64(width))


@phase("divide_and_conquer")
def divide_and_conquer(
    kernels: NativeKernels, t: jax.Array, side: Side, first: Index, count: int
) -> tuple[jax.Array, jax.Array]:
    """All eigenvalues, ascending, or singular values, descending; `count` vectors from `first`."""
    n, number = t.shape[1], np.int64(get_args(Side.__value__).index(side))
    types = [jax.ShapeDtypeStruct(x, t.dtype) for x in ((n,), (n, count), (n, count))]
    values, x, _ = kernels.call_on_arrays(
        "divide_and_conquer", types, t, jnp.int32(first), side=number
    )
    return values, x


def bidiagonal_values(kernels: NativeKernels, t: jax.Array) -> jax.Array:
    """Descending, and each to high relative accuracy."""
    return kernels.call_on_arrays(
        "bidiagonal_values", jax.ShapeDtypeStruct(t.shape[1:], t.dtype), t
    )
