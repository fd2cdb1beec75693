"""Decides which devices share each matrix, and on which engine."""

import dataclasses
import itertools
import math

from .._layout import LARGEST_INDEX, Grid
from .._options import Options
from .blocks import block_size, grid_shape, in_place_redistribution
from .types import SMALL_ORDER, Axes, Machine, Placement, Problem, Shape


def spread_batch(
    batch: Shape, taken: tuple[Axes, ...], offered: Axes, machine: Machine
) -> tuple[Axes, ...]:
    """Adds those `offered` axes to the batch dimensions that divide them the most finely."""

    def assign(axes: Axes) -> tuple[Axes, ...] | None:
        result = list(taken)
        for name in axes:
            fits = (d for d, n in enumerate(batch) if n % machine.size((*result[d], name)) == 0)
            if (d := next(fits, None)) is None:
                return None
            result[d] += (name,)
        return tuple(result)

    subsets = [s for r in range(len(offered) + 1) for s in itertools.combinations(offered, r)]
    placements = (assign(s) for s in sorted(subsets, key=machine.size, reverse=True))
    return next(p for p in placements if p is not None)


def stack_length(problem: Problem) -> int | None:
    """For a long stack of sharded matrices, the length of a flat one that the devices divide."""
    devices = math.prod(problem.machine.axes.values())
    static = all(isinstance(size, int) for size in problem.batch)
    sharded = any(problem.matrix_axes) and not any(problem.batch_axes)
    if not (static and sharded and problem.options.engine == "auto" and problem.traits.exchanges):
        return None
    count = math.prod(problem.batch)
    length = count + -count % devices
    return (
        length if problem.batch != (length,) and (count == length or count > 2 * devices) else None
    )


def _distributed_engine(machine: Machine, options: Options, ranks: int) -> tuple[str, str]:
    if options.engine == "xla":
        return "xla", "the engine option names it"
    obstacle = None
    if machine.platform != "cuda":
        obstacle = f"the platform is {machine.platform}, not CUDA"
    elif ranks > 1 and machine.process_devices > 1:
        obstacle = "this process has several GPUs"
    if options.engine == "auto":
        return ("xla", obstacle) if obstacle else ("cusolvermp", "each GPU has its own process")
    if obstacle:
        raise RuntimeError(
            f'engine="cusolvermp" needs one process for each NVIDIA GPU, but {obstacle}. Start '
            'the program with `jax-distlinalg launch` on GPUs, or use engine="auto" or "xla".'
        )
    return "cusolvermp", "the engine option names it"


def place(problem: Problem) -> Placement:
    if fixed := problem.request.fixed_placement(problem):
        return fixed
    placement, traits = _preferred(problem, problem.options), problem.traits
    hazard = traits.local_hazard or traits.local_limit
    static = all(isinstance(size, int) for size in problem.batch)
    if placement.engine == "local" and problem.options.engine == "auto" and hazard and static:
        tiled = _preferred(problem, dataclasses.replace(problem.options, engine="xla"))
        placement = dataclasses.replace(tiled, reason=hazard)
    taken = {*sum(placement.batch_axes, ())} - {*sum(problem.batch_axes, ())}
    placement = dataclasses.replace(
        placement, exchanged=bool(taken & {*sum(problem.matrix_axes, ())})
    )
    if placement.engine == "local" and traits.local_limit:
        raise ValueError(f'On the local engine, {traits.local_limit}. Use engine="auto" or "xla".')
    for shape in filter(all, problem.matrices) if traits.calls_lapack else ():
        if (longest := max(placement.layout(shape).local_shape)) > LARGEST_INDEX:
            raise ValueError(
                f"A dimension of {longest} on one device is past the 32-bit sizes of LAPACK and "
                "cuSOLVER. Spread the matrix over more devices."
            )
    return placement


def _preferred(problem: Problem, options: Options) -> Placement:
    machine = problem.machine
    order, batch_axes = max(problem.largest), problem.batch_axes
    if options.engine == "local":
        return Placement(problem, "local", "the engine option names it", batch_axes)
    if not all(isinstance(size, int) for size in problem.batch):
        if options.engine == "auto" and not any(problem.matrix_axes):
            return Placement(problem, "local", "the size of the batch is symbolic", batch_axes)
        raise ValueError(
            "Only the local engine takes a symbolic batch dimension. Give its size, or use "
            'engine="local".'
        )

    def unused() -> Axes:
        used = sum(batch_axes, ())
        return tuple(name for name, n in machine.axes.items() if n > 1 and name not in used)

    automatic, batched = options.engine == "auto", math.prod(problem.batch) > 1
    split = any(name in unused() for name in sum(problem.matrix_axes, ()))
    if automatic and batched and not split and order <= SMALL_ORDER:
        return Placement(
            problem, "local", "a batch of small matrices stays where it is", batch_axes
        )

    grows = 4 * max(map(math.prod, problem.operands)) <= math.prod(problem.largest)
    if automatic and batched and grows and problem.open_axes and not problem.traits.calls_lapack:
        # Nothing tells how the result is wanted, and after a wrong guess XLA would gather it.
        return Placement(problem, "local", "XLA shards a batch of outer products", batch_axes)

    offered = tuple(name for name in unused() if name in problem.open_axes)
    if automatic and split and problem.traits.exchanges:
        # A stack with a whole matrix for each device is exchanged for those, and back.
        whole = spread_batch(problem.batch, batch_axes, unused(), machine)
        offered = unused() if {*unused()} <= {*sum(whole, ())} else offered
    batch_axes = spread_batch(problem.batch, batch_axes, offered, machine)
    axes = unused()
    # A matrix that is cut from a batch, or moved to other devices, is a copy for the call alone.
    # But on one device, the local engine would copy the whole batch.
    single = not axes or math.prod(problem.batch) == machine.size(sum(batch_axes, ()))
    in_blocks = batch_axes == problem.batch_axes and {*axes} <= {*sum(problem.matrix_axes, ())}
    problem = dataclasses.replace(problem, kept=problem.kept and single and in_blocks)
    gain = (
        problem.request.gain_alone(problem) if automatic and machine.native and not axes else None
    )
    if automatic and not axes and not gain:
        alone = "each matrix has one device" if any(batch_axes) else "there is one device"
        return Placement(problem, "local", alone, batch_axes)
    if (
        automatic
        and axes
        and any(problem.batch_axes)
        and not split
        and not set(axes) & set(offered)
    ):
        return Placement(problem, "local", "only the batch is sharded", batch_axes)

    rows, cols = (tuple(name for name in side if name in axes) for side in problem.matrix_axes)
    if len(rows + cols) != len(axes):
        first = next((name for name in machine.axes if name not in sum(batch_axes, ())), None)
        rows, cols = (axes[:1], axes[1:]) if first in axes else ((), axes)
    parts = machine.size(rows), machine.size(cols)
    engine, reason = _distributed_engine(machine, options, math.prod(parts))
    grid = Grid(rows + cols, *grid_shape(problem, parts))
    if gain:
        engine, reason = "xla", gain
    block = options.block_size
    if isinstance(block, str):
        block, traits = block_size(problem, grid), problem.traits
        if (
            grid.size == 1
            and traits.overwrites
            and (order % block or (gain and not traits.tiles_pay))
        ):
            block = order  # One tile needs no padding.
    placement = Placement(
        problem,
        engine,
        reason,
        batch_axes,
        (rows, cols),
        parts,
        grid,
        min(block, order),
        alone=bool(gain),
    )
    if in_place := in_place_redistribution(placement):
        return dataclasses.replace(placement, grid=grid.of(in_place.tiles), in_place=in_place)
    return placement
