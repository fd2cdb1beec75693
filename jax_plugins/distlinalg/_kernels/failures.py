"""What the diagonal of a factor tells, and how a failure shows."""

import jax
import jax.numpy as jnp


def nan_where(failed: jax.Array, x: jax.Array) -> jax.Array:
    """x, with NaN where `failed`, whose dimensions are the leading ones of x."""
    nan = complex("nan+nanj") if jnp.iscomplexobj(x) else float("nan")
    return jnp.where(jnp.expand_dims(failed, range(failed.ndim, x.ndim)), nan, x)


def first_bad(good: jax.Array, info: jax.Array | int = 0) -> jax.Array:
    """LAPACK's info: the position from 1 of the first False, or `info` if that is earlier, or 0."""
    n = good.shape[-1]
    first = jnp.where(good, n + 1, jnp.arange(1, n + 1, dtype=jnp.int32)).min(-1, initial=n + 1)
    return jnp.where((first > n) | ((info > 0) & (info < first)), info, first)


def lu_info(diagonal: jax.Array) -> jax.Array:
    return first_bad(jnp.isfinite(diagonal) & (diagonal != 0))


def lu_slogdet(diagonal: jax.Array, pivots: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A singular matrix still has a determinant. One that is not finite has NaN."""
    one = jnp.where(jnp.isfinite(diagonal).all(-1), 1, jnp.nan).astype(diagonal.real.dtype)
    swaps = (pivots != jnp.arange(pivots.shape[-1])).sum(-1)
    sign = jnp.sign(diagonal).prod(-1) * jnp.where(swaps % 2, -one, one)
    return sign, jnp.log(abs(diagonal)).sum(-1) * one


def unless_infinite(diagonal: jax.Array, x: jax.Array) -> jax.Array:
    """A solution, with NaN in the row of an infinite pivot, which would not show: 1 / inf is 0."""
    return nan_where(jnp.isinf(diagonal), x)
