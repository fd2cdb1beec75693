"""Cuppen's divide and conquer for a tridiagonal matrix, with its eigenvectors left as a product.

Each merge needs only the first and last rows of its halves' eigenvectors, so all the eigenvalues,
and a description of all the vectors, take O(n^2) time and O(n log n) memory. From that, each rank
multiplies out the eigenvectors that it wants, with no communication.

Each leaf and each merge has its own scale, so the small part of a graded or block-diagonal matrix
is not lost in the rounding of the large part.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import blank
from .._jax.phases import phase
from .._kernels import dot, spectra
from .._layout import Index, ceil_div
from .secular import Merge, merge


class Spectrum(NamedTuple):
    values: jax.Array  # ascending
    order: jax.Array  # the column of the product that each belongs to
    leaves: jax.Array  # eigenvectors of the diagonal blocks
    merges: list[Merge]  # level by level, from the leaves up


@phase("divide_and_conquer")
def solve(diagonal: jax.Array, subdiagonal: jax.Array, largest_leaf: int) -> Spectrum:
    n, dtype = len(diagonal), diagonal.dtype
    levels = max(0, math.ceil(math.log2(n / largest_leaf)))
    leaf = ceil_div(n, 1 << levels)
    size = leaf << levels
    d, e = (jnp.pad(x, (0, size - len(x))).reshape(-1, leaf) for x in (diagonal, subdiagonal))
    real = jnp.arange(size).reshape(-1, leaf) < n

    # T = the leaves + the sum over the cuts of |e| u u^T, with u = (..., 1, sign(e), ...).
    cuts = e[:, -1]
    d = d.at[:, -1].add(-abs(cuts)).at[1:, 0].add(-abs(cuts[:-1]))
    # The padding's eigenvalues come last in their leaf, and then take no part in any merge.
    bound = abs(d).max(1, keepdims=True) + 2 * abs(e[:, :-1]).max(1, keepdims=True, initial=0)
    d = jnp.where(real, d, jnp.where(bound > 0, 2 * bound, 1))
    below = e[:, None, :] * jnp.eye(leaf, k=-1, dtype=dtype)
    values, leaves = spectra.eigh(d[:, None, :] * jnp.eye(leaf, dtype=dtype) + below + below.mT)
    values = jnp.where(real, values, jnp.inf)

    def join(values: jax.Array, ends: jax.Array, cut: Index) -> tuple[Merge, jax.Array, jax.Array]:
        (first, left), (right, last) = ends
        z = jnp.concatenate([left, jnp.where(cut < 0, -right, right)])
        rows = jnp.block([[first, jnp.zeros_like(last)], [jnp.zeros_like(first), last]])
        return merge(values.ravel(), z, abs(cut), rows, leaf)

    merges, ends = [], leaves[:, jnp.array([0, leaf - 1])]
    for _ in range(levels):
        pairs = (x.reshape(-1, 2, *x.shape[1:]) for x in (values, ends))
        level, values, ends = lax.map(lambda pair: join(*pair), (*pairs, cuts[::2]))
        merges.append(level)
        cuts = cuts[1::2]
    order = jnp.argsort(values.ravel())[:n].astype(jnp.int32)
    # NaN sorts after the padding, and must not be dropped in its place.
    values = jnp.where(jnp.isnan(values).any(), jnp.nan, values.ravel()[order])
    return Spectrum(values, order, leaves, merges)


@phase("eigenvectors")
def vectors(spectrum: Spectrum, wanted: jax.Array) -> jax.Array:
    """The eigenvectors with these numbers, as columns."""
    count, leaf, _ = spectrum.leaves.shape
    index, columns = jnp.arange(count * leaf, dtype=jnp.int32), spectrum.order[wanted]
    if not spectrum.merges:
        return spectrum.leaves[0][:, columns]

    def multiply(level: Merge, x: jax.Array) -> jax.Array:
        """The level's block-diagonal matrix times x, with a few of its rows formed at a time."""
        halves = x.reshape(*level.poles.shape, -1)
        inner = index[: halves.shape[1]]

        def some_rows(c: Index, result: jax.Array) -> jax.Array:
            rows = jax.vmap(lambda one: one.entries(c * leaf + index[:leaf], inner))(level)
            return lax.dynamic_update_slice_in_dim(result, dot(rows, halves), c * leaf, axis=1)

        steps = jnp.int32(0), jnp.int32(len(inner) // leaf)
        return lax.fori_loop(*steps, some_rows, blank(halves.shape, x)).reshape(x.shape)

    *lower, top = spectrum.merges
    x = jax.tree.map(lambda field: field[0], top).entries(index, columns)
    for level in reversed(lower):
        x = multiply(level, x)
    return dot(spectrum.leaves, x.reshape(count, leaf, -1)).reshape(x.shape)[: len(spectrum.values)]
