"""Chooses the engine, the grid and the block size. Pure: it looks at no device and no array."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ._layout import Dealing, Grid, Layout, ceil_div, near_square
from ._options import Options

type Axes = tuple[str, ...]
type Shape = tuple[int, ...]

# The platforms with native kernels, and the tile order that is fastest on each.
NATIVE_BLOCK_SIZES = {"cpu": 256, "cuda": 2048}
_OTHER_BLOCK_SIZE = 512
_SMALLEST_BLOCK = 32
# Fewer tiles than this to a rank, in each direction, leave ranks idle and make panels large.
_TILES_PER_RANK = 16
_TILES_ALONE = 2
# A Cholesky factorization's pair of panels takes this fraction of a shard at most. Devices that
# look ahead hold two pairs.
_PANELS_PER_SHARD, _CPU_PANELS_PER_SHARD = 12, 9
# In a batch, matrices up to this order stay on whichever devices hold them.
SMALL_ORDER = 256
_LARGE_ORDER = 4096
# The reduction to tridiagonal form does 8 n^2 flops on every rank for each column of a tile.
TRIDIAGONAL_BLOCK = 32
# From this order on, a rough factorization and refinement beat Cholesky; from 1.5 times it, LU.
REFINED_ORDERS = {"cpu": 8192, "cuda": 12288}
_COLUMNS_TO_ORDER = 128  # for at most one right-hand side to this many rows
_MOST_RANKS_FOR_ROUGH_LU = 16  # Its panels go whole to every rank, which cuSOLVERMp's do not.
_REFINEMENT_SHARDS = 3  # the matrix, a copy for the direct method, and room to spare
# From this many entries on, a tall matrix is factored by products.
PRODUCT_QR_ENTRIES = 1 << 21
_TILED_ORDER = 24576  # from which Cholesky in tiles beats cuSOLVER's
_QDWH_ORDER, _QDWH_SHARDS = 2048, 9
# The results that a shuffle of rows and columns leaves alone, or only shuffles.
_INVARIANT = {"solution", "inverse", "coinverse", "sign", "logdet", "failed"}
# A matrix this narrow, such as a few right-hand sides, may be held whole by every rank.
_NARROW = 256


@dataclasses.dataclass(frozen=True)
class Machine:
    platform: str
    axes: Mapping[str, int]  # the mesh's axes that no enclosing shard_map has taken, in order
    process_devices: int = 1  # how many devices each process has
    memory: int = 0  # the bytes of each device, or 0 if they are not known

    def size(self, axes: Sequence[str]) -> int:
        return math.prod(self.axes[name] for name in axes)


@dataclasses.dataclass(frozen=True)
class Problem:
    batch: Shape
    matrices: tuple[Shape, ...]  # of the operands and the results
    batch_axes: tuple[Axes, ...]  # the axes known to shard each batch dimension
    matrix_axes: tuple[Axes, Axes] = ((), ())  # and the first operand's rows and columns
    open_axes: Axes = ()  # Auto axes that may shard either
    operation: str = ""  # an Engine's, with its `wants` and `read`
    wants: tuple[str, ...] = ()
    read: str = ""
    operands: int = 1
    dtype: np.dtype = np.dtype("float64")  # noqa: RUF009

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
    platform: str = ""
    dealing: Dealing | None = None  # if the main operand is put in tiles within its own buffer
    passes: int = 0  # if a solve tries refinement: the passes of its first products
    by_products: bool = False  # whether a skinny QR factorization tries CholeskyQR
    shortcut: bool = False  # whether the one device leaves eigenproblems to jaxlib

    @property
    def shuffled(self) -> bool:
        return self.dealing is not None and self.dealing.position is not None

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
    share = _TILES_PER_RANK * longest
    if grid.size == 1:
        share = _TILES_ALONE
    elif problem.operation == "cholesky":
        share = (_CPU_PANELS_PER_SHARD if platform == "cpu" else _PANELS_PER_SHARD) * (
            grid.rows + grid.cols
        )
    wanted = max(_SMALLEST_BLOCK, min(wanted, order // share))
    if problem.operation in ("lu", "qr", "eigh", "svd"):
        # Every rank holds a whole tile column, which should be a quarter of a shard at most.
        least = 8 if max(problem.largest) <= 4 * SMALL_ORDER else 1
        wanted = min(wanted, max(least, order // (4 * grid.size)))

    # Without padding, a matrix can be shuffled for its spectrum, or stay in a donated buffer.
    side, rest = divmod(order, math.lcm(grid.rows, grid.cols))
    sizes = range(wanted, wanted // (8 if _in_place(problem) else 2), -1)
    exact = [size for size in sizes if rest == 0 and side % size == 0]
    aligned = [size for size in exact if size % 8 == 0 and 2 * size > exact[0]]
    if aligned or (exact and (_in_place(problem) or wanted <= _SMALLEST_BLOCK)):
        return (aligned or exact)[0]
    # Otherwise the least padding, which is up to a whole round of tiles.
    step = 64 if wanted > 512 else 8 if wanted > _SMALLEST_BLOCK else 1
    sizes = range(wanted // step * step, wanted // 2, -step)
    return min(sizes, key=lambda size: ceil_div(order, size * longest) * size - size // 4)


def _in_place(problem: Problem) -> bool:
    """Whether it is `cho_factor`, whose result can take its argument's buffer."""
    return problem.operation == "cholesky" and problem.wants[0] == problem.read


def _fits(problem: Problem, machine: Machine, shards: float) -> bool:
    """Whether each device has room for this many times its share of the largest matrices."""
    entries = math.prod(problem.batch) * math.prod(problem.largest)
    return shards * entries * problem.dtype.itemsize <= machine.memory * math.prod(
        machine.axes.values()
    )


def _passes(problem: Problem, machine: Machine, options: Options) -> int:
    """LU magnifies rounding too much for one pass, and a CPU has no use for fewer than three."""
    wanted = {*problem.wants} - {"failed", "info"} == {"solution"}
    if not (wanted and options.precision == "auto" and machine.platform in NATIVE_BLOCK_SIZES):
        return 0
    (n, _), (_, columns) = problem.matrices[:2]
    least = REFINED_ORDERS[machine.platform] * (1.5 if problem.operation == "lu" else 1)
    pays = n >= least and columns <= max(1, n // _COLUMNS_TO_ORDER)
    on_cpu, single = machine.platform == "cpu", np.finfo(problem.dtype).bits == 32
    if not pays or (on_cpu and single) or not _fits(problem, machine, _REFINEMENT_SHARDS):
        return 0
    return 3 if on_cpu or problem.operation == "lu" else 1


def _by_products(problem: Problem, machine: Machine, options: Options) -> bool:
    m, n = problem.matrices[0]
    wanted = problem.operation in ("qr", "svd") and "raw" not in problem.wants
    pays = m >= 8 * n and m * n >= PRODUCT_QR_ENTRIES and problem.largest == (m, n)
    return wanted and pays and options.precision == "auto" and _fits(problem, machine, 5)


def _gain_alone(problem: Problem, machine: Machine, options: Options) -> str | None:
    """What the distributed algorithm gains on a single device, if anything."""
    order, operation = min(problem.largest), problem.operation
    if machine.platform not in NATIVE_BLOCK_SIZES:
        return None
    if _passes(problem, machine, options) or _by_products(problem, machine, options):
        return "its method is the fastest, even on one device"
    on_gpu = machine.platform == "cuda"
    if (
        on_gpu
        and operation == "svd"
        and order >= _QDWH_ORDER
        and _fits(problem, machine, _QDWH_SHARDS)
    ):
        return "its method is the fastest, even on one device"
    if on_gpu and operation == "cholesky" and order >= _TILED_ORDER and _fits(problem, machine, 3):
        return "its method is the fastest, even on one device"
    if order >= _LARGE_ORDER and operation == "cholesky" and "inverse" in problem.wants:
        return "its inverse is the fastest, even on one device"
    if order >= _LARGE_ORDER and (operation == "substitute" or _in_place(problem)):
        return "it makes no copy of the matrix"
    return None


def _dealing(problem: Problem, plan: Plan) -> Dealing | None:
    shape, operation, block = problem.matrices[0], problem.operation, plan.block
    blocks = plan.layout(shape)
    if shape[0] != shape[1] or blocks.replicated or block > shape[0]:
        return None
    spectral = operation == "svd" or (operation == "eigh" and problem.operands == 1)
    if spectral:
        block = (
            min(block, TRIDIAGONAL_BLOCK) if (operation, plan.engine) == ("eigh", "xla") else block
        )
    elif operation not in ("cholesky", "lu", "qr") or problem.read == "both":
        return None
    shuffle = spectral or {*problem.wants} <= _INVARIANT
    dealing = Dealing.between(blocks, (plan.grid.rows, plan.grid.cols), block, shuffle)
    # Ones on the diagonal would join a spectrum.
    return None if dealing is None or (spectral and len(dealing.holes)) else dealing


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
    if not all(isinstance(size, int) for size in problem.batch):
        if options.engine == "auto" and not any(problem.matrix_axes):
            return Plan("local", "the size of the batch is symbolic", batch_axes)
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
        return Plan("local", "a batch of small matrices stays where it is", batch_axes)

    offered = tuple(name for name in unused() if name in problem.open_axes)
    batch_axes = spread_batch(problem.batch, batch_axes, offered, machine)
    axes = unused()
    gain = _gain_alone(problem, machine, options) if automatic and not axes else None
    if automatic and not axes and not gain:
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
    if gain:
        engine, reason = "xla", gain
    block = options.block_size
    if isinstance(block, str):
        block = _block_size(problem, grid, machine.platform)
        # One tile needs no padding.
        tiles_pay = machine.platform == "cuda" and problem.read == "upper" and order >= _TILED_ORDER
        if grid.size == 1 and _in_place(problem) and (order % block or (gain and not tiles_pay)):
            block = order
    largest = math.prod(problem.largest)
    plan = Plan(engine, reason, batch_axes, (rows, cols), parts, grid, min(block, order), largest)
    dealing = _dealing(problem, plan)
    few = problem.operands > 1 and plan.narrow(problem.matrices[1])
    few &= problem.operation != "lu" or grid.size <= _MOST_RANKS_FOR_ROUGH_LU
    return dataclasses.replace(
        plan,
        grid=grid.of(dealing.tiles) if dealing else grid,
        platform=machine.platform,
        dealing=dealing,
        passes=_passes(problem, machine, options) if few else 0,
        by_products=_by_products(problem, machine, options),
        shortcut=bool(gain),
    )
