"""Updates an array in place, where XLA would write a whole second one."""

from collections.abc import Callable

import jax
from jax import lax

from .distribution import Index, ceil_div

_MOST_STRIPS = 32
_SMALLEST_STRIP = 1 << 14  # entries


def in_strips(x: jax.Array, axis: int, f: Callable[[jax.Array, Index], jax.Array]) -> jax.Array:
    """Replaces each strip of x, cut along `axis`, by f of it and its start."""
    size = x.shape[axis]
    most = min(_MOST_STRIPS, x.size // _SMALLEST_STRIP, size)
    if most <= 1:
        return f(x, 0)
    count = next((c for c in range(most, most // 2, -1) if size % c == 0), most)

    def step(x: jax.Array, start: Index, width: int) -> jax.Array:
        # Without the barrier XLA fuses the read into the write, and then copies all of x.
        x, strip = lax.optimization_barrier(
            (x, f(lax.dynamic_slice_in_dim(x, start, width, axis), start))
        )
        return lax.dynamic_update_slice_in_dim(x, strip, start, axis)

    width = ceil_div(size, count)
    x = lax.fori_loop(0, size // width, lambda i, x: step(x, i * width, width), x)
    return step(x, size - size % width, size % width) if size % width else x
