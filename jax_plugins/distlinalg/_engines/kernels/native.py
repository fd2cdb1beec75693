"""Tile kernels by the extension's in-place calls to BLAS and LAPACK, or cuBLAS and cuSOLVER."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._layout import Index, Span
from .interface import View

_INFO = jax.ShapeDtypeStruct((), jnp.int32)


def _window(view: View) -> list[Index]:
    window: list[Index] = []
    for extent, size in zip((view.rows, view.cols), view.buffer.array.shape, strict=True):
        if isinstance(extent, Span):
            window += [extent.start * extent.line.block, extent.count * extent.line.block]
        else:
            window += [0, size]
    return window


@dataclasses.dataclass(frozen=True)
class NativeKernels:
    peers: int  # how many devices of this process share its cores

    def _call(
        self,
        routine: str,
        *views: View,
        indices: tuple[Index, ...] = (),
        results: tuple[jax.ShapeDtypeStruct, ...] = (),
        **attributes: Any,
    ) -> list[jax.Array]:
        """Calls a target that overwrites its last view, and returns its further `results`."""
        windows = [index for view in views for index in _window(view)] + list(indices)
        target = views[-1].buffer
        call = jax.ffi.ffi_call(
            f"distlinalg_tile_{routine}_v1",
            [jax.ShapeDtypeStruct(target.array.shape, target.array.dtype), *results],
            input_output_aliases={len(views): 0},
        )
        arrays = (view.buffer.array for view in views)
        target.array, *rest = call(
            jnp.array(windows, jnp.int32), *arrays, peers=np.int64(self.peers), **attributes
        )
        return rest

    def gemm(self, alpha: float, a: View, b: View, c: View, *, beta: float = 1) -> None:
        scalars = {"alpha": np.float64(alpha), "beta": np.float64(beta)}
        self._call("gemm", a, b, c, adjoint_a=a.adjoint, adjoint_b=b.adjoint, **scalars)  # type: ignore[arg-type]

    def herk(self, alpha: float, a: View, b: View, c: View) -> None:
        assert isinstance(c.rows, Span) and isinstance(c.cols, Span)
        self._call(
            "herk",
            a,
            b,
            c,
            indices=(c.rows.first, c.cols.first),
            alpha=np.float64(alpha),
            adjoint_a=a.adjoint,
            adjoint_b=b.adjoint,
            block=np.int64(c.rows.line.block),
            row_stride=np.int64(c.rows.line.parts),
            col_stride=np.int64(c.cols.line.parts),
        )

    def trsm(
        self,
        t: View,
        b: View,
        *,
        alpha: float = 1,
        left: bool = True,
        lower: bool = False,
        unit: bool = False,
    ) -> None:
        self._call(
            "trsm",
            t,
            b,
            alpha=np.float64(alpha),
            left=left,
            lower=lower,
            adjoint=t.adjoint,
            unit=unit,
        )

    def potrf(self, a: View) -> jax.Array:
        (info,) = self._call("potrf", a, results=(_INFO,))
        return info
