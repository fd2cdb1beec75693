"""Factorizations on disk."""

import functools
import os
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding

from .. import _storage
from .._agreement import Meeting
from .._jax import private
from .._jax.shardings import axes_of
from .._plan import Axes, Machine, spread_batch
from .._plan.kept import KeptLayout
from .._plan.specs import default_spec
from .._routines.factorize import layout_for
from .factorization import Factorization, require_usable


def save(path: str | os.PathLike[str], factorization: Factorization) -> None:
    """Writes a factorization to a folder, shard by shard, in a format that any mesh can load.

    Call it outside `jit`, in every process that has a device of the factorization's mesh. It
    replaces an earlier save at `path` in one step, so that one stays whole if this one is killed.
    If it fails in one process, it raises in all.

    Args:
      path: a folder that all those processes share. It must be new, empty, or an earlier save.
      factorization: from `factorize` or `load`.

    Raises:
      FileExistsError: if something else is at `path`, which is left as it is.
      TypeError: if `factorization` is not a `Factorization`, or is traced.
      ModuleNotFoundError: without the `[tensorstore]` extra.
      RuntimeError: if another process has failed, or has other arguments.

    Examples:
      >>> import os, tempfile
      >>> with tempfile.TemporaryDirectory() as path:
      ...     dl.save(path, dl.factorize(np.diag([2.0, 4.0])))
      ...     print("factorization.json" in os.listdir(path))
      True
    """
    leaves = jax.tree.leaves(factorization) if isinstance(factorization, Factorization) else []
    traced = any(isinstance(x, jax.core.Tracer) for x in leaves)
    placed = [x.sharding for x in leaves if isinstance(x, jax.Array) and not traced]
    devices: set[Any] = {device for sharding in placed for device in sharding.device_set}
    if not devices:
        devices = {*(jax.local_devices() if leaves and not traced else jax.devices())}

    def check() -> list[str]:
        if not leaves:
            raise TypeError(
                "save needs a Factorization, from factorize or load, but got "
                f"{type(factorization).__name__}. Its arguments are (path, factorization)."
            )
        if traced:
            raise TypeError(
                "save cannot run under jit, vmap or grad. Return the factorization, and save that."
            )
        gone = len(placed) < len(leaves) or any(x.is_deleted() for x in leaves)
        if gone or len(devices) < factorization._layout.grid.size:
            raise ValueError(
                "save needs a factorization whose arrays are on their mesh, but these have been "
                "donated, deleted, or fetched to the host or to one device. Save it before that."
            )
        require_usable("save", factorization)
        _storage.tensorstore()
        return [str(_folder("save", path)), repr(factorization), repr(factorization._layout)]

    with Meeting("save", (device.process_index for device in devices)) as meeting:
        meeting.agree(check)
        _storage.save(meeting, _folder("save", path), factorization._kept, factorization._layout)


def load(path: str | os.PathLike[str], mesh: Mesh | None) -> Factorization:
    """Reads what `save` wrote, shard by shard, onto any mesh.

    Call it outside `jit`, in every process that has a device of the mesh. If it fails in one
    process, it raises in all.

    Args:
      path: the folder.
      mesh: any mesh, or None for this process's first device.

    Returns:
      A `Factorization`, in the tiles that `factorize(shard(a, mesh))` would choose under the
      options in force.

    Raises:
      FileNotFoundError: if no save to `path` has finished.
      ValueError: if the save is damaged, has a newer version of the format, or needs
        `jax_enable_x64`.
      ModuleNotFoundError: without the `[tensorstore]` extra.
      RuntimeError: if another process has failed, or has other arguments.

    Examples:
      >>> import tempfile
      >>> with tempfile.TemporaryDirectory() as path:
      ...     dl.save(path, dl.factorize(np.diag([2.0, 4.0])))
      ...     factors = dl.load(path, dl.make_mesh())
      >>> print(factors.solve(np.array([2.0, 8.0])))
      [1. 2.]
    """
    target = _storage.mesh_of_one(jax.local_devices()[0]) if mesh is None else mesh
    devices = target.devices.flat if isinstance(target, Mesh) else jax.devices()

    def check() -> list[int]:
        if not isinstance(target, Mesh):
            raise TypeError(
                f"load needs a jax.sharding.Mesh, such as make_mesh(), or None, but got {mesh!r}."
            )
        if private.is_staging():
            raise TypeError("load cannot run under jit. Load first, and pass the result in.")
        _folder("load", path)
        _storage.tensorstore()
        return [device.id for device in target.devices.flat]

    with Meeting("load", (device.process_index for device in devices)) as meeting:
        meeting.agree(check)
        with jax.set_mesh(target):
            choose = functools.partial(_choose, target)
            kept, layout = _storage.load(meeting, _folder("load", path), target, choose)
    if mesh is None:
        kept = jax.tree.map(lambda x: x.addressable_data(0), kept)
    return Factorization(kept, layout)


def _folder(function: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{function} needs a path first, but got {type(path).__name__}.")
    if not os.fspath(path) or "://" in os.fspath(path):
        raise ValueError(f"{function} needs a folder on a mounted file system, but got {path!r}.")
    return Path(path).absolute()


def _choose(mesh: Mesh, a: Any, assume_a: str) -> tuple[KeptLayout, tuple[Axes, ...]]:
    if jax.dtypes.canonicalize_dtype(a.dtype) != a.dtype:
        raise ValueError(
            f"load got a factorization in {a.dtype}, which JAX would round to single precision. "
            'Call jax.config.update("jax_enable_x64", True) first.'
        )
    type_ = jax.typeof(a.update(sharding=NamedSharding(mesh, default_spec(a.shape, mesh))))
    layout = layout_for(type_, assume_a)
    offered = tuple(name for name in mesh.auto_axes if name not in layout.grid.axes)
    return layout, spread_batch(a.shape[:-2], axes_of(type_)[:-2], offered, Machine("", mesh.shape))
