"""How the rows and columns of a matrix are dealt out to ranks."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

# A Python integer, or a NumPy or traced integer array.
type Index = Any


def ceil_div(a: Index, b: int) -> Index:
    return (a + b - 1) // b


@dataclasses.dataclass(frozen=True)
class Axis:
    """`size` indices, cut into tiles of `block` that are dealt in turn to `parts` owners.

    Every owner stores the same number of whole tiles. What lies past `size` is padding.
    """

    size: int
    block: int
    parts: int

    @classmethod
    def contiguous(cls, size: int, parts: int) -> Self:
        """One tile each: the way JAX shards a dimension."""
        return cls(size, ceil_div(size, parts), parts)

    @property
    def tiles(self) -> int:
        return ceil_div(self.size, self.block)

    @property
    def local_tiles(self) -> int:
        return ceil_div(self.tiles, self.parts)

    @property
    def local_size(self) -> int:
        return self.local_tiles * self.block

    def owner(self, index: Index) -> Index:
        return index // self.block % self.parts

    def local(self, index: Index) -> Index:
        return index // (self.block * self.parts) * self.block + index % self.block


@dataclasses.dataclass(frozen=True)
class Span:
    """`count` consecutive local tiles of a Line, from its tile `start`."""

    line: "Line"
    start: Index
    count: Index

    @property
    def first(self) -> Index:
        """The global number of the first tile."""
        return self.start * self.line.parts + self.line.me

    def when(self, condition: Index) -> "Span":
        return Span(self.line, self.start, jnp.where(condition, self.count, 0))


@dataclasses.dataclass(frozen=True)
class Line(Axis):
    """An Axis as its owner `me` sees it. Methods take global tile numbers."""

    me: Index

    def indices(self) -> jax.Array:
        """The global index of each local one."""
        local = jnp.arange(self.local_size, dtype=jnp.int32)
        return (local // self.block * self.parts + self.me) * self.block + local % self.block

    def pick(self, whole: jax.Array) -> jax.Array:
        """My rows of an array that has them all."""
        return jnp.take(whole, self.indices(), axis=0, mode="fill", fill_value=0)

    def spread(self, mine: jax.Array, active: Index = True) -> jax.Array:
        """My rows in their global places, with zeros in the others and unless `active`."""
        index = jnp.arange(self.tiles * self.block, dtype=jnp.int32)
        keep = jnp.expand_dims(active & (self.owner(index) == self.me), range(1, mine.ndim))
        return jnp.where(keep, jnp.take(mine, self.local(index), axis=0, mode="clip"), 0)

    def owns(self, k: Index) -> Index:
        return k % self.parts == self.me

    def offset(self, k: Index) -> Index:
        """Where tile k begins in its owner's storage."""
        return k // self.parts * self.block

    def between(self, start: Index, stop: Index) -> Span:
        """My tiles among start, ..., stop - 1."""
        lo, hi = (ceil_div(k - self.me, self.parts) for k in (start, stop))
        return Span(self, lo, hi - lo)

    def at(self, k: Index) -> Span:
        return self.between(k, k + 1)

    def before(self, k: Index) -> Span:
        return self.between(0, k)

    def onward(self, k: Index) -> Span:
        return self.between(k, self.tiles)

    def after(self, k: Index) -> Span:
        return self.onward(k + 1)

    def all(self) -> Span:
        return self.onward(0)


@dataclasses.dataclass(frozen=True)
class Layout:
    """A matrix dealt to rows.parts x cols.parts ranks. With one part, every rank holds it all."""

    rows: Axis
    cols: Axis
    column_major: bool = False  # how ranks are numbered

    @classmethod
    def blocks(cls, shape: tuple[int, ...], parts: tuple[int, int]) -> Self:
        rows, cols = map(Axis.contiguous, shape, parts)
        return cls(rows, cols)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.cols.size

    @property
    def local_shape(self) -> tuple[int, int]:
        return self.rows.local_size, self.cols.local_size

    @property
    def replicated(self) -> bool:
        return self.rows.parts * self.cols.parts == 1

    @property
    def T(self) -> "Layout":
        two_dimensional = self.rows.parts > 1 and self.cols.parts > 1
        return Layout(self.cols, self.rows, two_dimensional and not self.column_major)

    def lines(self, rank: Index) -> tuple[Line, Line]:
        p, q = self.rows.parts, self.cols.parts
        row, col = (rank % p, rank // p % q) if self.column_major else (rank // q % p, rank % q)
        return (
            Line(self.rows.size, self.rows.block, p, row if p > 1 else 0),
            Line(self.cols.size, self.cols.block, q, col if q > 1 else 0),
        )
