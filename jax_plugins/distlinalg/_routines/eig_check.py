"""Checks eigenvectors, and hides a matrix's scales from balancing. For use at lowering.

Balancing keeps small eigenvalues accurate, but it can magnify the vectors' errors until no digit is
left, in LAPACK too. After a dense reflection it finds little to scale.
"""

import jax
import jax.numpy as jnp

from .._jax.fusion import largest, total
from .._kernels.noise import noise
from .._kernels.scaling import magnitudes
from .masks import matvec


def _signs(x: jax.Array) -> jax.Array:
    index, real = jnp.arange(x.shape[-1]), jnp.finfo(x.dtype).dtype
    return jnp.where(noise(index, index, 1, real) < 0, -1, 1).astype(real)


def spoiled(a: jax.Array, w: jax.Array, v: jax.Array, part: float) -> jax.Array:
    """Whether A V - V w has lost this part of the digits, by a random sum of its columns."""
    x, unit = _signs(v), largest(magnitudes(a), -2, -1)[..., None]
    a, w = a / unit[..., None], w / unit
    residual = largest(abs(matvec(a, matvec(v, x)) - matvec(v, w * x)), -1)
    return residual > jnp.finfo(a.dtype).eps ** (1 - part) * total(abs(a) ** 2, -2, -1) ** 0.5


def reflected(x: jax.Array, wanted: jax.Array, axis: int) -> jax.Array:
    """H X, or along the last axis X H, for the matrices where it is `wanted`."""
    s = _signs(x) * (1 + jnp.arange(x.shape[-1]) % 2)
    s = jnp.expand_dims(s / total(s * s, 0) ** 0.5, -3 - axis)
    return jnp.where(
        wanted[..., None, None], x - 2 * s * jnp.expand_dims(total(s * x, axis), axis), x
    )
