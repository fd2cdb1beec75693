"""Chooses the engine, the grid and the block size. Pure: it looks at no device and no array."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

from ._layout import Grid, Layout, ceil_div, near_square
from ._options import Options

type Axes = tuple[str, ...]
type Shape = tuple[int, ...]

# The platforms with native kernels, and the tile order that is fastest on each.
NATIVE_BLOCK_SIZES = {"cpu": 256, "cuda": 2048}
_OTHER_BLOCK_SIZE = 512
_SMALLEST_BLOCK = 32
# Fewer tiles than this to a rank, in each direction, leave ranks idle and make panels large.
_TILES_PER_RANK = 8
# In a batch, matrices up to this order stay on whichever devices hold them.
SMALL_ORDER = 256
_LARGE_ORDER = 4096
# A matrix this narrow, such as a few right-hand sides, may be held whole by every rank.
_NARROW = 256


@dataclasses.dataclass(frozen=True)
class Machine:
    platform: str
    axes: Mapping[str, int]  # the mesh's axes that no enclosing shard_map has taken, in order
    process_devices: int = 1  # how many devices each process has

    def size(self, axes: Sequence[str]) -> int:
        return math.prod(self.axes[name] for name in axes)


@dataclasses.dataclass(frozen=True)
class Problem:
    batch: Shape
    matrices: tuple[Shape, ...]  # of the operands and the results
    batch_axes: tuple[Axes, ...]  # the axes known to shard each batch dimension
    matrix_axes: tuple[Axes, Axes] = ((), ())  # and the first operand's rows and columns
    open_axes: Axes = ()  # Auto axes that may shard either
    panel_height: int = 0  # if every rank holds whole tile columns: their height, in matrices

    inverts: bool = False  # whether it forms the inverse of a positive-definite matrix

    @property
    def largest(self) -> Shape:
        return max(self.matrices, key=math.prod)


@dataclasses.dataclass(frozen=True)
class Plan:
    engine: str
    reason: str
    batch_axes: tuple[Axes, ...]
    # Matrices enter and leave a distributed engine in blocks, sharded over these axes.
    matrix_axes: tuple[Axes, Axes] = ((), ())
    parts: tuple[int, int] = (1, 1)
    grid: Grid = Grid((), 1, 1)  # noqa: RUF009
    block: int = 0
    largest: int = 0

    def narrow(self, shape: Shape) -> bool:
        small = 4 * self.grid.size * math.prod(shape) <= self.largest
        return min(shape) == 1 or (min(shape) <= _NARROW and small)

    def layout(self, shape: Shape) -> Layout:
        """How a matrix of this shape enters or leaves."""
        return Layout.blocks(shape, self._split(shape)[1])

    def axes(self, shape: Shape) -> tuple[Axes, Axes]:
        """The mesh axes of that layout."""
        return self._split(shape)[0]

    def _split(self, shape: Shape) -> tuple[tuple[Axes, Axes], tuple[int, int]]:
        (m, n), ranks = shape, self.grid.size
        if self.narrow(shape):
            return ((), ()), (1, 1)
        if m >= ranks * n:
            return (self.grid.axes, ()), (ranks, 1)
        if n >= ranks * m:
            return ((), self.grid.axes), (1, ranks)
        return self.matrix_axes, self.parts


def spread_batch(
    batch: Shape, taken: tuple[Axes, ...], offered: Axes, machine: Machine
) -> tuple[Axes, ...]:
    """Adds those `offered` axes to the batch dimensions that divide them the most finely."""

    def place(axes: Axes) -> tuple[Axes, ...] | None:
        result = list(taken)
        for name in axes:
            fits = (d for d, n in enumerate(batch) if n % machine.size((*result[d], name)) == 0)
            if (d := next(fits, None)) is None:
                return None
            result[d] += (name,)
        return tuple(result)

    subsets = [s for r in range(len(offered) + 1) for s in itertools.combinations(offered, r)]
    placements = (place(s) for s in sorted(subsets, key=machine.size, reverse=True))
    return next(p for p in placements if p is not None)


def _block_size(problem: Problem, grid: Grid, platform: str) -> int:
    order, longest = min(problem.largest), max(grid.rows, grid.cols)
    wanted = NATIVE_BLOCK_SIZES.get(platform, _OTHER_BLOCK_SIZE)
    wanted = max(_SMALLEST_BLOCK, min(wanted, order // (_TILES_PER_RANK * longest)))
    if problem.panel_height:  # one should be a quarter of a shard at most
        least = 8 if max(problem.largest) <= 4 * SMALL_ORDER else 1
        wanted = min(wanted, max(least, order // (4 * grid.size * problem.panel_height)))
    # Equal tiles, as many on each rank, need the least padding.
    block = ceil_div(order, longest * ceil_div(order, longest * wanted))
    alignment = 64 if block > 512 else 16 if block > _SMALLEST_BLOCK else 1
    return ceil_div(block, alignment) * alignment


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


def choose(problem: Problem, machine: Machine, options: Options) -> Plan:
    order, batch_axes = max(problem.largest), problem.batch_axes
    if options.engine == "local":
        return Plan("local", "the engine option names it", batch_axes)

    def unused() -> Axes:
        used = sum(batch_axes, ())
        return tuple(name for name, n in machine.axes.items() if n > 1 and name not in used)

    automatic, batched = options.engine == "auto", math.prod(problem.batch) > 1
    split = any(name in unused() for name in sum(problem.matrix_axes, ()))
    if automatic and batched and not split and order <= SMALL_ORDER:
        return Plan("local", "a batch of small matrices stays where it is", batch_axes)

    offered = tuple(name for name in unused() if name in problem.open_axes)
    batch_axes = spread_batch(problem.batch, batch_axes, offered, machine)
    axes = unused()
    # In tiles, that takes a third of the flops of the local engine's solve with the identity.
    tiled = problem.inverts and order >= _LARGE_ORDER and machine.platform in NATIVE_BLOCK_SIZES
    if automatic and not axes and not tiled:
        alone = "each matrix has one device" if any(batch_axes) else "there is one device"
        return Plan("local", alone, batch_axes)
    if (
        automatic
        and axes
        and any(problem.batch_axes)
        and not split
        and not set(axes) & set(offered)
    ):
        return Plan("local", "only the batch is sharded", batch_axes)

    rows, cols = (tuple(name for name in side if name in axes) for side in problem.matrix_axes)
    if len(rows + cols) != len(axes):
        first = next((name for name in machine.axes if name not in sum(batch_axes, ())), None)
        rows, cols = (axes[:1], axes[1:]) if first in axes else ((), axes)
    parts = machine.size(rows), machine.size(cols)
    # Each rank receives about n^2 (1/p + 1/q) entries in a factorization.
    grid = Grid(rows + cols, *min(parts, near_square(math.prod(parts)), key=sum))
    engine, reason = _distributed_engine(machine, options, grid.size)
    if automatic and not axes:
        engine, reason = "xla", "its inverse is the fastest, even on one device"
    block = options.block_size
    if isinstance(block, str):
        block = _block_size(problem, grid, machine.platform)
    largest = math.prod(problem.largest)
    return Plan(engine, reason, batch_axes, (rows, cols), parts, grid, min(block, order), largest)
