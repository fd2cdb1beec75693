"""jaxlib's LU and substitution on CPUs, kept right for pivots near overflow.

OpenBLAS multiplies by a pivot's reciprocal, and XLA's threads flush that to zero if it is
subnormal. A complex one loses its smaller part much sooner. Powers of 2 keep such pivots in range.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.fusion import reduce_at_once
from .._kernels.failures import nan_where
from .._kernels.scaling import magnitudes, power_of_two

_REAL_SCALE = 0.25


def _huge(size: jax.Array) -> jax.Array:
    """Whether entries of this size might grow into such a pivot."""
    return size > jnp.finfo(size.dtype).max ** 0.75


def _scale(size: jax.Array, dtype: Any) -> jax.Array:
    """One that is safe for any pivot, where the size is huge."""
    limits = jnp.finfo(dtype)
    safe = limits.eps / 8 if jnp.issubdtype(dtype, jnp.complexfloating) else _REAL_SCALE
    return jnp.where(_huge(size), safe, 1).astype(size.dtype)


def _flushed(pivots: jax.Array) -> jax.Array:
    """Whether a part of the reciprocal that counts is subnormal."""
    limits, large = jnp.finfo(pivots.dtype), magnitudes(pivots)
    ratio = jnp.minimum(abs(pivots.real), abs(pivots.imag)) / large
    return jnp.where(ratio > limits.eps, ratio, 1) < large * limits.tiny


def lu(a: jax.Array) -> tuple[jax.Array, ...]:
    """A column's scale changes no pivot's place, and only that column of U."""
    size, limits = magnitudes(a), jnp.finfo(a.dtype)
    most, least = reduce_at_once(
        (-2,), (lax.max, size, 0), (lax.min, jnp.where(size > 0, size, jnp.inf), jnp.inf)
    )
    # A column's least entry may be a later pivot. If it leaves too little room, a loss gives NaN.
    room = jnp.minimum(power_of_two(limits.tiny / limits.eps / least), _REAL_SCALE)
    scale = jnp.maximum(_scale(most, a.dtype), room)[..., None, :]
    factors, pivots, order = lax.linalg.lu(a * scale)
    lost = _flushed(factors.diagonal(0, -2, -1)).any(-1)
    in_l = jnp.tri(a.shape[-2], a.shape[-1], -1, dtype=bool)
    return nan_where(lost, factors * jnp.where(in_l, 1, 1 / scale)), pivots, order


def substitute(
    solve: Callable[[jax.Array, jax.Array], jax.Array], t: jax.Array, b: jax.Array, *, adjoint: bool
) -> jax.Array:
    """Scales the equations. What that flushes is far too small to count beside their pivots."""
    diagonal = t.diagonal(0, -2, -1)

    def scaled(t: jax.Array, b: jax.Array) -> jax.Array:
        scale = _scale(magnitudes(diagonal), t.dtype)[..., None]
        return solve(t * (scale.mT if adjoint else scale), b * scale)

    if t.ndim > 2:  # A batch may be sharded, and then a branch would take a collective.
        return scaled(t, b)
    return lax.cond(_huge(magnitudes(diagonal)).any(), scaled, solve, t, b)
