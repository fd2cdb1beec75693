"""The layout of tiles that outlive a call, and the placement of each call that uses them.

The tiles' shape is part of their type, so their layout is chosen while tracing, from types alone.
"""

import dataclasses
import math
from typing import Self

import numpy as np
from jax.sharding import AbstractMesh

from .._layout import Grid, InPlaceRedistribution, Layout
from .placement import _distributed_engine, place, spread_batch
from .types import SMALL_ORDER, Axes, Placement, Problem, Shape

_MOST_PADDED = 1.25  # shards


@dataclasses.dataclass(frozen=True)
class KeptLayout:
    """Of a square matrix. Each rank's tiles are one shard of an array of `shape`."""

    order: int
    typed: tuple[Axes, ...]  # the Explicit axes on the matrix's own rows and columns
    grid: Grid = Grid((), 1, 1)  # noqa: RUF009
    block: int = 0  # or 0 for a whole matrix, on the local engine
    sizes: tuple[int, ...] = ()  # of the grid's axes, which are in the mesh's order
    explicit: Axes = ()  # those of them that are Explicit
    matrix_axes: tuple[Axes, Axes] = ((), ())  # of the blocks in which matrices come and go

    @classmethod
    def choose(cls, problem: Problem, explicit: Axes, *, mapped: bool) -> Self:
        """`mapped` says whether a vmap has already given its batch some axes of the mesh."""
        machine, options, (n, _) = problem.machine, problem.options, problem.operands[0]
        whole = cls(n, problem.matrix_axes)
        if not all(isinstance(size, int) and size > 0 for size in (n, *problem.batch)):
            return whole
        taken = sum(spread_batch(problem.batch, problem.batch_axes, problem.open_axes, machine), ())
        axes = {name: size for name, size in machine.axes.items() if size > 1 and name not in taken}
        many = mapped or math.prod(problem.batch) >= machine.devices
        if options.engine == "auto" and many and n <= SMALL_ORDER and not any(problem.matrix_axes):
            axes = {}
        in_order = [name for name in sum(problem.matrix_axes, ()) if name in axes] == list(axes)
        # Both distributed engines take the same tiles, so that choice can wait for lowering.
        engine = "xla" if options.engine == "cusolvermp" else options.engine
        one = Problem(
            problem.request,
            dataclasses.replace(machine, axes=axes),
            dataclasses.replace(options, engine=engine),
            problem.operands,
            dtype=problem.dtype,
            matrix_axes=problem.matrix_axes if in_order else ((), ()),
        )
        found = place(one)
        if found.engine == "local":
            return whole
        grid, block = dataclasses.replace(found.grid, ranks=()), found.block
        while options.block_size == "auto" and block > 1 and _shards(grid, n, block) > _MOST_PADDED:
            block -= 1
        blocks = Layout.blocks((n, n), found.parts)
        if way := InPlaceRedistribution.between(blocks, (grid.rows, grid.cols), block):
            grid = grid.of(way.tiles)
        explicit = tuple(name for name in axes if name in explicit)
        return cls(n, whole.typed, grid, block, tuple(axes.values()), explicit, found.matrix_axes)

    @property
    def tiles(self) -> Layout:
        square = self.order, self.order
        return self.grid.cyclic(square, self.block) if self.block else self.blocks

    @property
    def blocks(self) -> Layout:
        return Layout.blocks((self.order, self.order), self._parts(self.matrix_axes))

    @property
    def axes(self) -> tuple[Axes, Axes]:
        """The array's. A dimension that a type shards on Explicit axes would lose any Auto ones."""
        names = self.grid.axes
        rows = tuple(x for x in names if (x in self.explicit) == (names[0] in self.explicit))
        return rows, tuple(x for x in names if x not in rows)

    @property
    def shape(self) -> Shape:
        if not self.block:
            return self.order, self.order
        (p, q), (height, width) = self._parts(self.axes), self.tiles.local_shape
        return p * height, q * width

    @property
    def shards(self) -> Layout:
        """The array, as a matrix in blocks."""
        parts, ranks = self._parts(self.axes), np.arange(self.grid.size).reshape(self.sizes)
        ranks = ranks.transpose([self.grid.axes.index(name) for name in sum(self.axes, ())])
        return Layout.blocks(self.shape, parts).numbered(ranks)

    def _parts(self, axes: tuple[Axes, Axes]) -> tuple[int, int]:
        sizes = dict(zip(self.grid.axes, self.sizes, strict=True))
        p, q = (math.prod(sizes[name] for name in side) for side in axes)
        return p, q

    def fits(self, mesh: AbstractMesh) -> bool:
        return all(
            mesh.shape.get(name) == size
            and name in (mesh.explicit_axes if name in self.explicit else mesh.auto_axes)
            for name, size in zip(self.grid.axes, self.sizes, strict=True)
        )

    def place(self, problem: Problem, *, factors: bool) -> Placement:
        """For a call on these tiles. The options choose only the engine that `factors` them."""
        machine, grid = problem.machine, self.grid
        if any(machine.axes.get(x) != size for x, size in zip(grid.axes, self.sizes, strict=True)):
            raise ValueError(
                f"A factorization on the mesh axes {grid.axes} is used on another mesh, "
                f"{dict(machine.axes)}. To move it, save it and load it on the new mesh."
            )
        taken = tuple(tuple(x for x in axes if x not in grid.axes) for axes in problem.batch_axes)
        offered = tuple(x for x in problem.open_axes if x not in grid.axes)
        batch_axes = spread_batch(problem.batch, taken, offered, machine)
        if not self.block:
            static = all(isinstance(size, int) for size in problem.batch)
            able = static and machine.native and problem.options.engine != "local"
            if gain := able and problem.request.gain_alone(problem):  # The matrix is one tile.
                return Placement(problem, "xla", gain, batch_axes, block=self.order, alone=True)
            return Placement(problem, "local", "the factors are kept whole", batch_axes)
        engine, reason = "xla", "the factors are kept in tiles"
        if factors and (grid.size > 1 or problem.options.engine == "cusolvermp"):
            engine, reason = _distributed_engine(machine, problem.options, grid.size)
        way = None
        if problem.traits.enters_in_place and grid.size > 1:
            way = InPlaceRedistribution.between(self.blocks, (grid.rows, grid.cols), self.block)
        where = batch_axes, self.matrix_axes, self._parts(self.matrix_axes), grid, self.block
        return _AroundTiles(problem, engine, reason, *where, way, kept=self)


def _shards(grid: Grid, n: int, block: int) -> float:
    return grid.size * math.prod(grid.cyclic((n, n), block).local_shape) / n**2


@dataclasses.dataclass(frozen=True)
class _AroundTiles(Placement):
    """Any matrix of the kept array's shape comes and goes in that array's sharding."""

    kept: KeptLayout = dataclasses.field(kw_only=True)

    def narrow(self, shape: Shape) -> bool:
        return shape != self.kept.shape and super().narrow(shape)

    def layout(self, shape: Shape) -> Layout:
        return self.kept.shards if shape == self.kept.shape else super().layout(shape)

    def axes(self, shape: Shape) -> tuple[Axes, Axes]:
        return self.kept.axes if shape == self.kept.shape else super().axes(shape)
