"""Takes global arrays into shard_map, where a distributed engine sees one rank's parts."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh, PartitionSpec

from .._layout import Matrix
from .._plan import Plan, Shape


@dataclasses.dataclass(frozen=True)
class Distributed:
    plan: Plan
    mesh: AbstractMesh

    def _spec(self, shape: Shape) -> PartitionSpec:
        dimensions = self.plan.batch_axes + (self.plan.axes(shape) if len(shape) == 2 else ())
        return PartitionSpec(*(axes or None for axes in dimensions))

    def _padded(self, x: jax.Array) -> jax.Array:
        # XLA pads an uneven sharding in just this way, so no data moves.
        layout = self.plan.layout(x.shape[-2:])
        extra = [(0, a.block * a.parts - a.size) for a in (layout.rows, layout.cols)]
        return jnp.pad(x, [(0, 0)] * (x.ndim - 2) + extra)

    def run(
        self,
        operation: Callable[..., Sequence[Any]],
        operands: Sequence[jax.Array],
        results: Sequence[Shape],
    ) -> list[jax.Array]:
        """Applies `operation` to each problem of the batch. `results` are its results' shapes."""
        plan = self.plan
        shapes = [x.shape[-2:] for x in operands]

        def one(parts: Sequence[jax.Array]) -> list[jax.Array]:
            matrices = (
                Matrix(part, plan.layout(shape), plan.grid)
                for part, shape in zip(parts, shapes, strict=True)
            )
            return [
                r.to(plan.layout(r.shape)).local if isinstance(r, Matrix) else r
                for r in operation(*matrices)
            ]

        def each(*parts: jax.Array) -> list[jax.Array]:
            batch = parts[0].shape[:-2]
            if math.prod(batch) == 1:
                outputs = one([x.reshape(x.shape[-2:]) for x in parts])
                return [y.reshape(batch + y.shape) for y in outputs]
            outputs = lax.map(one, [x.reshape(-1, *x.shape[-2:]) for x in parts])
            return [y.reshape(batch + y.shape[1:]) for y in outputs]

        if free := set(self.mesh.axis_names) - set(self.mesh.manual_axes):
            each = jax.shard_map(
                each,
                mesh=self.mesh,
                in_specs=tuple(map(self._spec, shapes)),
                out_specs=list(map(self._spec, results)),
                axis_names=free,
                check_vma=False,
            )
        outputs = each(*map(self._padded, operands))
        return [y[(..., *map(slice, shape))] for y, shape in zip(outputs, results, strict=True)]
