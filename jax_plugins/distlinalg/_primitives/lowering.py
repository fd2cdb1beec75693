"""Lowers a primitive. Only here is it known which axes are manual and which shard a batch."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from .. import _engines, _plan, _report
from .._options import Options
from .shardings import alike, axes_of, mesh_of

_NO_MESH = AbstractMesh((), ())


@dataclasses.dataclass(frozen=True)
class Site:
    """Where a primitive stands in a program."""

    name: str
    machine: _plan.Machine
    mesh: AbstractMesh  # with Auto in place of Explicit
    avals: Sequence[Any]  # the operands' types, as traced
    options: Options

    def run(
        self,
        operation: str,
        operands: Sequence[jax.Array],
        results: Sequence[tuple[_plan.Shape, Any]],
        **parameters: Any,
    ) -> Sequence[jax.Array]:
        """Plans an Engine's operation and applies it. `results` are (shape, dtype) pairs."""
        batch = jnp.broadcast_shapes(*(x.shape[:-2] for x in operands))
        operands = [jnp.broadcast_to(x, batch + x.shape[-2:]) for x in operands]
        if any(x.size == 0 for x in operands):
            return [jnp.zeros(batch + shape, dtype) for shape, dtype in results]

        shapes = [shape for shape, _ in results]
        matrices = [x.shape[-2:] for x in operands] + [s for s in shapes if len(s) == 2]
        problem = _plan.Problem(batch, tuple(matrices), *self._explicit_axes(batch))
        plan = _plan.choose(problem, self.machine, self.options)
        platform = self.machine.platform

        def compute(*arrays: jax.Array) -> Sequence[jax.Array]:
            return _engines.run(plan, self.mesh, platform, operation, arrays, shapes, **parameters)

        if not _report.explaining():
            _engines.load_libraries(plan, platform)
        if _report.explaining() or self.options.log == "on":
            _report.report(self.name, problem, plan, self.machine, jax.make_jaxpr(compute)(*operands))
        return compute(*operands)

    def _explicit_axes(self, batch: _plan.Shape) -> tuple[Any, Any]:
        specs = [axes_of(aval) for aval in self.avals]
        batch_axes: list[_plan.Axes] = []
        for d, size in enumerate(batch):
            axes = next((spec[d] for spec in specs if spec[d] and size > 1), ())
            batch_axes.append(tuple(name for name in axes if name not in sum(batch_axes, ())))
        return tuple(batch_axes), specs[0][-2:]


def _program_mesh(ctx: mlir.LoweringRuleContext) -> AbstractMesh:
    devices = getattr(ctx.module_context.axis_context, "num_devices", None)
    return _NO_MESH if devices == 1 else mesh_of(*ctx.avals_in)


def _place(y: jax.Array, aval: Any, model: jax.Array | None, site: Site) -> jax.Array:
    """Gives a result the sharding that its type says, and on Auto axes that of `model`."""
    if len(site.machine.auto_axes) < len(site.machine.axes):
        rest = PartitionSpec.UNCONSTRAINED if site.machine.auto_axes else None
        spec = PartitionSpec(*(axes or rest for axes in axes_of(aval)))
        y = jax.lax.with_sharding_constraint(y, NamedSharding(site.mesh, spec))
    comparable = model is not None and site.machine.auto_axes
    return alike(y, model) if comparable else y  # type: ignore[arg-type]


def lower(
    results: Callable[..., Sequence[Any]],
    compute: Callable[..., Sequence[jax.Array]],
    platform: str | None,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    options: Options,
    **parameters: Any,
) -> Any:
    mesh = _program_mesh(ctx)
    machine = _plan.Machine(
        platform or next(iter(ctx.platforms or ctx.module_context.platforms)),
        {name: size for name, size in mesh.shape.items() if name not in mesh.manual_axes},
        mesh.auto_axes,
        jax.local_device_count() == 1,
    )
    # Types have done their work. From here on, shardings are XLA's to propagate.
    mesh = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    site = Site(ctx.primitive.name.removeprefix("distlinalg_"), machine, mesh, ctx.avals_in, options)  # type: ignore[union-attr]

    def body(*operands: jax.Array) -> list[jax.Array]:
        outputs = compute(site, *operands, **parameters)
        return [
            _place(y, aval, None if result.like is None else operands[result.like], site)
            for y, aval, result in zip(
                outputs, ctx.avals_out, results(*ctx.avals_in, **parameters), strict=True
            )
        ]

    with jax.sharding.use_abstract_mesh(mesh), jax.disable_jit(False):
        plain = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in site.avals]
        return mlir.lower_fun(body)(ctx.replace(avals_in=plain), *values)


def shared_dimensions(x: Any, other: Any) -> tuple[int, ...]:
    """The batch dimensions along which `other` varies and x does not."""
    return tuple(d for d in range(x.ndim - 2) if x.shape[d] == 1 != other.shape[d])


def fold(x: jax.Array, dimensions: Sequence[int], axis: int) -> jax.Array:
    """Merges batch dimensions into the rows (axis -2) or columns (-1), leaving them of size 1."""
    if not dimensions:
        return x
    shape = [1 if d in dimensions else size for d, size in enumerate(x.shape)]
    shape[axis] *= math.prod(x.shape[d] for d in dimensions)
    return jnp.moveaxis(x, dimensions, range(axis - len(dimensions), axis)).reshape(shape)


def unfold(x: jax.Array, dimensions: Sequence[int], axis: int, like: Any) -> jax.Array:
    """Undoes `fold`, where `like` has the sizes of the dimensions that were merged."""
    if not dimensions:
        return x
    x = x.squeeze(tuple(dimensions))
    at = x.ndim + axis
    sizes = [like.shape[d] for d in dimensions] + [like.shape[axis]]
    x = x.reshape(*x.shape[:at], *sizes, *x.shape[at + 1 :])
    return jnp.moveaxis(x, range(at, at + len(dimensions)), dimensions)
