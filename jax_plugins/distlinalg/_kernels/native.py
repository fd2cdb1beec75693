"""Tile kernels by the extension's in-place calls to BLAS and LAPACK, or cuBLAS and cuSOLVER."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._jax.buffers import unfused
from .._layout import Index, TileRange, ceil_div
from .interface import Buffer, Window, enclosing_sweeps, plain_gram

_INFO = jax.ShapeDtypeStruct((), jnp.int32)
_FUSED_GRAM_ORDER = 1024  # from which the split product takes it, whose running sums are short
_HALF_TILE = 256  # as in xla_ext/cuda/operands.h


class _Scalars:
    """A call's traced integers, and its windows in their terms. See xla_ext/common/tile_call.h."""

    def __init__(self) -> None:
        self.values: list[Index] = [k for k, _ in enclosing_sweeps.get()]

    def term(self, x: Index, constant: int = 0) -> list[int]:
        if isinstance(x, int | np.integer):
            return [-1, int(x) + constant]
        if not any(x is value for value in self.values):
            self.values.append(x)
        return [[x is value for value in self.values].index(True), constant]

    def ranges(self, window: Window) -> list[int]:
        found, buffer = [], window.buffer
        extents = (window.rows, window.cols), buffer.contents.shape, buffer.origin
        for x, size, origin in zip(*extents, strict=True):
            if not isinstance(x, TileRange):
                found += [*[-1, 0] * 4, size, 0, 0, 0]
                continue
            found += self.term(x.lo, x.skip) + self.term(x.hi, x.extra) + self.term(x.line.me)
            found += [*self.term(x.condition), x.line.block, x.line.parts, x.line.group, origin]
        return found


@dataclasses.dataclass(frozen=True)
class NativeKernels:
    peers: int  # how many devices of this process share its cores
    on_gpu: bool
    # With a traced 1 or 3, a GPU rounds the single-precision factors of a product to 11 or 22 bits.
    terms: Index = 0
    fused: bool = False  # whether tensor cores may take large single-precision products
    deferred: bool = False  # whether failures are kept for a vote, which must follow

    @property
    def overlaps(self) -> bool:
        return self.on_gpu

    def call(
        self,
        routine: str,
        *windows: Window,
        results: tuple[jax.ShapeDtypeStruct, ...] = (),
        indices: dict[str, Index] | None = None,
        aliases: dict[int, int] | None = None,
        **attributes: Any,
    ) -> list[jax.Array]:
        """Calls a target that overwrites its last window, and returns its further `results`.

        `aliases` maps the numbers of other windows to those of the results that replace them.
        """
        scalars, target = _Scalars(), windows[-1].buffer
        ranges = np.array([x for window in windows for x in scalars.ranges(window)], np.int64)
        split = not isinstance(self.terms, int)  # A split product's windows may depend on data.
        steps = 0 if split else math.prod(length for _, length in enclosing_sweeps.get())
        type_ = jax.ShapeDtypeStruct(target.contents.shape, target.contents.dtype)
        fresh, nothing = (
            isinstance(target.contents, jax.ShapeDtypeStruct),
            jnp.zeros((0, 0), type_.dtype),
        )
        call = jax.ffi.ffi_call(
            f"distlinalg_window_{routine}_v1" + "_deferred" * self.deferred,
            [type_, *results],
            input_output_aliases=({} if fresh else {len(windows) - 1: 0}) | (aliases or {}),
        )
        for name, index in {"terms": self.terms, **(indices or {})}.items():
            attributes[name] = np.int64(scalars.term(index)[0])
        target.array, *rest = call(
            *(nothing if x.buffer is target else x.buffer.array for x in windows[:-1]),
            nothing if fresh else target.array,
            # Those that must be read at every call go as one vector, which takes one wait.
            *(map(jnp.int32, scalars.values) if steps else [jnp.array(scalars.values, jnp.int32)]),
            ranges=ranges,
            steps=np.int64(steps),
            peers=np.int64(self.peers),
            fused=self.fused,
            **attributes,
        )
        return rest

    def call_on_arrays(
        self,
        name: str,
        types: Any,
        *operands: Any,
        aliases: dict[int, int] | None = None,
        **attributes: Any,
    ) -> Any:
        """Calls a target that takes no windows."""
        call = jax.ffi.ffi_call(
            f"distlinalg_{name}_v1" + "_deferred" * self.deferred,
            types,
            input_output_aliases=aliases,
        )
        return call(*operands, peers=np.int64(self.peers), **attributes)

    def gemm(
        self, alpha: float, a: Window, b: Window, c: Window, *, beta: float | jax.Array = 1
    ) -> None:
        """A split product's `beta` may be traced, in single precision."""
        more: dict[str, Any] = {"adjoint_a": a.adjoint, "adjoint_b": b.adjoint}
        if isinstance(beta, jax.Array):
            more["indices"] = {"beta_bits": beta.view(jnp.int32)}
        else:
            more["beta"] = np.float64(beta)
        self.call("gemm", a, b, c, alpha=np.float64(alpha), **more)

    def half_product(self, a: jax.Array, corner: jax.Array, x: jax.Array) -> list[jax.Array]:
        """On a GPU, from half of a block of a Hermitian matrix, and two whole columns x.

        Gives the terms in the block's rows of the product, and those in its mirror image's.
        """
        tiles = [ceil_div(size - 1, _HALF_TILE) + 1 for size in a.shape]
        types = [
            jax.ShapeDtypeStruct((count, size, 2), a.dtype)
            for count, size in zip(tiles[::-1], a.shape, strict=True)
        ]
        return [y.sum(0) for y in self.call_on_arrays("half_product", types, a, corner, x)]

    def herk(self, alpha: float, a: Window, b: Window, c: Window) -> None:
        a, b = (b.H, a.H) if c.adjoint else (a, b)
        flips: dict[str, Any] = {"adjoint_a": a.adjoint, "adjoint_b": b.adjoint, "lower": c.adjoint}
        self.call("herk", a, b, c, alpha=np.float64(alpha), **flips)

    def gram(self, a: Window) -> jax.Array:
        rows = a.buffer.array
        cheap = not self.on_gpu or (self.fused and len(rows) < _FUSED_GRAM_ORDER)
        if jnp.finfo(rows.dtype).bits == 64 or not cheap:
            return plain_gram(self, a)
        with jax.enable_x64():
            wide = Buffer(rows.astype(jnp.result_type(rows, "float64")), a.buffer.origin)
            return plain_gram(self, wide[a.rows, a.cols]).astype(rows.dtype)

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
        self.call(
            "trsm",
            t,
            b,
            alpha=np.float64(alpha),
            left=left != b.adjoint,
            lower=lower,
            adjoint=t.adjoint != b.adjoint,
            unit=unit,
        )

    def potrf(self, a: Window) -> jax.Array:
        (info,) = self.call("potrf", a, results=(_INFO,), lower=a.adjoint)
        return info

    def copy(self, a: Window, b: Window) -> None:
        self.call("copy", a, b, adjoint=a.adjoint != b.adjoint)

    def scatter(self, rows: jax.Array, places: jax.Array, target: Buffer) -> None:
        a = target.array
        if self.on_gpu and a.dtype == "complex128":  # XLA would make it a loop over the rows.
            type_, operands = jax.ShapeDtypeStruct(a.shape, a.dtype), (a, rows, jnp.int32(places))
            target.array = self.call_on_arrays("scatter_rows", type_, *operands, aliases={0: 0})
        else:
            target.array = a.at[places].set(rows, mode="drop")

    def duplicate(self, x: jax.Array) -> jax.Array:
        """XLA's own copy takes a CPU's memory page by page, and on a GPU fuses with no check."""
        if self.on_gpu:
            return unfused(x)
        target = Buffer.zeros(x.shape, x.dtype)
        self.copy(Buffer(x).whole, target.whole)
        return target.array

    def getrf(self, a: Window) -> jax.Array:
        # Two words for each pivot, since JAX may have no 64-bit integers.
        words = jax.ShapeDtypeStruct((len(a.buffer.array), 2), jnp.int32)
        return self.call("getrf", a, results=(words,))[0][:, 0]

    def geqrf(self, a: Window) -> jax.Array:
        tau = jax.ShapeDtypeStruct((len(a.buffer.array),), a.buffer.array.dtype)
        return self.call("geqrf", a, results=(tau,))[0]
