"""The ranks that share a matrix, and XLA's collectives among them. For use inside shard_map."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .distribution import Axis, Index, Layout


def near_square(count: int) -> tuple[int, int]:
    """The p <= q nearest to each other with p q = count."""
    p = max(p for p in range(1, math.isqrt(count) + 1) if count % p == 0)
    return p, count // p


@dataclasses.dataclass(frozen=True)
class Grid:
    """The devices along the mesh's `axes`, numbered row by row as a `rows` x `cols` grid.

    The grid's shape need not be the mesh's: its rows and columns are groups of those numbers.
    """

    axes: tuple[str, ...]
    rows: int
    cols: int

    @property
    def size(self) -> int:
        return self.rows * self.cols

    def rank(self) -> Index:
        return lax.axis_index(self.axes) if self.size > 1 else 0

    def cyclic(self, shape: tuple[int, ...], block: int) -> Layout:
        """The 2-D block-cyclic layout on this grid."""
        m, n = shape
        return Layout(Axis(m, min(block, m), self.rows), Axis(n, min(block, n), self.cols))

    def _sum[T](self, x: T, groups: np.ndarray) -> T:
        if groups.shape[1] == 1:
            return x
        return lax.psum(x, self.axes, axis_index_groups=groups.tolist())

    def _ranks(self) -> np.ndarray:
        return np.arange(self.size).reshape(self.rows, self.cols)

    def sum_across(self, x: jax.Array) -> jax.Array:
        """The sum over my grid row."""
        return self._sum(x, self._ranks())

    def sum_down[T](self, x: T) -> T:
        """The sum over my grid column."""
        return self._sum(x, self._ranks().T)

    def sum(self, x: jax.Array) -> jax.Array:
        return lax.psum(x, self.axes) if self.size > 1 else x

    def min(self, x: jax.Array) -> jax.Array:
        return lax.pmin(x, self.axes) if self.size > 1 else x

    def max(self, x: jax.Array) -> jax.Array:
        return lax.pmax(x, self.axes) if self.size > 1 else x

    # XLA's broadcast needs a root that is known at compile time, and exists on GPUs only. So
    # these sum, with each entry `mine` on one rank and zero on the others.

    def broadcast_across(self, x: jax.Array, mine: Index) -> jax.Array:
        return self.sum_across(jnp.where(mine, x, 0)) if self.cols > 1 else x

    def broadcast_down(self, x: jax.Array, mine: Index) -> jax.Array:
        return self.sum_down(jnp.where(mine, x, 0)) if self.rows > 1 else x

    def broadcast(self, x: jax.Array, mine: Index) -> jax.Array:
        return self.sum(jnp.where(mine, x, 0)) if self.size > 1 else x

    def once(self, f: Callable[..., Any], *arrays: jax.Array) -> Any:
        """f of replicated arrays, computed by one rank for all.

        Ranks that each chose a pivot or a reflector could round differently, and then disagree.
        """
        if self.size == 1:
            return f(*arrays)
        f = jax.jit(f)  # traced once for both uses
        types = jax.eval_shape(f, *arrays)
        nothing = lambda *_: jax.tree.map(lambda t: jnp.zeros(t.shape, t.dtype), types)  # noqa: E731
        return self.sum(lax.cond(self.rank() == 0, f, nothing, *arrays))

    def gather(self, x: jax.Array) -> jax.Array:
        """Every rank's x, stacked."""
        return lax.all_gather(x, self.axes) if self.size > 1 else x[None]

    def exchange(self, x: jax.Array) -> jax.Array:
        """Sends x[r] to rank r, and stacks what arrives."""
        return lax.all_to_all(x, self.axes, 0, 0) if self.size > 1 else x
