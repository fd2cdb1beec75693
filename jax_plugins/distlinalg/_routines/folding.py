"""Merges a batch into a matrix's rows or columns, so that a shared matrix serves it in one call."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .lowering import Site


def shared_dimensions(x: Any, other: Any) -> tuple[int, ...]:
    """The batch dimensions along which `other` varies and x does not."""
    return tuple(d for d in range(x.ndim - 2) if x.shape[d] == 1 != other.shape[d])


def _places(site: Site, count: int, axis: int) -> range:
    """Where batch dimensions go beside a side. What is sharded must vary slowest, to stay so."""
    end = axis + site.by_sides
    return range(end - count, end)


def fold(site: Site, x: jax.Array, dimensions: Sequence[int], axis: int) -> jax.Array:
    """Merges batch dimensions into the rows (axis -2) or columns (-1), leaving them of size 1."""
    if not dimensions:
        return x
    shape = [1 if d in dimensions else size for d, size in enumerate(x.shape)]
    shape[axis] *= math.prod(x.shape[d] for d in dimensions)
    return jnp.moveaxis(x, dimensions, _places(site, len(dimensions), axis)).reshape(shape)


def unfold(site: Site, x: jax.Array, dimensions: Sequence[int], axis: int, like: Any) -> jax.Array:
    """Undoes `fold`, where `like` has the sizes of the dimensions that were merged."""
    if not dimensions:
        return x
    places = _places(site, len(dimensions), axis)
    shape = list(x.squeeze(tuple(dimensions)).shape)
    shape[axis] = like.shape[axis]
    at = len(shape) + places.stop
    shape[at:at] = [like.shape[d] for d in dimensions]
    return jnp.moveaxis(x.reshape(shape), places, dimensions)
