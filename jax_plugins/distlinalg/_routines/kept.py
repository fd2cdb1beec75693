"""Tiles that outlive a call, and their tangent.

The tangent of the tiles is that of A itself, packed into an array of their shape. So derivatives
are those of a general matrix, are never taken through the factors, and need no copy of A.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from .._layout import Layout, Matrix, packed_index
from .._plan import Algorithm, Placement, Planner, Problem, Shape, Traits
from .._plan.kept import KeptLayout
from .lowering import Site
from .routine import Routine, Typed, Value


@dataclasses.dataclass(frozen=True)
class OnTiles[R](Routine[R]):
    """A routine that takes or gives kept tiles."""

    # Not in the call's name, under which processes with different options must find each other.
    layout: KeptLayout = dataclasses.field(repr=False)

    def traits(self, problem: Problem) -> Traits:
        return Traits(exchanges=False)

    def fixed_placement(self, problem: Problem) -> Placement:
        return self.layout.place(problem, factors=False)

    def situate(self, site: Site) -> Site:
        """With nothing inferred, so that every call has the tiles and their batch in one place."""
        explicit = site.typed.explicit_axes
        batch = (tuple(name for name in axes if name in explicit) for axes in site.specs[0][:-2])
        usual = tuple(
            tuple(x for x in side if x in site.machine.axes) for side in self.layout.matrix_axes
        )
        return dataclasses.replace(site, specs=[(*batch, *usual)], open_axes=site.typed.auto_axes)

    def strays(self, site: Site) -> bool:
        """Whether the program has one device, as it has if jit only closes over sharded arrays."""
        return self.layout.grid.size > 1 and site.machine.devices == 1

    @property
    def whole(self) -> Self:
        return dataclasses.replace(self, layout=KeptLayout(self.layout.order, self.layout.typed))

    def run(self, site: Site, tiles: jax.Array, *rest: jax.Array) -> R:
        if self.strays(site):
            return site.run(self.whole, self.gathered(tiles, self.layout.tiles), *rest)
        return site.run(self, tiles, *rest)

    def gathered(self, array: jax.Array, layout: Layout) -> jax.Array:
        """On one device, the whole matrix that the kept array holds in this layout."""
        return array[..., *packed_index(layout, self.layout.shards, self.layout.order)]

    def scattered(self, a: jax.Array, layout: Layout) -> jax.Array:
        """The reverse, for a matrix that may reach into the padding."""
        if jnp.iscomplexobj(a):  # XLA:GPU makes a loop of a scatter in complex128.
            return jax.lax.complex(*(self.scattered(x, layout) for x in (a.real, a.imag)))
        array = jnp.zeros(a.shape[:-2] + self.layout.shape, a.dtype)
        return array.at[..., *packed_index(layout, self.layout.shards, a.shape[-1])].set(a)

    def tiles_type(self, dtype: Any) -> Typed:
        explicit = self.layout.explicit
        axes = tuple(tuple(x for x in side if x in explicit) for side in self.layout.axes)
        return Typed(self.layout.shape, dtype, axes=axes)

    def matrix_type(self, *operands: Any) -> Typed:
        square, every = (self.layout.order,) * 2, tuple(range(len(operands)))
        return Typed(square, operands[0].dtype, every, axes=self.layout.typed)

    def opened(self, array: Matrix) -> Matrix:
        """The matrix whose tiles are a rank's shard of the kept array."""
        return Matrix(array.local, self.layout.tiles, self.layout.grid)

    def closed(self, tiles: jax.Array) -> Matrix:
        return Matrix(tiles, self.layout.shards, self.layout.grid)


class _Packing(OnTiles[Value]):
    def traits(self, problem: Problem) -> Traits:
        return Traits(exchanges=False, vote="none")

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        return lambda a: a

    @property
    def packed(self) -> Layout:
        """Blocks need no messages, and only a few uneven ones are larger than the tiles."""
        blocks, tiles = self.layout.blocks, self.layout.tiles
        return min(blocks, tiles, key=lambda x: math.prod(x.local_shape))


class Pack(_Packing):
    """From a tangent of A to that of its tiles."""

    name = "pack"

    def results(self, a: Any) -> Typed:
        return self.tiles_type(a.dtype)

    def compute(self, site: Site, a: jax.Array) -> jax.Array:
        return self.scattered(a, self.packed) if self.strays(site) else site.run(self, a)

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        shape = self.layout.tiles.local_shape

        def run(a: Matrix) -> Matrix:
            entries = a.to(self.packed).local.ravel()
            return self.closed(
                jnp.pad(entries, (0, math.prod(shape) - entries.size)).reshape(shape)
            )

        return run

    def adjoint(self, g: jax.Array, a: Any) -> Sequence[jax.Array]:
        return [Unpack(self.layout)(g)]


class Unpack(_Packing):
    name = "unpack"

    def results(self, tiles: Any) -> Typed:
        return self.matrix_type(tiles)

    def compute(self, site: Site, tiles: jax.Array) -> jax.Array:
        return self.gathered(tiles, self.packed) if self.strays(site) else site.run(self, tiles)

    def distributed(self, plan: Planner, tiles: Shape) -> Algorithm:
        shape = self.packed.local_shape
        return lambda x: Matrix(
            x.local.ravel()[: math.prod(shape)].reshape(shape), self.packed, x.grid
        )

    def adjoint(self, g: jax.Array, tiles: Any) -> Sequence[jax.Array]:
        return [Pack(self.layout)(g)]
