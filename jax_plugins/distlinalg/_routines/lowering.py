"""Lowers a primitive. Only here is it known which axes are manual and which shard a batch."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from .. import __version__, _agreement, _explanation, _plan
from .._jax import private
from .._jax.inference import inferred_axes, is_constant, is_kept, own_axes, stated_mesh
from .._jax.resharding import detour, usual_order
from .._jax.shardings import alike, axes_of, mesh_of
from .._native import devices
from .._options import Options
from .._plan import Algorithm, Planner, Shape, execution, report
from .._plan.specs import warn_if_replicated


@contextlib.contextmanager
def plain_numpy() -> Iterator[None]:
    """NumPy's rules of promotion, whatever stricter ones the caller's own code runs under."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@contextlib.contextmanager
def own_settings(avals: Sequence[Any]) -> Iterator[None]:
    """JAX's settings for code that is traced while lowering a call on operands of these types.

    The settings in force by then need not be those of the call, whose `with` block may have ended.
    And those that are meant for the caller's own code must not reach the engines.
    """
    double = any(aval.dtype.name in ("float64", "complex128") for aval in avals)
    with (
        jax.enable_x64(double or jax.enable_x64.value),
        jax.default_matmul_precision("highest"),
        jax.disable_jit(False),
        jax.check_tracer_leaks(False),  # It collects garbage after each of thousands of traces.
        jax.enable_checks(False),
        private.staging_everything(),
        plain_numpy(),
    ):
        yield


def zeros(types: Any, *operands: jax.Array) -> Any:
    """Zeros of these types, for each problem of the operands' batch."""
    batch = jnp.broadcast_shapes(*(x.shape[:-2] for x in operands))
    return jax.tree.map(lambda x: jnp.zeros(batch + x.shape, x.dtype), types)


@dataclasses.dataclass(frozen=True)
class Computation[R](_plan.Request):
    """What a routine says of itself for lowering."""

    def results(self, *operands: Any) -> R:
        """Their types, for operands of these types."""
        raise NotImplementedError

    def situate(self, site: "Site") -> "Site":
        """The site, with any shardings that it knows better than the program does."""
        return site

    def compute(self, site: "Site", *operands: Any) -> R:
        """On global arrays. Elementwise steps, which XLA keeps sharded, may surround `site.run`."""
        return site.run(self, *operands)

    def local(self, plan: Planner, *shapes: Any) -> Algorithm:
        """Chooses the steps for batches of whole matrices, none of them empty."""
        raise NotImplementedError

    def distributed(self, plan: Planner, *shapes: Any) -> Algorithm:
        """Chooses the steps for one rank's parts of one problem."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Site:
    """Where a primitive stands in a program."""

    name: str
    machine: _plan.Machine
    mesh: AbstractMesh  # with Auto in place of Explicit
    specs: Sequence[tuple[_plan.Axes, ...]]  # the axes known to shard each operand's dimensions
    open_axes: _plan.Axes  # those that may shard the first operand as well
    options: Options
    typed: AbstractMesh  # the mesh as the program has it
    exporting: bool
    program: object  # the same for all sites of one program
    kept: bool  # whether the first operand outlives the call, sharded as `specs` says
    constant: Sequence[bool]  # whether each operand is one
    by_sides: bool  # whether the operands are known to be sharded by rows or columns alone

    def outline(self, shape: Shape, engine: str) -> _plan.Placement:
        """The devices and the engine that any routine on such a first operand would get."""
        options = dataclasses.replace(self.options, engine=engine)
        problem = _plan.Problem(_plan.Request(), self.machine, options, (shape[-2:],))
        return _plan.place(self._situated(problem, shape[:-2]))

    def _problem(self, request: Computation[Any], operands: Sequence[Any]) -> _plan.Problem:
        shapes = tuple(x.shape[-2:] for x in operands)
        results = (x.shape for x in jax.tree.leaves(request.results(*operands)))
        matrices = tuple(shape for shape in results if len(shape) == 2)
        if not all(isinstance(size, int) for shape in shapes + matrices for size in shape):
            raise ValueError(
                f"Only batch dimensions may be symbolic, but got the shapes {list(shapes)}."
            )
        problem = _plan.Problem(
            request, self.machine, self.options, shapes, matrices, operands[0].dtype
        )
        return self._situated(problem, jnp.broadcast_shapes(*(x.shape[:-2] for x in operands)))

    def place(self, request: Computation[Any], *operands: jax.Array) -> _plan.Placement:
        """Where `run` would put them."""
        problem = self._problem(request, operands)
        if length := _plan.stack_length(problem):
            problem = dataclasses.replace(problem, batch=(length,), batch_axes=((),))
        return _plan.place(problem)

    def run[R](self, request: Computation[R], *operands: jax.Array) -> R:
        """Plans the request for these operands, and carries the plan out."""
        types, batch = (
            request.results(*operands),
            jnp.broadcast_shapes(*(x.shape[:-2] for x in operands)),
        )
        arrays = [jnp.broadcast_to(x, batch + x.shape[-2:]) for x in operands]
        shapes, results = [x.shape[-2:] for x in arrays], [x.shape for x in jax.tree.leaves(types)]
        if any(x.size == 0 for x in arrays) or all(0 in shape for shape in results):
            return zeros(types, *arrays)
        problem = self._problem(request, operands)
        if length := _plan.stack_length(problem):
            return self._padded(request, arrays, length)

        def choose_steps(planner: Planner) -> Algorithm:
            whole = planner.placement.engine == "local"
            return (request.local if whole else request.distributed)(planner, *shapes)

        plan = self._settle(problem, choose_steps)
        described = _explanation.explaining() or self.options.log == "on"
        if described and not _explanation.rehearsing():
            program = jax.make_jaxpr(lambda *xs: execution.run(plan, xs, types))(*arrays)
            report.publish(self.name, plan, program)
        with jax.named_scope(f"distlinalg.{self.name}"):
            return execution.run(plan, arrays, types)

    def _padded[R](self, request: Computation[R], arrays: Sequence[jax.Array], length: int) -> R:
        """Runs on a flat stack, in which some matrices are repeated to make up this length."""
        batch = arrays[0].shape[:-2]
        count, spec = (
            math.prod(batch),
            PartitionSpec(None, *(x or None for x in self.specs[0][-2:])),
        )

        def by_rows(x: jax.Array) -> jax.Array:
            """The stack's length changes only where it is not sharded."""
            return jax.lax.with_sharding_constraint(x, spec if x.ndim == 3 else PartitionSpec())

        flat = (by_rows(x.reshape(count, *x.shape[-2:])) for x in arrays)
        found = self.run(
            request, *(by_rows(jnp.concatenate([x, x[: length - count]])) for x in flat)
        )
        return jax.tree.map(lambda y: by_rows(y)[:count].reshape(batch + y.shape[1:]), found)

    def _settle(self, problem: _plan.Problem, steps: Callable[[Planner], Algorithm]) -> _plan.Plan:
        """The plan. If it is going to run, its libraries are loaded and all processes have it."""
        platform = self.machine.platform
        if self.exporting:
            devices.allow_export(platform)
        if self.exporting or _explanation.explaining() or _explanation.rehearsing():
            return _plan.make_plan(problem, steps)

        def propose() -> tuple[_plan.Plan, str]:
            plan = _plan.make_plan(problem, steps)
            devices.load_libraries(plan.placement.engine, platform)
            return plan, f"{report.summary(plan)}; plugin {__version__}, JAX {jax.__version__}"

        if not _agreement.spans_all_processes(self.mesh.size):
            return propose()[0]
        return _agreement.agreed(report.call(problem), self.program, propose)

    def _situated(self, problem: _plan.Problem, batch: Shape) -> _plan.Problem:
        batch_axes: list[_plan.Axes] = []
        for d, size in enumerate(batch):
            axes = next((spec[d] for spec in self.specs if spec[d] and size != 1), ())
            axes = tuple(name for name in axes if name not in sum(batch_axes, ()))
            # A constraint may shard a batch unevenly, which shard_map cannot.
            batch_axes.append(axes if axes and size % self.machine.size(axes) == 0 else ())
        return dataclasses.replace(
            problem,
            batch=batch,
            batch_axes=tuple(batch_axes),
            matrix_axes=(self.specs[0][-2], self.specs[0][-1]),
            open_axes=self.open_axes,
            kept=self.kept,
        )


def _program_mesh(ctx: mlir.LoweringRuleContext) -> AbstractMesh:
    if getattr(ctx.module_context.axis_context, "num_devices", None) == 1:
        return AbstractMesh((), ())
    mesh = mesh_of(*ctx.avals_in)
    return stated_mesh(ctx.module_context.symbol_table) if mesh.empty else mesh


def _place(y: jax.Array, aval: Any, model: jax.Array | None, typed: AbstractMesh) -> jax.Array:
    """Gives a result the sharding that its type says, and on Auto axes that of `model`."""
    if typed.explicit_axes:
        rest = PartitionSpec.UNCONSTRAINED if typed.auto_axes else None
        y = jax.lax.with_sharding_constraint(y, PartitionSpec(*(a or rest for a in axes_of(aval))))
    return alike(y, model) if model is not None and typed.auto_axes else y


def _within(machine: _plan.Machine, spec: tuple[_plan.Axes, ...]) -> tuple[_plan.Axes, ...]:
    """A program on one device has no mesh, though its types may still name axes."""
    return tuple(tuple(name for name in axes if name in machine.axes) for axes in spec)


def lower_function(
    function: Callable[..., Any], ctx: mlir.LoweringRuleContext, *values: Any, **parameters: Any
) -> Any:
    """Lowers a function that is made of the plugin's primitives, and returns a list."""
    with own_settings(ctx.avals_in):
        return mlir.lower_fun(function)(ctx, *values, **parameters)


def site_of(
    name: str,
    platform: str | None,
    ctx: mlir.LoweringRuleContext,
    values: Sequence[Any],
    options: Options,
) -> Site:
    avals: Sequence[Any] = ctx.avals_in
    typed = _program_mesh(ctx)
    platform = platform or next(iter(ctx.platforms or ctx.module_context.platforms))
    machine = _plan.Machine(
        platform,
        {name: size for name, size in typed.shape.items() if name not in typed.manual_axes},
        jax.local_device_count(),
        devices.memory_per_device(platform),
        max(1, typed.size),
        jax.process_count(),
        devices.on_hopper(platform),
    )
    specs, open_axes = [_within(machine, axes_of(aval)) for aval in avals], typed.auto_axes
    symbols, inferred, stacks = ctx.module_context.symbol_table, None, []
    if open_axes and all(isinstance(size, int) for aval in avals for size in aval.shape):
        outputs: Sequence[Any] = ctx.avals_out
        size = max(aval.size for aval in (*avals, *outputs))
        largest = (x for x, aval in zip(values, avals, strict=True) if aval.size == size)
        inferred = next(filter(None, map(inferred_axes, largest)), None)
        stacks = [inferred_axes(x) for x, aval in zip(values, avals, strict=True) if aval.ndim > 2]
    if inferred and set(sum(inferred, ())) <= set(machine.axes):
        specs[0], open_axes = inferred, ()
    kept = is_kept(values[0]) and (not inferred or inferred == own_axes(values[0]))
    # Types have done their work. From here on, shardings are XLA's to propagate.
    mesh = typed.update_axis_types(dict.fromkeys(typed.explicit_axes, AxisType.Auto))
    exporting = ctx.module_context.lowering_parameters.for_export
    constant = list(map(is_constant, values))
    known = [*specs, *filter(None, stacks)]
    by_sides = any(any(x[-2:]) for x in known) and not any(any(x[:-2]) for x in known)
    facts = kept, constant, by_sides
    return Site(name, machine, mesh, specs, open_axes, options, typed, exporting, symbols, *facts)


def lower(
    name: str,
    platform: str | None,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    request: Computation[Any],
    options: Options,
) -> Any:
    avals: Sequence[Any] = ctx.avals_in
    site = request.situate(site_of(name, platform, ctx, values, options))
    for aval in ctx.avals_out if site.typed.explicit_axes and site.machine.axes else ():
        warn_if_replicated(aval, site.typed)
    specs = [own_axes(value) or axes_of(aval) for value, aval in zip(values, avals, strict=True)]

    def safely(x: jax.Array, spec: tuple[_plan.Axes, ...], arriving: bool = False) -> jax.Array:
        return detour(x, _within(site.machine, spec), site.specs[0], site.mesh, arriving=arriving)

    def body(*operands: jax.Array) -> Iterator[jax.Array]:
        outputs = jax.tree.leaves(request.compute(site, *map(safely, operands, specs)))
        types = zip(ctx.avals_out, jax.tree.leaves(request.results(*avals)), strict=True)
        for y, (aval, result) in zip(outputs, types, strict=True):
            model = None if result.like is None else operands[result.like]
            same = model is not None and model.shape == y.shape
            spec = specs[result.like] if same else axes_of(aval)
            # A result whose axes change places has left the engine in that sharding.
            usual = usual_order(_within(site.machine, result.axes), site.specs[0], site.mesh)
            flipped = all(result.axes) and result.axes == usual[::-1]
            y = y if flipped or result.exact else safely(y, spec, arriving=True)
            yield _place(y, aval, model, site.typed)

    with (
        jax.sharding.use_abstract_mesh(site.mesh),
        own_settings(avals),
        _explanation.inside_a_call(),  # The engines call JAX's routines too.
    ):
        plain = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in avals]
        return mlir.lower_fun(lambda *operands: list(body(*operands)))(
            ctx.replace(avals_in=plain), *values
        )
