"""The native kernels for small parts of a general matrix. See xla_ext/common/schur.h."""

import jax
import jax.numpy as jnp
import numpy as np

from .._jax.phases import phase
from .._layout import Index
from .native import NativeKernels


def _type(x: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


@phase("deflate")
def deflate(
    kernels: NativeKernels, window: jax.Array, bulges: int, *indices: Index
) -> list[jax.Array]:
    """The new window, its transformation, up to so many pairs of shifts, and two counts."""
    shifts = jax.ShapeDtypeStruct((bulges, 2), np.result_type(window.dtype, np.complex64))
    types = [_type(window), _type(window), shifts, jax.ShapeDtypeStruct((2,), jnp.int32)]
    return kernels.call_on_arrays("deflate", types, window, jnp.array(indices, jnp.int32))


@phase("chase_bulges")
def chase(
    kernels: NativeKernels,
    window: jax.Array,
    shifts: jax.Array,
    reflectors: jax.Array,
    *indices: Index,
) -> list[jax.Array]:
    """The new window, its transformation, and the bulges' last reflectors."""
    types = [_type(window), _type(window), _type(reflectors)]
    operands = window, shifts, reflectors, jnp.array(indices, jnp.int32)
    return kernels.call_on_arrays("chase_chain", types, *operands)


def sylvester(kernels: NativeKernels, c: jax.Array, *rest: jax.Array, discrete: bool) -> jax.Array:
    """Takes c, a, b, and the tags of the rows and of the columns."""
    form = np.int64(discrete)
    return kernels.call_on_arrays("batched_sylvester", _type(c), c, *rest, discrete=form)


def square_root(kernels: NativeKernels, t: jax.Array, tags: jax.Array) -> jax.Array:
    return kernels.call_on_arrays("batched_square_root", _type(t), t, tags)
