"""Elementwise steps on global arrays, which XLA keeps sharded. For use at lowering."""

import jax
import jax.numpy as jnp
from jax import lax


def offsets(a: jax.Array) -> jax.Array:
    """Column minus row, for each entry."""
    rows, cols = (lax.broadcasted_iota(jnp.int32, a.shape, d) for d in (a.ndim - 2, a.ndim - 1))
    return cols - rows


def nan_where(failed: jax.Array, x: jax.Array) -> jax.Array:
    """x, with NaN where `failed`, whose dimensions are the leading ones of x."""
    nan = complex("nan+nanj") if jnp.iscomplexobj(x) else float("nan")
    return jnp.where(jnp.expand_dims(failed, range(failed.ndim, x.ndim)), nan, x)


def spread_nan(x: jax.Array) -> jax.Array:
    """Makes all of a solution NaN where any of it is not finite, so that every device sees it."""
    return nan_where(~jnp.isfinite(x).all(-2, keepdims=True), x)
