"""Which eigenvalues or singular values are repeated, and a basis in which that shows.

Within a cluster of repeated values any orthonormal basis will do. The one that a solver returns
often shares the matrix's structure, and then a function of the cluster's span and a function that
depends on the basis can have the very same cotangents. In a generic basis they do not, so every
derivative rule that must tell them apart works in one.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._jax.shardings import per_column, per_row
from .._kernels.draws import generator
from .lowering import Site
from .matmul import Matmul
from .routine import Typed


def resolution(dtype: Any) -> float:
    """The relative gap above which two values are never repeated: 27 eps, or 4096 in double."""
    return float(jnp.finfo(dtype).eps) ** 0.75 / 2


def table_type(size: int, dtype: Any) -> Typed:
    return Typed((size, 3), jnp.finfo(dtype).dtype)


def tabulate(values: jax.Array, vectors: jax.Array) -> jax.Array:
    """For sorted values, a row for each: itself, its uncertainty, and the number of its cluster.

    A value is uncertain by the rounding of those rows of the matrix in which its vector lies. So it
    is good to its own last digits in a diagonal matrix, and to the matrix's norm in a dense one.
    """
    eps, sizes, weights = jnp.finfo(values.dtype).eps, abs(values), abs(vectors)
    largest, limit = sizes.max(-1, keepdims=True, initial=0), resolution(values.dtype)
    shares = sizes / jnp.where(largest > 0, largest, 1)
    row_norms = jnp.linalg.norm(weights * shares[..., None, :], axis=-1, keepdims=True)
    rounding = jnp.minimum(8 * eps * (weights * row_norms).sum(-2), limit) * largest
    radius = jnp.maximum(rounding, 8 * eps * sizes)
    reach = jnp.minimum(radius[..., 1:] + radius[..., :-1], limit * sizes[..., 1:])
    steps = jnp.cumsum(abs(jnp.diff(values)) > reach, -1, values.dtype)
    labels = jnp.concatenate([jnp.zeros_like(values[..., :1]), steps], -1)
    return jnp.stack([values, radius, labels], -1)


def live_pairs(table: jax.Array, values: jax.Array, like: jax.Array) -> "Pairs":
    """The pairs of a table, which has no derivative, with values that have one."""
    return Pairs(jnp.concatenate([values[..., None], table[..., 1:]], -1), like)


class Pairs:
    """How the values of a table stand to each other, as matrices that are sharded as `like` is.

    Each of `tied`, `close` and `near` takes in the one before, and leaves out the diagonal.
    `like` must not be a tangent, or the matrices would count as depending on it.
    """

    def __init__(self, table: jax.Array, like: jax.Array):
        self.values, self._radius, self._labels = (table[..., i] for i in range(3))
        self.table, self.eps, self._like = table, float(jnp.finfo(table.dtype).eps), like

    def combine(self, operation: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
        """operation(x[j], x[i]) at row i and column j."""
        return operation(per_column(x, self._like), per_row(x, self._like))

    @functools.cached_property
    def gaps(self) -> jax.Array:
        return self.combine(jnp.subtract, self.values)

    @functools.cached_property
    def diagonal(self) -> jax.Array:
        return self.combine(jnp.equal, jnp.arange(self.values.shape[-1], dtype=jnp.int32))

    @functools.cached_property
    def uncertainty(self) -> jax.Array:
        return self.combine(jnp.add, self._radius)

    @functools.cached_property
    def tied(self) -> jax.Array:
        """Equal to their own relative accuracy."""
        return self.combine(jnp.equal, self._labels) & ~self.diagonal

    @functools.cached_property
    def close(self) -> jax.Array:
        """Perhaps equal, and parted only by the rounding of larger entries."""
        return self.tied | ((abs(self.gaps) <= self.uncertainty) & ~self.diagonal)

    @functools.cached_property
    def near(self) -> jax.Array:
        """So near that a divided difference loses half of its digits."""
        reach = self.eps**0.5 * self.combine(jnp.maximum, abs(self.values))
        return self.close | ((abs(self.gaps) <= reach) & ~self.diagonal)


def quotient(x: jax.Array | int, y: jax.Array, valid: jax.Array) -> jax.Array:
    """x / y where valid, and zero elsewhere, with no NaN on the way."""
    return jnp.where(valid, x / jnp.where(valid, y, 1), 0)


def generic_basis(
    site: Site, table: jax.Array, like: jax.Array, *, apart: jax.Array | bool = False
) -> Callable[..., jax.Array]:
    """The function that takes vectors, as columns or as `rows`, to a generic basis of each cluster.

    It applies one Householder reflector to each, and leaves the vectors of other values as they
    are. Clusters that are marked `apart` get another reflector.
    """
    n, pairs = table.shape[-2], Pairs(table, like)
    # Neighbours differ in size and phase, so that a pair is not merely exchanged.
    draws = generator().random((2, n))
    sizes = np.where(np.arange(n) % 2, 0.3, 1) * (1 + draws[0] / 4)
    phases = np.exp(1j * (0.9 * np.arange(n) + draws[1] / 4)) if jnp.iscomplexobj(like) else 1
    other, usual = (jnp.asarray(x * phases, like.dtype) for x in (sizes**2, sizes))
    u = jnp.where(apart, other, usual)
    others = jnp.where(pairs.tied, per_column(abs(u) ** 2, like), 0).sum(-1)
    unit = jnp.where(others > 0, u / jnp.sqrt(others + abs(u) ** 2), 0)
    outer = pairs.combine(lambda column, row: row * column.conj(), unit)
    reflector = pairs.diagonal - 2 * jnp.where(pairs.tied | pairs.diagonal, outer, 0)
    return lambda x, rows=False: Matmul().compute(
        site, *((reflector, x) if rows else (x, reflector))
    )
