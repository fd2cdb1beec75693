"""Shampoo (Gupta, Koren and Singer), with statistics that are sharded and not cut into blocks."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .. import _api as dl
from .._jax.shardings import axes_of
from .._plan.specs import default_spec
from .._routines.matmul import matmul
from .._routines.routine import add
from ._extras import require

__all__ = ["ShampooState", "scale_by_shampoo", "shampoo"]

_optax = require("optax")


class ShampooState(NamedTuple):
    """The state of `scale_by_shampoo`.

    Attributes:
      count: the steps so far.
      statistics: for each parameter, the pair (L, R) of matrices or stacks. A vector or a scalar
        has an empty tuple.
      roots: their inverse fourth roots, up to a factor, as they were last computed.

    Examples:
      >>> params = {"w": jnp.ones((3, 2)), "b": jnp.ones(2)}
      >>> state = dl.interop.optax.scale_by_shampoo().init(params)
      >>> jax.tree.map(jnp.shape, state.statistics)
      {'b': (), 'w': ((3, 3), (2, 2))}
    """

    count: jax.Array  # type: ignore[assignment]
    statistics: Any
    roots: Any


def _as_matrices(x: jax.Array, stacked: bool) -> tuple[int, ...]:
    return x.shape if stacked else (math.prod(x.shape[:-1]), x.shape[-1])


def _sides(x: jax.Array, stacked: bool) -> list[tuple[int, ...]]:
    """The shapes of its statistics."""
    if x.ndim < 2 or x.size == 0:
        return []
    *batch, m, n = _as_matrices(x, stacked)
    return [(*batch, order, order) for order in (m, n)]


def _sharding(shape: tuple[int, ...], mesh: Any) -> NamedSharding:
    spec = PartitionSpec(*[None] * (len(shape) - 2), *default_spec(shape[-2:], mesh))
    return NamedSharding(mesh, spec)


def _each(x: jax.Array) -> jax.Array:
    """The sum of each matrix."""
    return x.sum((-2, -1), keepdims=True)


def _reshaped(x: jax.Array, shape: tuple[int, ...], axes: tuple[tuple[str, ...], ...]) -> jax.Array:
    """With these Explicit axes, which JAX cannot infer unless they shard leading dimensions."""
    if not any(axes):
        return x.reshape(shape)
    sharding = NamedSharding(jax.typeof(x).sharding.mesh, PartitionSpec(*(a or None for a in axes)))
    return lax.reshape(x, shape, out_sharding=sharding)


def scale_by_shampoo(
    *,
    mesh: Mesh | None = None,
    decay: float = 0.999,
    ridge: float = 1e-6,
    update_every: int = 10,
    stacked: bool = True,
) -> Any:
    """Replaces each matrix gradient G by L^(-1/4) G R^(-1/4), scaled to the norm of G.

    L and R are decaying sums of G G^H and G^H G. Vectors and scalars pass unchanged.

    Args:
      mesh: the statistics and their roots are sharded over it. By default, the context's mesh.
      decay: multiplies the statistics at each step. 1 keeps plain sums.
      ridge: this fraction of a statistic's trace is added to its diagonal.
      update_every: the roots are computed at the first step, and then once in this many.
      stacked: an array with over two dimensions is a stack of layers, each with statistics and a
        norm of its own. If false, it is one matrix whose columns are its last dimension, which
        suits a convolution's kernel. Only `init` reads this: `update` follows its state.

    Returns:
      An `optax.GradientTransformation`, whose state is a `ShampooState`. If a root fails, the old
      one stays. A gradient that is not finite, or overflows, joins no sum, but its own update is
      not finite either.

    Raises:
      ValueError: unless 0 < decay <= 1, ridge > 0, and `update_every` is a positive integer.

    Examples:
      >>> weights = jnp.ones((5, 3, 2))
      >>> for stacked in (True, False):
      ...     state = dl.interop.optax.scale_by_shampoo(stacked=stacked).init(weights)
      ...     print([x.shape for x in state.statistics])
      [(5, 3, 3), (5, 2, 2)]
      [(15, 15), (2, 2)]
    """
    if not (0 < decay <= 1 and ridge > 0 and isinstance(update_every, int) and update_every > 0):
        raise ValueError(
            "Shampoo needs 0 < decay <= 1, ridge > 0 and a positive integer update_every, but got "
            f"{decay}, {ridge} and {update_every}."
        )

    def place(x: jax.Array) -> jax.Array:
        context: Any = jax.sharding.get_abstract_mesh()
        if mesh is None and (context.empty or context.manual_axes):
            return x
        sharding = _sharding(x.shape, mesh or context)
        explicit = sharding.mesh.explicit_axes
        return (jax.sharding.reshard if explicit else lax.with_sharding_constraint)(x, sharding)

    def start(x: jax.Array, diagonal: int) -> tuple[jax.Array, ...]:
        def make(shape: tuple[int, ...]) -> jax.Array:
            identity = jnp.eye(shape[-1], dtype=jnp.promote_types(x.dtype, jnp.float32))
            return place(jnp.broadcast_to(diagonal * identity, shape))

        # Compiled, so that no matrix is whole before it is sharded.
        return tuple(
            jax.jit(make, static_argnums=0, out_shardings=mesh and _sharding(shape, mesh))(shape)
            for shape in _sides(x, stacked)
        )

    def init(params: Any) -> ShampooState:
        zeros, identities = (jax.tree.map(lambda x, d=d: start(x, d), params) for d in (0, 1))
        return ShampooState(jnp.zeros((), jnp.int32), zeros, identities)

    def root(statistic: jax.Array, old: jax.Array) -> jax.Array:
        index = jnp.arange(statistic.shape[-1])
        trace = _each(jnp.where(index[:, None] == index, statistic.real, 0))
        # Rounding may leave an eigenvalue below zero by more than the ridge.
        least = max(ridge, 4 * float(jnp.finfo(statistic.dtype).eps))
        new = dl.inverse_root(statistic / trace, 4, ridge=least)
        return place(jnp.where(jnp.isfinite(new).all((-2, -1), keepdims=True), new, old))

    def step(g: jax.Array, statistics: Any, roots: Any, due: jax.Array) -> tuple[Any, Any, Any]:
        if not statistics:
            return g, (), ()
        axes = axes_of(jax.typeof(g))
        matrix = g.astype(statistics[0].dtype)
        if statistics[0].ndim < g.ndim:
            matrix = _reshaped(matrix, _as_matrices(g, False), (sum(axes[:-1], ()), axes[-1]))
        sums = [
            add(matmul(matrix, matrix, like=s, adjoints=flips), decay * s)
            for s, flips in zip(statistics, ((False, True), (True, False)), strict=True)
        ]
        finite = jnp.isfinite(_each(abs(sums[0]))) & jnp.isfinite(_each(abs(sums[1])))
        statistics = tuple(
            place(jnp.where(finite, *both)) for both in zip(sums, statistics, strict=True)
        )
        roots = lax.cond(due, lambda: tuple(map(root, statistics, roots)), lambda: roots)
        direction = matmul(matmul(roots[0], matrix, like=matrix), roots[1], like=matrix)
        size, wanted = (jnp.sqrt(_each(abs(x) ** 2)) for x in (direction, matrix))
        direction *= wanted / jnp.where(size > 0, size, 1)
        return _reshaped(direction, g.shape, axes).astype(g.dtype), statistics, roots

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
    """The optimizer: `scale_by_shampoo`, then momentum and the learning rate.

    Args:
      learning_rate: a number or an optax schedule. Steps have the gradient's norm, so the rates
        that suit SGD suit this too.
      momentum: the decay of the sum of past steps. 0 keeps none.
      **keywords: go to `scale_by_shampoo`, such as `mesh` and `stacked`.

    Returns:
      An `optax.GradientTransformation`. The NaN of a gradient stays in the momentum, unless you
      wrap this in `optax.apply_if_finite`.

    Raises:
      ValueError: for a value that `scale_by_shampoo` refuses.

    Examples:
      Directions of unequal slope get equal steps:

      >>> optimizer, gradient = dl.interop.optax.shampoo(0.1), jnp.diag(jnp.array([1.0, 7.0]))
      >>> updates, _ = jax.jit(optimizer.update)(gradient, optimizer.init(gradient))
      >>> print(updates.diagonal().round(2))
      [-0.5 -0.5]
    """
    return _optax.chain(
        scale_by_shampoo(**keywords),
        _optax.trace(momentum),
        _optax.scale_by_learning_rate(learning_rate),
    )
