"""How the rows and columns of a matrix are dealt out to ranks."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._jax.fusion import item

# A Python integer, or a NumPy or traced integer array.
type Index = Any

LARGEST_INDEX = 2**31 - 1


def ceil_div(a: Index, b: int) -> Index:
    return (a + b - 1) // b


@dataclasses.dataclass(frozen=True)
class Axis:
    """`size` indices in tiles of `block`, which are dealt to `parts` owners, `group` at a time.

    Every owner stores the same number of whole tiles. What lies past `size` is padding.
    """

    size: int
    block: int
    parts: int
    group: int = dataclasses.field(default=1, kw_only=True)

    @classmethod
    def contiguous(cls, size: int, parts: int) -> Self:
        """One tile each: the way JAX shards a dimension."""
        return cls(size, ceil_div(size, parts), parts)

    @property
    def tiles(self) -> int:
        return ceil_div(self.size, self.block)

    @property
    def local_tiles(self) -> int:
        return ceil_div(self.tiles, self.parts * self.group) * self.group

    @property
    def local_size(self) -> int:
        return self.local_tiles * self.block

    def require_32_bits(self) -> None:
        if self.local_size * self.parts > LARGEST_INDEX:
            raise ValueError(
                f"A dimension of {self.size} is past the 32-bit indices of tiles and of LAPACK. "
                "Only a tall matrix with its rows spread over enough devices may be that long."
            )

    def owner(self, index: Index) -> Index:
        return index // (self.block * self.group) % self.parts

    def local(self, index: Index) -> Index:
        stretch = self.block * self.group
        return index // (stretch * self.parts) * stretch + index % stretch


@dataclasses.dataclass(frozen=True, eq=False)
class IndexedAxis(Axis):
    """An Axis whose indices may be anywhere. It is the start or the end of a move, and no more."""

    owners: np.ndarray
    places: np.ndarray
    room: int

    __eq__, __hash__ = object.__eq__, object.__hash__

    @classmethod
    def like(cls, axis: Axis, owners: np.ndarray, places: np.ndarray) -> Self:
        """With the parts and the storage of `axis`."""
        return cls(len(owners), axis.block, axis.parts, owners, places, axis.local_size)

    @property
    def local_size(self) -> int:
        return self.room

    def owner(self, index: Index) -> Index:
        return self.owners[index]

    def local(self, index: Index) -> Index:
        return self.places[index]


@dataclasses.dataclass(frozen=True)
class TileRange:
    """A rank's tiles among the global tiles lo + skip, ..., hi + extra - 1.

    Nothing is computed until it is asked for: native kernels work their windows out on the host.
    """

    line: "LocalAxis"
    lo: Index
    hi: Index
    skip: int = 0
    extra: int = 0
    condition: Index = 1  # It is empty if this is zero.

    @property
    def start(self) -> Index:
        """The local number of the first tile."""
        return self.line.count_before(self.lo + self.skip)

    @property
    def count(self) -> Index:
        count = self.line.count_before(self.hi + self.extra) - self.start
        return count if isinstance(self.condition, int) else count * self.condition

    @property
    def head(self) -> "TileRange":
        """The first of my tiles, if I have any. For tiles that are dealt one at a time."""
        rest = dataclasses.replace(self, hi=self.lo, extra=self.skip + self.line.parts)
        return rest.when(self.count > 0)

    def when(self, condition: Index) -> "TileRange":
        if isinstance(condition, int) and condition:
            return dataclasses.replace(self, condition=1)
        return dataclasses.replace(self, condition=jnp.asarray(condition, jnp.int32))


@dataclasses.dataclass(frozen=True)
class LocalAxis(Axis):
    """An Axis as its owner `me` sees it. Methods take global tile numbers."""

    me: Index

    def number(self, tile: Index) -> Index:
        """The global number of a local tile."""
        if self.group == 1:
            return tile * self.parts + self.me
        return (tile // self.group * self.parts + self.me) * self.group + tile % self.group

    def indices(self) -> jax.Array:
        """The global index of each local one."""
        self.require_32_bits()
        tiles, inner = (jnp.arange(n, dtype=jnp.int32) for n in (self.local_tiles, self.block))
        return (self.number(tiles)[:, None] * self.block + inner).ravel()

    def pick(self, whole: jax.Array) -> jax.Array:
        """My rows of an array that has them all, and zeros past its end."""
        rest, length = whole.shape[1:], self.local_size * self.parts
        edges = [(0, length - len(whole), 0), *[(0, 0, 0)] * len(rest)]
        padded = lax.pad(whole, whole.dtype.type(0), edges) if length != len(whole) else whole
        if self.parts == 1:
            return padded
        rounds = padded.reshape(-1, self.parts, self.block * self.group, *rest)
        return item(rounds, self.me, axis=1).reshape(-1, *rest)

    def spread(self, mine: jax.Array) -> jax.Array:
        """My rows in their global places, with zeros in the others."""
        if self.parts == 1:
            return mine
        rest = mine.shape[1:]
        rounds = mine[: self.local_size].reshape(-1, 1, self.block * self.group, *rest)
        here = jnp.expand_dims(jnp.arange(self.parts) == self.me, range(1, 2 + len(rest)))
        return jnp.where(here, rounds, 0).reshape(-1, *rest)[: self.tiles * self.block]

    def undivided(self) -> "LocalAxis":
        """The same tiles, as a rank that has them all sees them."""
        return LocalAxis(self.size, self.block, 1, 0)

    def owns(self, k: Index) -> Index:
        return self.parts == 1 or k // self.group % self.parts == self.me

    def offset(self, k: Index) -> Index:
        """Where tile k begins in its owner's storage."""
        return self.local(k * self.block)

    def count_before(self, k: Index) -> Index:
        if self.group == 1:
            return ceil_div(k - self.me, self.parts)
        rounds, rest = divmod(k, self.group * self.parts)
        return rounds * self.group + jnp.clip(rest - self.me * self.group, 0, self.group)

    def at(self, k: Index) -> TileRange:
        return TileRange(self, k, k, extra=1)

    def before(self, k: Index) -> TileRange:
        return TileRange(self, 0, k)

    def through(self, k: Index) -> TileRange:
        return TileRange(self, 0, k, extra=1)

    def onward(self, k: Index) -> TileRange:
        return TileRange(self, k, self.tiles)

    def after(self, k: Index) -> TileRange:
        return TileRange(self, k, self.tiles, skip=1)

    def all(self) -> TileRange:
        return self.onward(0)


@dataclasses.dataclass(frozen=True)
class Layout:
    """A matrix dealt to rows.parts x cols.parts ranks. With one part, every rank holds it all."""

    rows: Axis
    cols: Axis
    ranks: tuple[int, ...] = ()  # the rank at each position, row by row, unless they are in order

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
        return Layout(self.cols, self.rows).numbered(self.table.T)

    @property
    def table(self) -> np.ndarray:
        """The rank at each position."""
        p, q = self.rows.parts, self.cols.parts
        return np.reshape(self.ranks or range(p * q), (p, q))

    def numbered(self, table: np.ndarray) -> Self:
        ranks = table.ravel().tolist()
        return dataclasses.replace(self, ranks=() if ranks == sorted(ranks) else tuple(ranks))

    def lines(self, rank: Index) -> tuple[LocalAxis, LocalAxis]:
        places = np.divmod(np.argsort(self.table, axis=None).astype(np.int32), self.cols.parts)
        rows, cols = (
            LocalAxis(a.size, a.block, a.parts, item(me, rank) if a.parts > 1 else 0, group=a.group)
            for a, me in zip((self.rows, self.cols), places, strict=True)
        )
        return rows, cols
