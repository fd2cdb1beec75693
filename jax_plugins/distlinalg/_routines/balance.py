"""Scales a matrix to D^-1 A D, so that each row is about as large as its column. Used at lowering.

This is Osborne's iteration, with the diagonal counted, which keeps it from going further than
helps. All rows move at once, by half their step: the sum of the entries' sizes then cannot grow.
"""

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.fusion import largest, total
from .._kernels.scaling import magnitudes, power_of_two

_MOST_PASSES = 200
_GAIN = 8


def scaled(a: jax.Array, d: jax.Array) -> jax.Array:
    """D^-1 A D"""
    return a * (d[..., None, :] / d[..., None])


def scales(a: jax.Array, *, if_gainful: bool = False) -> jax.Array:
    """D's diagonal, in powers of 2. It may be left at 1 unless the matrix becomes much smaller."""
    limits = jnp.finfo(a.dtype)
    bound = limits.maxexp // 2 - 2

    def sizes(d: jax.Array) -> jax.Array:
        return scaled(magnitudes(a), d)

    def improve(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        exponents, _, passes = state
        size = sizes(jnp.exp2(exponents))
        ratios = jnp.log2(total(size, -1)) - jnp.log2(total(size, -2))
        goal = jnp.clip(exponents + jnp.where(jnp.isfinite(ratios), ratios / 4, 0), -bound, bound)
        moves = largest(abs(goal - exponents), -1)[..., None] > 1 / 4
        return jnp.where(moves, goal, exponents), moves.any(), passes + 1

    start = jnp.zeros(a.shape[:-1], limits.dtype), jnp.bool_(True), jnp.int32(0)
    exponents = lax.while_loop(lambda x: x[1] & (x[2] < _MOST_PASSES), improve, start)[0]
    d = power_of_two(jnp.exp2(exponents - 0.5))
    if not if_gainful:
        return d
    gains = _GAIN * total(sizes(d), -2, -1) < total(magnitudes(a), -2, -1)
    return jnp.where(gains[..., None], d, 1)
