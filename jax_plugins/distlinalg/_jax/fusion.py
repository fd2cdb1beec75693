"""Keeps programs small. XLA:CPU compiles each fusion on its own, and maps memory for each.

It ends a fusion at every division and at each stage of a long reduction, and `jax.numpy` adds one
for each index that might be negative. These forms have none of those.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

slice_in_dim = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
update_in_dim = functools.partial(lax.dynamic_update_slice_in_dim, allow_negative_indices=False)


def item(x: Any, index: Any, axis: int = 0) -> jax.Array:
    """x[index] along this axis."""
    return lax.dynamic_index_in_dim(x, index, axis, keepdims=False, allow_negative_indices=False)


def take(x: jax.Array, index: jax.Array, axis: int = 0) -> jax.Array:
    return jnp.take(x, index.astype(jnp.uint32), axis, mode="clip")


def reduce_at_once(
    axes: tuple[int, ...], *reductions: tuple[Callable[..., Any], jax.Array, float]
) -> tuple[jax.Array, ...]:
    """Several reductions in one pass that stores no term. Each is (operation, terms, initial)."""
    operations, terms, initial = zip(*reductions, strict=True)
    return lax.reduce(
        terms,
        tuple(x.dtype.type(value) for x, value in zip(terms, initial, strict=True)),
        lambda xs, ys: tuple(f(x, y) for f, x, y in zip(operations, xs, ys, strict=True)),
        [axis % terms[0].ndim for axis in axes],
    )


def last(mask: jax.Array) -> jax.Array:
    """The index of the last True in a vector, or -1."""
    index = jnp.where(mask, jnp.arange(len(mask), dtype=jnp.int32), -1)
    return reduce_at_once((0,), (lax.max, index, -1), (lax.min, index, 0))[0]


def first(mask: jax.Array) -> jax.Array:
    """The index of the first, or the length."""
    return len(mask) - 1 - last(mask[::-1])


def loop[T](steps: range, body: Callable[[jax.Array, T], T], state: T) -> T:
    """As `lax.fori_loop`, with a 32-bit counter that no step has to convert or to offset."""

    def step(carry: tuple[jax.Array, T], _: None) -> tuple[tuple[jax.Array, T], None]:
        return (carry[0] + steps.step, body(*carry)), None

    return lax.scan(
        step, (lax.optimization_barrier(jnp.int32(steps.start)), state), length=len(steps)
    )[0][1]


def largest(x: jax.Array, *axes: int) -> jax.Array:
    """The maximum, in one fusion. XLA would cut a reduction that stands alone into stages."""
    return reduce_at_once(axes, (lax.max, x, -jnp.inf), (lax.min, x, jnp.inf))[0]


def total(x: jax.Array, *axes: int) -> jax.Array:
    """The sum, in one fusion that stores no term."""
    return reduce_at_once(axes, (lax.add, x, 0), (lax.add, x, 0))[0]


def squared_norm(x: jax.Array, *axes: int) -> jax.Array:
    """The `total` of the squared moduli."""
    return total((x * x.conj()).real, *axes)
