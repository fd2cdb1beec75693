"""What a plan is made from, and where it puts the matrices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from .._jax.resharding import Axes as Axes
from .._layout import Grid, InPlaceRedistribution, Layout
from .._options import Options

type Shape = tuple[int, ...]
# From a routine's operands to its results: whole batches on the local engine, and otherwise one
# rank's parts of one problem.
type Algorithm = Callable[..., Any]

NATIVE_PLATFORMS: tuple[str, ...] = "cpu", "cuda"
# In a batch, matrices up to this order stay on whichever devices hold them.
SMALL_ORDER = 256
# A matrix this narrow, such as a few right-hand sides, may be held whole by every rank.
_NARROW = 256


@dataclasses.dataclass(frozen=True)
class Machine:
    platform: str
    axes: Mapping[str, int]  # the mesh's axes that no enclosing shard_map has taken, in order
    process_devices: int = 1  # how many devices each process has
    memory: int = 0  # the bytes of each device, or 0 if they are not known
    devices: int = 1  # of the whole mesh
    processes: int = 1
    hopper: bool = False  # whether its GPUs are known to be of that architecture

    @property
    def native(self) -> bool:
        return self.platform in NATIVE_PLATFORMS

    def size(self, axes: Sequence[str]) -> int:
        return math.prod(self.axes[name] for name in axes)


@dataclasses.dataclass(frozen=True)
class Traits:
    """What the choice of devices and tiles must know of a routine."""

    # How much of a tile column each rank holds: a share in a pair of panels, the same with copies
    # to work on, or all of it.
    panels: Literal["any", "pair", "several", "whole"] = "any"
    interchanges: bool = False  # whether rows that change places are much of its traffic
    enters_in_place: bool = False  # whether it works in the tiles of its first operand
    overwrites: bool = False  # whether its result can take that operand's buffer
    tiles_pay: bool = False  # whether they do so even on one device, where it overwrites
    iterates: bool = False  # over all tiles many times, so that small ones leave a GPU waiting
    exchanges: bool = True  # whether a long stack of sharded matrices should become whole ones
    calls_lapack: bool = False  # and so has 32-bit sizes
    local_limit: str | None = None  # what keeps the local engine from the problem
    local_hazard: str | None = None  # what keeps "auto" from the local engine
    # Whether its results share a check for failed kernels. Callers often drop some of them.
    vote: Literal["none", "together", "apart"] = "together"


@dataclasses.dataclass(frozen=True)
class Request:
    """A routine with its parameters, as the plan sees it."""

    def traits(self, problem: "Problem") -> Traits:
        return Traits()

    def gain_alone(self, problem: "Problem") -> str | None:
        """What the distributed algorithm gains on a single device, if anything."""
        return None

    def fixed_placement(self, problem: "Problem") -> "Placement | None":
        """Where it must run, if it takes or gives tiles that outlive the call."""
        return None


@dataclasses.dataclass(frozen=True)
class Problem:
    request: Request
    machine: Machine
    options: Options
    operands: tuple[Shape, ...]  # the shapes of one problem's matrices
    results: tuple[Shape, ...] = ()
    dtype: np.dtype = np.dtype("float64")  # noqa: RUF009
    batch: Shape = ()
    batch_axes: tuple[Axes, ...] = ()  # the axes known to shard each batch dimension
    matrix_axes: tuple[Axes, Axes] = ((), ())  # and the rows and columns of the largest operand
    open_axes: Axes = ()  # Auto axes that may shard either
    # Whether the first operand outlives the call anyway, so that no method can work in its buffer.
    kept: bool = True

    @property
    def matrices(self) -> tuple[Shape, ...]:
        return self.operands + self.results

    @property
    def largest(self) -> Shape:
        return max(self.matrices, key=math.prod)

    @functools.cached_property
    def traits(self) -> Traits:
        return self.request.traits(self)


@dataclasses.dataclass(frozen=True)
class Placement:
    """The devices that share each matrix, and its layouts on them."""

    problem: Problem
    engine: str
    reason: str
    batch_axes: tuple[Axes, ...]
    # Matrices enter and leave a distributed engine in blocks, sharded over these axes.
    matrix_axes: tuple[Axes, Axes] = ((), ())
    parts: tuple[int, int] = (1, 1)
    grid: Grid = Grid((), 1, 1)  # noqa: RUF009
    block: int = 0
    in_place: InPlaceRedistribution | None = None
    alone: bool = False  # whether one device runs a distributed algorithm for that one's sake
    exchanged: bool = False  # whether a stack of sharded matrices is exchanged for whole ones

    def narrow(self, shape: Shape) -> bool:
        small = 4 * self.grid.size * math.prod(shape) <= math.prod(self.problem.largest)
        return min(shape) == 1 or (min(shape) <= _NARROW and small)

    def layout(self, shape: Shape) -> Layout:
        """How a matrix of this shape enters or leaves."""
        return Layout.blocks(shape, self._split(shape)[1])

    def axes_of(self, result: Any) -> tuple[Axes, Axes] | None:
        """The axes that a result leaves on, if they are its type's and not the usual ones."""
        shape, size = result.shape, self.problem.machine.size
        if len(shape) != 2 or not any(result.axes):
            return None
        flipped = all(result.axes) and result.axes == self.axes(shape[::-1])[::-1]
        rows, cols = (
            tuple(name for name in side if name in self.grid.axes) for side in result.axes
        )
        exact = result.exact and size(rows + cols) == self.grid.size and not self.narrow(shape)
        return (rows, cols) if flipped or exact else None

    def layout_of(self, result: Any) -> Layout:
        if not (axes := self.axes_of(result)):
            return self.layout(result.shape)
        machine, names = self.problem.machine, self.grid.axes
        ranks = np.arange(self.grid.size).reshape([machine.axes[name] for name in names])
        table = ranks.transpose([names.index(name) for name in sum(axes, ())])
        parts = machine.size(axes[0]), machine.size(axes[1])
        return Layout.blocks(result.shape, parts).numbered(table)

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
