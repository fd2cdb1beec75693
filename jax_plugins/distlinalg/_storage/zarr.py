"""One array on disk, which each process reads or writes in its own shards through TensorStore."""

import contextlib
import importlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from .._layout import ceil_div
from .._plan import Shape
from .folder import damaged

_CHUNKS_TO_A_SIDE, _SMALLEST_SIDE, _LARGEST_SIDE = 16, 32, 1024
_BATCHED_ENTRIES = 1 << 16  # Small problems share a chunk, up to this many entries.
_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]

type Region = tuple[slice, ...]


def tensorstore() -> Any:
    try:
        return importlib.import_module("tensorstore")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"save and load need TensorStore: {error}. Install jax-distlinalg-plugin with its "
            "[tensorstore] extra."
        ) from error


def chunk_side(n: int) -> int:
    side = min(max(ceil_div(n, _CHUNKS_TO_A_SIDE), _SMALLEST_SIDE), _LARGEST_SIDE)
    return max(1, min(side, n))


def _chunk_shape(batch: Shape, own: Shape) -> list[int]:
    chunk = [chunk_side(n) if len(own) == 2 else max(n, 1) for n in own]
    room = _BATCHED_ENTRIES // max(1, math.prod(own))
    for size in reversed(batch):
        chunk.insert(0, max(1, min(size, room)))
        room //= chunk[0]
    return chunk


def checksum(values: np.ndarray, region: Region, shape: Shape) -> int:
    """A region's terms in the sum of (2 k + 1) w[k] over an array's 32-bit words, modulo 2^64."""
    words = np.ascontiguousarray(values).view(np.uint32)
    total, stride = int(words.sum(dtype=np.uint64)), values.itemsize // 4
    offset = 0
    for axis in reversed(range(words.ndim)):
        others = tuple(d for d in range(words.ndim) if d != axis)
        moment = words.sum(others, dtype=np.uint64) @ np.arange(words.shape[axis], dtype=np.uint64)
        offset += int(moment) * (1 if axis == words.ndim - 1 else stride)
        if shape:
            offset, stride = offset + total * stride * region[axis].start, stride * shape[axis]
    return (2 * offset + total) % 2**64


class Band(NamedTuple):
    """Rows start, ..., stop - 1 of a matrix, in an array whose first row stands for row `top`."""

    top: int
    start: int
    stop: int


class Stored:
    """`sums` has the checksum of each region that this process has read or written."""

    def __init__(self, path: Path, batch: Shape, own: Shape, dtype: Any):
        self.path, self.shape, self.dtype = path, batch + own, np.dtype(dtype)
        self._chunk = _chunk_shape(batch, own)
        self._store: Any = None
        self.sums: dict[str, int] = {}

    def _open(self, metadata: dict[str, Any], **mode: bool) -> None:
        spec = {
            "driver": "zarr3",
            "kvstore": {"driver": "file", "path": f"{self.path}/"},
            "metadata": metadata | {"shape": list(self.shape), "data_type": self.dtype.name},
            # A chunk of zeros is written too, so that a missing one is always an error.
            "store_data_equal_to_fill_value": True,
            "fill_missing_data_reads": False,
        }
        self._store = tensorstore().open(spec, **mode).result()

    def create(self) -> None:
        grid = {"name": "regular", "configuration": {"chunk_shape": self._chunk}}
        self._open({"chunk_grid": grid, "codecs": _CODECS}, create=True)

    def open_to_write(self) -> None:
        if not self.path.is_dir():
            raise FileNotFoundError(
                f"This process cannot see {self.path}, which the first has made. Save to a file "
                "system that all processes share."
            )
        self._open({}, open=True)

    def open_to_read(self) -> None:
        with self._reading():
            self._open({}, open=True, read=True)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            cause = str(error).partition(" [")[0]  # The rest is TensorStore's own state.
            raise damaged(self.path.parents[1], f"{self.path.name}: {cause}") from error

    def _overlap(self, index: Region, shape: Shape, band: Band | None) -> tuple[Any, Region]:
        """Where a shard and the stored array overlap: in the one's indices, and in the other's."""
        limits = [Band(0, 0, size) for size in self.shape]
        if band:
            limits[-2] = band
        inner, outer = [], []
        for part, size, limit in zip(index, shape, limits, strict=True):
            first, last = (limit.top + i for i in part.indices(size)[:2])
            start = max(first, limit.start)
            stop = max(start, min(last, limit.stop))
            inner.append(slice(start - first, stop - first))
            outer.append(slice(start, stop))
        return (*inner, ...), tuple(outer)  # With the ellipsis, a scalar too gives a view.

    def write(self, array: jax.Array, band: Band | None = None) -> None:
        for shard in (x for x in array.addressable_shards if x.replica_id == 0):
            inner, region = self._overlap(shard.index, array.shape, band)
            if (values := np.asarray(shard.data)[inner]).size:
                self._store[region].write(values).result()
                self.sums[str(region)] = checksum(values, region, self.shape)

    def read(self, shape: Shape, sharding: Any, band: Band | None = None) -> jax.Array:
        """With zeros where the array reaches past the band or the stored one."""

        def shard(index: Any) -> np.ndarray:
            found = np.zeros(sharding.shard_shape(shape), self.dtype)
            inner, region = self._overlap(index, shape, band)
            if (values := found[inner]).size:
                with self._reading():
                    values[...] = self._store[region].read().result()
                self.sums[str(region)] = checksum(values, region, self.shape)
            return found

        return jax.make_array_from_callback(shape, sharding, shard)
