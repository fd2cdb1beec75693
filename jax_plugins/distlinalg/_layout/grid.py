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


def group_attributes(
    mesh: jax.sharding.AbstractMesh, axes: tuple[str, ...], order: tuple[int, ...] = ()
) -> dict[str, Any]:
    """What tells a handler which devices share its communicator: those along `axes`, in `order`."""
    numbers = np.arange(max(mesh.size, 1), dtype=np.int64).reshape(mesh.axis_sizes)
    last = [mesh.axis_names.index(name) for name in axes]
    size = math.prod(mesh.shape[name] for name in axes)
    groups = np.moveaxis(numbers, last, range(-len(last), 0)).reshape(-1, size)
    return {"groups": groups[:, order or slice(None)].ravel(), "group_size": np.int64(size)}


@dataclasses.dataclass(frozen=True)
class Grid:
    """The devices along the mesh's `axes`, arranged as a `rows` x `cols` grid.

    The grid's shape need not be the mesh's: its rows and columns are groups of ranks, which are
    the devices' numbers along those axes.
    """

    axes: tuple[str, ...]
    rows: int
    cols: int
    ranks: tuple[int, ...] = ()  # as in Layout

    @property
    def size(self) -> int:
        return self.rows * self.cols

    def rank(self) -> Index:
        return lax.axis_index(self.axes) if self.size > 1 else 0

    def position(self) -> tuple[Index, Index]:
        """My row and column."""
        rows, cols = self.cyclic((1, 1), 1).lines(self.rank())
        return rows.me, cols.me

    def of(self, layout: Layout) -> "Grid":
        """The same devices, arranged as a distributed layout has them."""
        return Grid(self.axes, layout.rows.parts, layout.cols.parts, layout.ranks)

    def cyclic(self, shape: tuple[int, ...], block: int) -> Layout:
        """The 2-D block-cyclic layout on this grid."""
        m, n = shape
        rows, cols = Axis(m, min(block, m), self.rows), Axis(n, min(block, n), self.cols)
        rows.require_32_bits()
        cols.require_32_bits()
        return Layout(rows, cols, self.ranks)

    def _sum[T](self, x: T, groups: np.ndarray) -> T:
        if groups.shape[1] == 1:
            return x
        return lax.psum(x, self.axes, axis_index_groups=np.sort(groups).tolist())

    def _ranks(self) -> np.ndarray:
        return self.cyclic((1, 1), 1).table

    def sum_across(self, x: jax.Array) -> jax.Array:
        """The sum over my grid row."""
        return self._sum(x, self._ranks())

    def sum_down[T](self, x: T) -> T:
        """The sum over my grid column."""
        return self._sum(x, self._ranks().T)

    def sum[T](self, x: T) -> T:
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

    def broadcast[T](self, x: T, mine: Index) -> T:
        return self.sum(jax.tree.map(lambda y: jnp.where(mine, y, 0), x)) if self.size > 1 else x

    def on_root(self, f: Callable[..., Any], *arrays: jax.Array) -> Any:
        """f of replicated arrays, computed by one rank for all.

        Ranks that each chose a pivot or a reflector could round differently, and then disagree.
        """
        if self.size == 1:
            return f(*arrays)
        f = jax.jit(f)  # traced once for both uses
        types = jax.eval_shape(f, *arrays)
        nothing = lambda *_: jax.tree.map(lambda t: jnp.zeros(t.shape, t.dtype), types)
        results = self.sum(lax.cond(self.rank() == 0, f, nothing, *arrays))
        # The sum has made integers of any bools.
        return jax.tree.map(lambda x, t: x.astype(t.dtype), results, types)

    def gather(self, x: jax.Array) -> jax.Array:
        """Every rank's x, stacked."""
        return lax.all_gather(x, self.axes) if self.size > 1 else x[None]

    def gather_down(self, x: jax.Array) -> jax.Array:
        """The x of each rank in my grid column, stacked."""
        return lax.all_gather(x, self.axes, axis_index_groups=self._ranks().T.tolist())

    def exchange(self, x: jax.Array, groups: np.ndarray) -> jax.Array:
        """Sends x[k] to member k of my group, a row of `groups`. Stacks what arrives."""
        if groups.shape[1] == 1:
            return x
        return lax.all_to_all(x, self.axes, 0, 0, axis_index_groups=groups.tolist())

    def deliver(self, x: jax.Array, sources: np.ndarray, targets: np.ndarray) -> jax.Array:
        """Rank sources[c, j] sends x[k] to rank targets[c, k], which stacks them by j."""
        places = np.take_along_axis(np.argsort(targets), np.argsort(np.argsort(sources)), 1)
        if (sources == targets[:, places[0]]).all():
            return self.exchange(x if (sources == targets).all() else x[places[0]], sources)
        # ppermute counts ranks in the order of the mesh's axes, whatever order it is given.
        mesh = jax.sharding.get_abstract_mesh()
        axes = tuple(name for name in mesh.axis_names if name in self.axes)
        numbers = np.arange(self.size).reshape([mesh.shape[name] for name in axes])
        numbers = numbers.transpose([axes.index(name) for name in self.axes]).ravel()
        pairs = zip(
            numbers[sources].ravel().tolist(), numbers[targets].ravel().tolist(), strict=True
        )
        return lax.ppermute(self.exchange(x, sources), axes, list(pairs))
