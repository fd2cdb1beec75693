"""Elementwise steps on global arrays, which XLA keeps sharded. For use at lowering."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.fusion import total
from .._kernels.failures import nan_where


def indices(a: jax.Array) -> list[jax.Array]:
    """The row and the column of each entry."""
    return [lax.broadcasted_iota(jnp.int32, a.shape, d) for d in (a.ndim - 2, a.ndim - 1)]


def offsets(a: jax.Array) -> jax.Array:
    """Column minus row, for each entry."""
    rows, cols = indices(a)
    return cols - rows


def diagonal(a: jax.Array, offset: int = 0) -> jax.Array:
    """Entry (i, i + offset) for each row i, or zero. `jnp.diagonal` would gather the matrix."""
    return total(jnp.where(offsets(a) == offset, a, 0), -1)


def matvec(a: jax.Array, x: jax.Array) -> jax.Array:
    return total(a * x[..., None, :], -1)


def with_diagonal(a: jax.Array, values: jax.Array) -> jax.Array:
    return jnp.where(offsets(a) == 0, values[..., None], a)


def shifted(a: jax.Array, by: int, axis: int) -> jax.Array:
    """Each entry moves on by so many places along the axis, and zeros move in."""
    edges = [(by, -by, 0) if d == axis % a.ndim else (0, 0, 0) for d in range(a.ndim)]
    return lax.pad(a, a.dtype.type(0), edges)


def finite_or_nan(x: jax.Array) -> jax.Array:
    return nan_where(total(x - x, -2, -1) != 0, x)


def spread_nan(x: jax.Array) -> jax.Array:
    """Makes all of a solution NaN where any of it is not finite, so that every device sees it."""
    return nan_where(~jnp.isfinite(x).all(-2, keepdims=True), x)


def whole_batch(operands: Sequence[jax.Array]) -> list[jax.Array]:
    """The operands, with those that the batch shares broadcast along it."""
    batch = jnp.broadcast_shapes(*(x.shape[:-2] for x in operands))
    return [jnp.broadcast_to(x, batch + x.shape[-2:]) for x in operands]
