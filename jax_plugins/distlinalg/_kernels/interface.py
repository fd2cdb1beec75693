"""Buffers that kernels update in place, windows of them, and the kernels' interface."""

import dataclasses
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._explanation import setting
from .._jax.buffers import read_first, unfused
from .._jax.fusion import loop
from .._layout import Index, TileRange

# Some of a buffer's tiles, or all of a dimension.
type Extent = TileRange | slice

dot = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


class Buffer:
    """A mutable name for a 2-D array, so that algorithms can say "update" as the textbook does."""

    def __init__(self, array: Any, origin: tuple[int, int] = (0, 0)):
        self.contents = array  # or its type, for zeros that the first kernel to write them makes
        self.origin = origin  # the local row and column that a TileRange sees at its corner

    @staticmethod
    def zeros(shape: tuple[int, ...], dtype: Any, origin: tuple[int, int] = (0, 0)) -> "Buffer":
        return Buffer(jax.ShapeDtypeStruct(shape, dtype), origin)

    @property
    def array(self) -> jax.Array:
        x = self.contents
        return jnp.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x

    @array.setter
    def array(self, x: jax.Array) -> None:
        self.contents = x

    def __getitem__(self, extents: tuple[Extent, Extent]) -> "Window":
        return Window(self, *extents)

    @property
    def whole(self) -> "Window":
        return self[:, :]

    def read(self, corner: tuple[Index, Index], shape: tuple[int, ...]) -> jax.Array:
        block = unfused(lax.dynamic_slice(self.array, _unsigned(corner), shape))
        self.array, block = read_first(self.array, block)
        return block

    def write(self, corner: tuple[Index, Index], block: jax.Array) -> None:
        self.array = lax.dynamic_update_slice(self.array, unfused(block), _unsigned(corner))


def _unsigned(indices: tuple[Index, ...]) -> list[jax.Array]:
    return [jnp.asarray(i, jnp.uint32) for i in indices]


@dataclasses.dataclass(frozen=True)
class Window:
    """A window of a buffer, or with `adjoint` the window's conjugate transpose."""

    buffer: Buffer
    rows: Extent
    cols: Extent
    adjoint: bool = False

    @property
    def H(self) -> "Window":
        return dataclasses.replace(self, adjoint=not self.adjoint)


class Kernels(Protocol):
    """Each call updates its last window, and does nothing if any of its windows is empty.

    Windows may share a buffer, if they do not overlap. `gemm` cannot update an adjoint window.
    """

    @property
    def overlaps(self) -> bool:
        """Whether the device can compute while it waits for a message."""

    def gemm(self, alpha: float, a: Window, b: Window, c: Window, *, beta: float = 1) -> None:
        """c = alpha a b + beta c"""

    def herk(self, alpha: float, a: Window, b: Window, c: Window) -> None:
        """c += alpha a b on and above the global diagonal, for a and b parts of v and v^H."""

    def gram(self, a: Window) -> jax.Array:
        """a a^H, for all of a buffer's rows, summed in extra precision if that is cheap."""

    def trsm(
        self,
        t: Window,
        b: Window,
        *,
        alpha: float = 1,
        left: bool = True,
        lower: bool = False,
        unit: bool = False,
    ) -> None:
        """b = alpha t^-1 b or alpha b t^-1, for one triangular tile t."""

    def potrf(self, a: Window) -> jax.Array:
        """a = u^H u for one tile, on its upper triangle. Returns LAPACK's info."""

    def copy(self, a: Window, b: Window) -> None:
        """b = a. Where both name tiles, those that both have are copied."""

    def scatter(self, rows: jax.Array, places: jax.Array, target: Buffer) -> None:
        """target[places] = rows, but for places past its end."""

    # These factor the transpose of a window that has all of its buffer's rows, and the columns from
    # some tile on. They return zeros for an empty window.

    def getrf(self, a: Window) -> jax.Array:
        """Returns the pivots, counted from 1."""

    def geqrf(self, a: Window) -> jax.Array:
        """Returns the reflectors' scalars."""


def plain_gram(kernels: Kernels, a: Window) -> jax.Array:
    gram = Buffer.zeros((len(a.buffer.array),) * 2, a.buffer.array.dtype)
    kernels.gemm(1, a, a.H, gram.whole, beta=0)
    return gram.array


# The counter and the length of each sweep around the code being traced. 0 if data decide it.
enclosing_sweeps: ContextVar[tuple[tuple[Index, int], ...]] = ContextVar("sweeps", default=())


def sweep(
    steps: int | range,
    step: Callable[[Index], None],
    *buffers: Buffer,
    reverse: bool = False,
    until: Buffer | None = None,
) -> None:
    """Calls step(k) for each of the steps, in one compiled loop. It may update `buffers` only.

    It stops early once `until`, one of them that is the same on every rank, is not zero. Otherwise
    every step must call the same kernels, on windows that follow from k and the rank alone.
    """

    span = range(steps) if isinstance(steps, int) else steps

    def bind(arrays: tuple[jax.Array, ...]) -> None:
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer.array = array

    def body(k: Index, arrays: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        bind(arrays)
        with setting(enclosing_sweeps, (*enclosing_sweeps.get(), (k, 0 if until else len(span)))):
            step(k)
        return tuple(buffer.array for buffer in buffers)

    start = tuple(buffer.array for buffer in buffers)
    if until is None:
        return bind(loop(span[::-1] if reverse else span, body, start))
    flag = buffers.index(until)
    _, end = lax.while_loop(
        lambda state: (state[0] < span.stop) & (state[1][flag] == 0),
        lambda state: (state[0] + 1, body(*state)),
        (np.int32(span.start), start),
    )
    bind(end)


def iterate[S](
    unfinished: Callable[[S], jax.Array], step: Callable[[S], S], state: S, *buffers: Buffer
) -> S:
    """A loop whose length and windows may depend on data. It may update `buffers` only.

    If it holds a collective, `unfinished` must be the same on every rank.
    """

    def bind(arrays: list[jax.Array]) -> None:
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer.array = array

    def body(carry: tuple[S, list[jax.Array]]) -> tuple[S, list[jax.Array]]:
        bind(carry[1])
        with setting(enclosing_sweeps, ((0, 0),)):
            return step(carry[0]), [buffer.array for buffer in buffers]

    start = state, [buffer.array for buffer in buffers]
    state, arrays = lax.while_loop(lambda carry: unfinished(carry[0]), body, start)
    bind(arrays)
    return state
