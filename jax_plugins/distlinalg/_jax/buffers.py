"""Keeps XLA from copying a shard, or from holding one for longer than it is needed.

XLA orders work by data alone, fuses across what a reader takes for separate steps, merges equal
constants, and hoists out of loops whatever it can. Each of those can cost a whole buffer.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .fusion import loop, slice_in_dim, update_in_dim

_MOST_STRIPS = 32
_SMALLEST_STRIP = 1 << 14  # entries


def after[T](x: T, *earlier: Any) -> T:
    """x, to be used only once `earlier` exists. Work on it then stays inside a loop or a branch."""
    return lax.optimization_barrier((x, earlier))[0]


def read_first[T](array: jax.Array, read: T) -> tuple[jax.Array, T]:
    """Finishes a read before the array is overwritten. For a later read XLA would keep a copy."""
    return lax.optimization_barrier((array, read))


def materialized[T](x: T) -> T:
    """With a reshape fused into it, an elementwise step that follows could not work in place."""
    return lax.optimization_barrier(x)


def unfused(block: jax.Array) -> jax.Array:
    """XLA:GPU fuses a bare slice into the call beside it, which then no longer works in place."""
    return jnp.where(lax.optimization_barrier(True), block, 0)


def blank(shape: tuple[int, ...], *earlier: jax.Array) -> jax.Array:
    """An array to overwrite, allocated once these matrices exist and not as the program starts."""
    return jnp.broadcast_to(sum(x[0, 0] for x in earlier), shape)


def full(shape: tuple[int, ...], value: float, dtype: Any, *earlier: Any) -> jax.Array:
    """A constant that is made anew once `earlier` exists, and not kept from before a loop."""
    return jnp.broadcast_to(after(jnp.asarray(value, dtype), *earlier), shape)


def in_strips(
    x: jax.Array, axis: int, f: Callable[[jax.Array, Any], jax.Array], *, sent: bool = False
) -> jax.Array:
    """Replaces each strip of x, cut along `axis`, by f of it and its start.

    An elementwise step cannot reuse the buffer of a loop or of an aliased call, but a loop can. A
    strip that f has `sent` through a collective is read by then, which saves a pass over it.
    """
    size = x.shape[axis]
    most = min(_MOST_STRIPS, x.size // _SMALLEST_STRIP, size)
    if most <= 1:
        return f(x, 0)
    count = next((c for c in range(most, most // 2, -1) if size % c == 0), most)

    def step(x: jax.Array, start: Any, width: int) -> jax.Array:
        strip = f(slice_in_dim(x, start, width, axis), start)
        x, strip = (x, strip) if sent else read_first(x, strip)
        return update_in_dim(x, strip, start, axis)

    width = -(-size // count)
    x = loop(range(0, size - width + 1, width), lambda start, x: step(x, start, width), x)
    return step(x, size - size % width, size % width) if size % width else x
