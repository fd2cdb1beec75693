"""Moves kept tiles to and from a matrix's own order, one band of rows at a time.

Each rank gets whole columns of the file's chunks, so no two write to one chunk of a large matrix.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from .._algorithms.tiled import pad_diagonal
from .._jax.fusion import slice_in_dim, update_in_dim
from .._layout import Axis, Layout, Matrix, ceil_div
from .._plan.kept import KeptLayout
from .zarr import Band, chunk_side

_BANDS = 16
_SMALLEST_BAND = 1 << 16  # entries on each rank


class Bands:
    """For an array of tiles of this type, which has a NamedSharding."""

    def __init__(self, layout: KeptLayout, tiles: Any):
        self._layout, self._tiles, n, grid = layout, tiles, layout.order, layout.grid
        (height, width), side = layout.tiles.local_shape, chunk_side(n)
        # A run of each rank's tile rows makes a band. On one grid row, any run of rows does.
        unit = side if grid.rows == 1 else layout.block
        count = max(1, min(_BANDS, height * width // _SMALLEST_BAND))
        self._height = min(height, unit * max(1, height // (unit * count)))
        m = grid.rows * self._height
        rows = Axis(m, m if grid.rows == 1 else layout.block, grid.rows)
        self._dealt = dataclasses.replace(layout.tiles, rows=rows)
        cols = Axis(n, min(n, side * ceil_div(n, side * grid.size)), grid.size)
        self._ordered = Layout(Axis.contiguous(m, 1), cols)
        self.shape = (*tiles.shape[:-2], m, grid.size * cols.block)
        spec = PartitionSpec(*tiles.sharding.spec[:-2], None, grid.axes or None)
        self.sharding = NamedSharding(tiles.sharding.mesh, spec)

    def __iter__(self) -> Iterator[Band]:
        """From the last, which may have to begin among the rows of the one before it."""
        n, m = self._layout.order, self.shape[-2]
        padded = self._layout.grid.rows * self._layout.tiles.local_shape[0]
        for start in reversed(range(0, n if math.prod(self.shape) else 0, m)):
            yield Band(min(start, padded - m), start, min(start + m, n))

    def _compile(self, f: Any, operands: Any, result: Any, **keywords: Any) -> Any:
        """f takes the band's top row, and one rank's parts of one matrix."""
        each = lambda top, *xs: jnp.vectorize(
            lambda *xs: f(top, *xs), signature=",".join(["(a,b)", "(c,d)"][: len(xs)]) + "->(e,f)"
        )(*xs)
        specs = (PartitionSpec(), *(x.sharding.spec for x in operands))
        mapped = jax.shard_map(
            each, mesh=result.mesh, in_specs=specs, out_specs=result.spec, check_vma=False
        )
        jitted = jax.jit(mapped, out_shardings=result, **keywords)
        compiled = jitted.lower(np.int32(0), *operands).compile()
        return lambda band, *arrays: compiled(np.int32(band.top), *arrays)

    def exporter(self, *, upper: bool) -> Any:
        """A function from a band and the tiles to that band's array, or its `upper` triangle."""
        grid = self._layout.grid

        def export(top: jax.Array, tiles: jax.Array) -> jax.Array:
            mine = slice_in_dim(tiles, top // grid.rows, self._height)
            band = Matrix(mine, self._dealt, grid).to(self._ordered)
            return jnp.where(band.offsets() >= top, band.local, 0) if upper else band.local

        return self._compile(export, [self._tiles], self.sharding)

    def importer(self) -> Any:
        """A function from a band, the tiles and that band's array to the tiles, in place."""
        layout, grid = self._layout, self._layout.grid

        def fill(top: jax.Array, tiles: jax.Array, band: jax.Array) -> jax.Array:
            mine = Matrix(band, self._ordered, grid).to(self._dealt).local
            tiles = update_in_dim(tiles, mine, top // grid.rows, 0)
            return pad_diagonal(Matrix(tiles, layout.tiles, grid)).local

        band = jax.ShapeDtypeStruct(self.shape, self._tiles.dtype, sharding=self.sharding)
        return self._compile(fill, [self._tiles, band], self._tiles.sharding, donate_argnums=1)
