"""Cuppen's divide and conquer for a tridiagonal matrix, with its eigenvectors left as a product.

Each merge needs only the first and last rows of its halves' eigenvectors, so all the eigenvalues,
and a description of all the vectors, take O(n^2) time and O(n log n) memory. From that, each rank
multiplies out the eigenvectors that it wants, with no communication.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..._layout import Index, blank, ceil_div
from ..._phases import phase
from .product import dot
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
    bound = abs(diagonal).max() + 2 * abs(subdiagonal).max(initial=0)
    bound = jnp.where(bound > 0, bound, 1)
    # The norm is now at most 1, so the padding's eigenvalues come last.
    d = jnp.pad(diagonal / bound, (0, size - n), constant_values=2).reshape(-1, leaf)
    e = jnp.pad(subdiagonal / bound, (0, size - n + 1)).reshape(-1, leaf)

    # T = the leaves + the sum over the cuts of |e| u u^T, with u = (..., 1, sign(e), ...).
    cuts = e[:, -1]
    d = d.at[:, -1].add(-abs(cuts)).at[1:, 0].add(-abs(cuts[:-1]))
    below = e[:, None, :] * jnp.eye(leaf, k=-1, dtype=dtype)
    values, leaves = jnp.linalg.eigh(d[:, None, :] * jnp.eye(leaf, dtype=dtype) + below + below.mT)

    def join(values: jax.Array, ends: jax.Array, cut: Index) -> tuple[Merge, jax.Array]:
        (first, left), (right, last) = ends
        z = jnp.concatenate([left, jnp.where(cut < 0, -right, right)])
        rows = jnp.block([[first, jnp.zeros_like(last)], [jnp.zeros_like(first), last]])
        return merge(values.ravel(), z, abs(cut), rows, leaf)

    merges, ends = [], leaves[:, jnp.array([0, leaf - 1])]
    for _ in range(levels):
        pairs = (x.reshape(-1, 2, *x.shape[1:]) for x in (values, ends))
        level, ends = lax.map(lambda pair: join(*pair), (*pairs, cuts[::2]))
        merges.append(level)
        values, cuts = level.origin + level.offset, cuts[1::2]
    order = jnp.argsort(values.ravel())[:n].astype(jnp.int32)
    return Spectrum(bound * values.ravel()[order], order, leaves, merges)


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
