"""For authors of FFI handlers that use XLA's own NCCL communicator."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from .._layout import group_attributes

__all__ = ["collective_call", "include_dir"]


def include_dir() -> str:
    """Where the plugin's C++ header is installed.

    Returns:
      The folder that holds `distlinalg/communicator.h`. Give it to the compiler, with
      `jax.ffi.include_dir()`.

    Examples:
      >>> from pathlib import Path
      >>> Path(dl.ffi.include_dir(), "distlinalg/communicator.h").is_file()
      True
    """
    return str(Path(__file__).parent / "include")


def collective_call(
    target: str, result_shape_dtypes: Any, axes: str | Sequence[str], **keywords: Any
) -> Callable[..., Any]:
    """As `jax.ffi.ffi_call`, for a target whose communicator spans these mesh axes.

    Devices that differ along `axes` alone share a communicator, and a device's rank in it is
    `jax.lax.axis_index(axes)`.

    Args:
      target: registered for CUDA with a "prepare" and an "execute" stage.
      result_shape_dtypes: of one device's results.
      axes: a mesh axis, or several.
      **keywords: go to `jax.ffi.ffi_call`.

    Returns:
      A function of the handler's operands and attributes. Call it inside a `jax.shard_map` in
      which `axes` are manual.

    Raises:
      ValueError: from that function, unless `axes` are one or more distinct manual axes.

    Examples:
      Running it takes GPUs and a registered handler, but it can be traced anywhere:

      >>> call = dl.ffi.collective_call("my_all_reduce", jax.ShapeDtypeStruct((4,), "float32"), "y")
      >>> mapped = jax.shard_map(call, mesh=dl.make_mesh(), in_specs=jax.P(), out_specs=jax.P())
      >>> jax.eval_shape(mapped, jnp.ones(4)).shape
      (4,)
    """
    names = (axes,) if isinstance(axes, str) else tuple(axes)
    call = jax.ffi.ffi_call(target, result_shape_dtypes, **keywords)

    def over_axes(*operands: Any, **attributes: Any) -> Any:
        mesh = jax.sharding.get_abstract_mesh()
        if not names or len(set(names)) < len(names) or not set(names) <= set(mesh.manual_axes):
            raise ValueError(
                f"collective_call needs distinct manual mesh axes, but got {names} where the "
                f"manual ones are {tuple(mesh.manual_axes)}. Call it inside jax.shard_map."
            )
        return call(*operands, **attributes, **group_attributes(mesh, names))

    return over_axes
