"""Makes a matrix safe for iterations, which may overflow, underflow, or never end on NaN."""

from collections.abc import Callable

import jax
import jax.numpy as jnp


def magnitudes(a: jax.Array) -> jax.Array:
    """The larger part of each entry, which cannot overflow as a complex modulus can."""
    return jnp.maximum(abs(a.real), abs(a.imag)) if jnp.iscomplexobj(a) else abs(a)


def normalized(
    a: jax.Array, everywhere: Callable[[jax.Array], jax.Array] = lambda x: x
) -> tuple[jax.Array, jax.Array]:
    """a / scale and scale, a power of 2 near the largest entry. Zeros and NaN if a is not finite.

    `everywhere` takes the maximum over the ranks that share the matrix.
    """
    size = magnitudes(a)
    largest = everywhere(jnp.where(jnp.isfinite(a), size, jnp.inf).max((-2, -1), initial=0))
    finite, limits = jnp.isfinite(largest), jnp.finfo(a.dtype)
    # Within these bounds its reciprocal is a normal number too, which no processor flushes.
    bounded = jnp.clip(largest, 4 * limits.tiny, 1 / (4 * limits.tiny))
    scale = bounded / jnp.frexp(bounded)[0]
    scaled = jnp.where(finite[..., None, None], a * (1 / scale)[..., None, None], 0)
    return scaled, jnp.where(finite, scale, jnp.nan)


def all_finite(a: jax.Array) -> jax.Array:
    """By a sum, since XLA:CPU would store a whole matrix of booleans."""
    return (a - a).sum((-2, -1)) == 0


def finite(
    a: jax.Array, everywhere: Callable[[jax.Array], jax.Array] = lambda x: x
) -> tuple[jax.Array, jax.Array]:
    """a and True, or zeros and False if it is not finite."""
    good = everywhere((~all_finite(a)).astype(jnp.int32)) == 0
    return jnp.where(good[..., None, None], a, 0), good
