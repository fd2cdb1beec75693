"""Carries a plan out on global arrays. A distributed algorithm runs in shard_map."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from .._jax.buffers import materialized
from .._jax.resharding import detour
from .._kernels import vote
from .._layout import Matrix
from .planner import Plan
from .types import Axes, Placement, Shape


def run(plan: Plan, operands: Sequence[jax.Array], types: Any) -> Any:
    """For operands with one batch shape, under a mesh with no Explicit axis.

    `types` is the routine's result for one problem, with a shape in each field that is wanted.
    """
    placement, mesh = plan.placement, jax.sharding.get_abstract_mesh()
    wanted, tree = jax.tree.flatten(types)

    def compute(*operands: Any) -> list[Any]:
        found = plan.algorithm(*operands)
        if not isinstance(types, tuple):
            return [found]
        return [x for x, type_ in zip(found, types, strict=True) if type_ is not None]

    if placement.exchanged:
        operands = [_exchanged(x, placement, back=False) for x in operands]
    if placement.engine != "local":
        results = _distributed(plan, compute, operands, wanted)
    else:
        if any(placement.batch_axes):
            batch = (axes or PartitionSpec.UNCONSTRAINED for axes in placement.batch_axes)
            sharding = NamedSharding(mesh, PartitionSpec(*batch, None, None))
            operands = [lax.with_sharding_constraint(x, sharding) for x in operands]
        results = compute(*operands)
    if placement.exchanged:
        results = [_exchanged(y, placement, back=True) for y in results]
    return jax.tree.unflatten(tree, results)


def _exchanged(x: jax.Array, placement: Placement, *, back: bool) -> jax.Array:
    """From a stack of sharded matrices to whole ones. XLA gathers it if both sides move at once."""
    problem, taken = placement.problem, sum(placement.batch_axes, ())
    sides = problem.matrix_axes
    if x.ndim != len(problem.batch) + 2 or min(x.shape[-2:]) < problem.machine.size(taken):
        # Left with the whole matrices, a small array would draw its other users there too.
        usual = PartitionSpec(*(axes or None for axes in problem.batch_axes))
        return materialized(lax.with_sharding_constraint(materialized(x), usual))
    stops = []
    moving = sorted(
        filter(None, sides), key=lambda side: taken.index(side[0]) if side[0] in taken else 0
    )
    for count in range(len(moving) + 1):
        staying = sum(moving[count:], ())
        batch = ([name for name in axes if name not in staying] for axes in placement.batch_axes)
        matrix = ([name for name in side if name in staying] for side in sides)
        stops.append(PartitionSpec(*(tuple(axes) or None for axes in (*batch, *matrix))))
    x = materialized(x)  # Shardy would give x's other users the end of this chain instead.
    for stop in stops[:: -1 if back else 1]:
        x = lax.with_sharding_constraint(x, stop)
    return x


def _distributed(
    plan: Plan, compute: Any, operands: Sequence[jax.Array], types: Sequence[Any]
) -> list[jax.Array]:
    placement, mesh = plan.placement, jax.sharding.get_abstract_mesh()
    shapes = [x.shape[-2:] for x in operands]
    free = tuple(name for name in mesh.axis_names if name not in mesh.manual_axes)

    results, own = [x.shape for x in types], list(map(placement.axes_of, types))

    def axes(shape: Shape, own: tuple[Axes, Axes] | None = None) -> tuple[Axes, ...]:
        return placement.batch_axes + ((own or placement.axes(shape)) if len(shape) == 2 else ())

    def spec(shape: Shape, own: tuple[Axes, Axes] | None = None) -> PartitionSpec:
        return PartitionSpec(*(names or None for names in axes(shape, own)))

    def safely(x: jax.Array, shape: Shape, own: object = None) -> jax.Array:
        return x if own else detour(x, axes(shape), placement.matrix_axes, mesh)

    def padded(x: jax.Array) -> jax.Array:
        # XLA pads an uneven sharding in just this way, so no data moves.
        layout = placement.layout(x.shape[-2:])
        extra = [(0, a.block * a.parts - a.size) for a in (layout.rows, layout.cols)]
        return jnp.pad(x, [(0, 0)] * (x.ndim - 2) + extra)

    def one(parts: Sequence[jax.Array]) -> list[jax.Array]:
        layouts = map(placement.layout, shapes)
        found = compute(*map(functools.partial(Matrix, grid=placement.grid), parts, layouts))
        return [
            x.to(placement.layout_of(type_)).local if isinstance(x, Matrix) else x
            for x, type_ in zip(found, types, strict=True)
        ]

    def each(parts: Sequence[jax.Array]) -> list[jax.Array]:
        batch = parts[0].shape[:-2]
        if math.prod(batch) == 1:
            outputs = one([x.reshape(x.shape[-2:]) for x in parts])
            return [y.reshape(batch + y.shape) for y in outputs]
        stacks = [x.reshape(-1, *x.shape[-2:]) for x in parts]
        outputs = one(stacks) if plan.takes_stacks else lax.map(one, stacks)
        return [y.reshape(batch + y.shape[1:]) for y in outputs]

    def body(*parts: jax.Array) -> list[jax.Array]:
        kind = placement.problem.traits.vote if plan.deferred else "none"
        outputs = each(parts)
        return outputs if kind == "none" else vote.checked(outputs, free, apart=kind == "apart")

    if free:
        body = jax.shard_map(
            body,
            in_specs=tuple(map(spec, shapes)),
            out_specs=list(map(spec, results, own)),
            axis_names=set(free),
            check_vma=False,
        )
    outputs = map(safely, body(*map(safely, map(padded, operands), shapes)), results, own)
    return [y[(..., *map(slice, shape))] for y, shape in zip(outputs, results, strict=True)]
