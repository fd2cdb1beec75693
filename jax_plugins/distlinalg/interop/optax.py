"""Shampoo (Gupta, Koren and Singer), with statistics that are sharded and not cut into blocks."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .. import _api as dl
from .._primitives import matmul
from ._extras import require

__all__ = ["ShampooState", "scale_by_shampoo", "shampoo"]

_optax = require("optax")


class ShampooState(NamedTuple):
    """For each parameter, a tuple with a matrix for each side. It is empty for a vector."""

    count: jax.Array  # type: ignore[assignment]
    statistics: Any
    roots: Any


def _sides(x: jax.Array) -> tuple[int, ...]:
    """An array is taken as a matrix whose columns are its last dimension."""
    return (math.prod(x.shape[:-1]), x.shape[-1]) if x.ndim >= 2 and x.size else ()


def _placed(x: jax.Array, mesh: Mesh | None) -> jax.Array:
    """Sharded as `dl.shard` would: over those of the mesh's axes that divide it."""
    if mesh is None:
        return x
    spec: list[tuple[str, ...]] = [(), ()]
    for i, name in enumerate(mesh.axis_names):
        side = min(i, 1)
        if len(x) % math.prod(mesh.shape[n] for n in (*spec[side], name)) == 0:
            spec[side] += (name,)
    sharding = NamedSharding(mesh, PartitionSpec(*(axes or None for axes in spec)))
    place = jax.sharding.reshard if mesh.explicit_axes else lax.with_sharding_constraint
    return place(x, sharding)


def scale_by_shampoo(
    *, mesh: Mesh | None = None, decay: float = 0.999, ridge: float = 1e-6, update_every: int = 10
) -> Any:
    """Replaces each matrix gradient G by L^(-1/4) G R^(-1/4), scaled to the norm of G.

    L and R are decaying sums of G G^H and G^H G. Vectors and scalars pass unchanged.

    Args:
      mesh: the statistics and their roots are sharded over it. By default, the context's mesh.
      decay: multiplies the statistics at each step. 1 keeps plain sums.
      ridge: this fraction of a statistic's trace is added to its diagonal.
      update_every: the roots are computed at the first step, and then once in this many. If that
        fails, as after a gradient that is not finite, the old roots stay.
    """
    if not (0 < decay <= 1 and ridge > 0 and isinstance(update_every, int) and update_every > 0):
        raise ValueError(
            "Shampoo needs 0 < decay <= 1, ridge > 0 and a positive integer update_every, but got "
            f"{decay}, {ridge} and {update_every}."
        )

    def place(x: jax.Array) -> jax.Array:
        context: Any = jax.sharding.get_abstract_mesh()
        return _placed(x, mesh or (None if context.empty or context.manual_axes else context))

    def start(x: jax.Array, diagonal: int) -> tuple[jax.Array, ...]:
        dtype = jnp.promote_types(x.dtype, jnp.float32)
        return tuple(place(diagonal * jnp.eye(n, dtype=dtype)) for n in _sides(x))

    @jax.jit  # so that no matrix is whole before it is sharded
    def init(params: Any) -> ShampooState:
        zeros, identities = (jax.tree.map(lambda x, d=d: start(x, d), params) for d in (0, 1))
        return ShampooState(jnp.zeros((), jnp.int32), zeros, identities)

    def root(statistic: jax.Array, old: jax.Array) -> jax.Array:
        index = jnp.arange(len(statistic))
        trace = jnp.where(index[:, None] == index, statistic.real, 0).sum()
        # Rounding may leave an eigenvalue below zero by more than the ridge.
        least = max(ridge, 4 * float(jnp.finfo(statistic.dtype).eps))
        new = dl.inverse_root(statistic / trace, 4, ridge=least)
        return place(jnp.where(jnp.isfinite(new).all(), new, old))

    def step(g: jax.Array, statistics: Any, roots: Any, due: jax.Array) -> tuple[Any, Any, Any]:
        if not statistics:
            return g, (), ()
        matrix = g.reshape(_sides(g)).astype(statistics[0].dtype)
        finite = jnp.isfinite(matrix).all()
        statistics = tuple(
            place(jnp.where(finite, decay * s + matmul(matrix, matrix, like=s, adjoints=flips), s))
            for s, flips in zip(statistics, ((False, True), (True, False)), strict=True)
        )
        roots = lax.cond(due, lambda: tuple(map(root, statistics, roots)), lambda: roots)
        direction = matmul(matmul(roots[0], matrix, like=matrix), roots[1], like=matrix)
        size = jnp.linalg.norm(direction)
        direction *= jnp.linalg.norm(matrix) / jnp.where(size > 0, size, 1)
        return direction.reshape(g.shape).astype(g.dtype), statistics, roots

    def update(updates: Any, state: ShampooState, params: Any = None) -> tuple[Any, ShampooState]:
        tree: Any
        gradients, tree = jax.tree.flatten(updates)
        due = state.count % update_every == 0
        parts = zip(
            gradients, *map(tree.flatten_up_to, (state.statistics, state.roots)), strict=True
        )
        steps = [step(g, statistics, roots, due) for g, statistics, roots in parts]
        updates, statistics, roots = (tree.unflatten([s[i] for s in steps]) for i in range(3))
        return updates, ShampooState(_optax.safe_increment(state.count), statistics, roots)

    return _optax.GradientTransformation(init, update)


def shampoo(learning_rate: Any, *, momentum: float = 0.9, **keywords: Any) -> Any:
    """`scale_by_shampoo`, which takes the other keywords, then momentum and the learning rate."""
    return _optax.chain(
        scale_by_shampoo(**keywords),
        _optax.trace(momentum),
        _optax.scale_by_learning_rate(learning_rate),
    )
