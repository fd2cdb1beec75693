"""Scales a matrix to D^-1 A D, so that each row is about as large as its column. Used at lowering.

This is Osborne's iteration, with the diagonal counted, which keeps it from going further than
helps. All rows move at once, by half their step: the Frobenius norm then cannot grow.
"""

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.fusion import largest, total
from .._kernels.scaling import magnitudes, power_of_two

_MOST_PASSES = 200
_GAIN = 8
_SMALL = 4  # A small row is so many powers of 2 below the largest balanced one.
# As in LAPACK, a row stays if it is within 2^this of its column. To go on costs the eigenvectors of
# a matrix like Frank's their accuracy.
_UNEVEN = 1.25


def scaled(a: jax.Array, d: jax.Array) -> jax.Array:
    """D^-1 A D"""
    return a * (d[..., None, :] / d[..., None])


def _log_norms(size: jax.Array, axis: int) -> jax.Array:
    unit = largest(size, axis)
    return jnp.log2(unit) + jnp.log2(total((size / jnp.expand_dims(unit, axis)) ** 2, axis)) / 2


def scales(a: jax.Array, *, for_norm: bool = False, beside: jax.Array | float = 0) -> jax.Array:
    """D's diagonal, in powers of 2.

    If it is only `for_norm`, small rows stay, and all do unless the norm falls much. A norm below
    `beside` is no gain.
    """
    limits = jnp.finfo(a.dtype)
    bound = limits.maxexp // 2 - 2

    def sizes(d: jax.Array) -> jax.Array:
        return scaled(magnitudes(a), d)

    def improve(
        state: tuple[jax.Array, jax.Array, jax.Array],
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        exponents, _, passes = state
        size = sizes(jnp.exp2(exponents))
        rows, cols = _log_norms(size, -1), _log_norms(size, -2)
        if for_norm:
            small = largest(jnp.nan_to_num(rows + cols, nan=-jnp.inf), -1)[..., None] / 2 - _SMALL
            small = jnp.maximum(small, jnp.log2(beside))
            rows, cols = jnp.maximum(rows, small), jnp.maximum(cols, small)
        ratios = rows - cols
        steps = jnp.where(jnp.isfinite(ratios) & (abs(ratios) > _UNEVEN), ratios / 4, 0)
        goal = jnp.clip(exponents + steps, -bound, bound)
        return goal, (goal != exponents).any(), passes + 1

    start = jnp.zeros(a.shape[:-1], limits.dtype), jnp.bool_(True), jnp.int32(0)
    exponents = lax.while_loop(lambda x: x[1] & (x[2] < _MOST_PASSES), improve, start)[0]
    d = power_of_two(jnp.exp2(exponents - 0.5))
    if not for_norm:
        return d
    gains = _GAIN * total(sizes(d), -2, -1) < total(magnitudes(a), -2, -1)
    return jnp.where(gains[..., None], d, 1)
