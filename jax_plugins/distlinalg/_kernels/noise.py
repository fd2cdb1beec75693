"""Numbers that look random, and are the same on any mesh and in every run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._layout import Index


def noise(rows: jax.Array, cols: jax.Array, seed: Index, dtype: Any) -> jax.Array:
    """Real numbers in [-1, 1], of this type's precision, from a hash of each entry's place."""
    i, j = rows.astype(jnp.uint32), cols.astype(jnp.uint32)
    h = i * np.uint32(0x9E3779B1) + j + jnp.uint32(seed) * np.uint32(0x632BE5AB)
    for _ in range(3):
        h = (h ^ (h >> 15)) * np.uint32(0x2C1B3C6D)
    return h.astype(jnp.finfo(dtype).dtype) / 2.0**31 - 1
