"""Meshes, and putting arrays on them."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from .._jax import private
from .._jax.resharding import Axes, constrained, spec_axes
from .._jax.shardings import mesh_of
from .._layout import near_square
from .._plan.specs import SHARD_SCOPE, default_spec, warn_if_replicated
from .._routines.rearrange import Reshard

type _Sharding = NamedSharding | PartitionSpec | None
type OutSharding = _Sharding | tuple[_Sharding, ...]


def make_mesh(
    shape: tuple[int, int] | None = None, *, devices: Sequence[jax.Device] | None = None
) -> Mesh:
    """Arranges devices in two dimensions. Every function also takes a mesh of your own.

    Args:
      shape: rows and columns. By default, as near to square as the number of devices allows.
      devices: by default, all devices of all processes.

    Returns:
      A `jax.sharding.Mesh` with Auto axes named "x" and "y".

    Raises:
      ValueError: if there is no device, or `shape` is not a pair whose product is their number.

    Examples:
      >>> mesh = dl.make_mesh()
      >>> mesh.axis_names, mesh.size == jax.device_count()
      (('x', 'y'), True)
      >>> dict(dl.make_mesh(devices=jax.devices()[:1]).shape)
      {'x': 1, 'y': 1}
    """
    devices = jax.devices() if devices is None else list(np.ravel(np.array(devices)))
    if not devices:
        raise ValueError("make_mesh needs at least one device.")
    shape = near_square(len(devices)) if shape is None else shape
    if np.shape(shape) != (2,) or min(shape) < 1 or math.prod(shape) != len(devices):
        raise ValueError(
            f"make_mesh needs a shape (rows, columns) whose product is the number of devices, "
            f"{len(devices)}, but got {shape}. To use fewer devices, pass `devices`."
        )
    return Mesh(np.array(devices).reshape(shape), ("x", "y"), axis_types=(AxisType.Auto,) * 2)


def _named(sharding: Any, *arrays: jax.Array) -> NamedSharding:
    ndim = max(x.ndim for x in arrays)
    if isinstance(sharding, PartitionSpec):
        mesh = mesh_of(*map(jax.typeof, arrays))
        if mesh.empty:
            raise ValueError(
                f"out_sharding={sharding} needs a mesh. Shard an argument, use jax.set_mesh, or "
                "pass a NamedSharding."
            )
        sharding = NamedSharding(mesh, sharding)
    if not isinstance(sharding, NamedSharding):
        raise TypeError(f"out_sharding takes a PartitionSpec or a NamedSharding, not {sharding!r}.")
    if len(sharding.spec) > ndim:
        raise ValueError(f"out_sharding={sharding.spec} is too long for {ndim} dimensions.")
    explicit = {*sharding.mesh.explicit_axes}
    if any({*axes} & explicit and {*axes} - explicit for axes in spec_axes(sharding.spec, ndim)):
        raise ValueError(
            f"out_sharding={sharding.spec} has Explicit and Auto axes on one dimension, which no "
            "type can say. Give them a dimension each."
        )
    return sharding


def named_axes(sharding: Any, *arrays: jax.Array) -> tuple[Axes, ...]:
    """Those that it gives each dimension of a result of these arrays."""
    return spec_axes(_named(sharding, *arrays).spec, max(x.ndim for x in arrays))


def _resharded(x: jax.Array, sharding: NamedSharding) -> jax.Array:
    mesh, axes = mesh_of(jax.typeof(x)), spec_axes(sharding.spec, x.ndim)
    if x.ndim > 1 and mesh == sharding.mesh.abstract_mesh and any(axes) and not any(axes[:-2]):
        # Along the axes that the sharding leaves out, XLA then only has to gather.
        rows, cols = axes[-2:]
        spare = tuple(
            name for name in mesh.axis_names if name not in rows + cols + mesh.manual_axes
        )
        x = Reshard((rows, cols + spare))(x)
    return constrained(x, sharding)


def placed[T](matrices: T, out_sharding: OutSharding, *, arrived: bool = False) -> T:
    """One matrix or a tuple of them, with the sharding that is given for all or for each.

    If they have `arrived`, their routine has had those axes for its results.
    """
    arrays, tree = jax.tree.flatten(matrices)
    each = out_sharding if isinstance(out_sharding, tuple) else (out_sharding,) * len(arrays)
    if len(each) != len(arrays):
        raise ValueError(
            f"out_sharding needs one sharding, or one for each of the {len(arrays)} matrices that "
            f"are returned, but got {out_sharding}."
        )
    pairs, move = zip(arrays, each, strict=True), constrained if arrived else _resharded
    return jax.tree.unflatten(tree, [x if s is None else move(x, _named(s, x)) for x, s in pairs])


def shard(array: Any, mesh: Mesh, spec: PartitionSpec | None = None) -> jax.Array:
    """Puts an array on a mesh. Each process reads its own shards only.

    On a traced array it is a sharding constraint. On Auto axes, each device then computes only its
    own block of an elementwise matrix, and the blocks may be uneven. On Explicit axes, shard the
    vectors that the matrix is built from.

    Args:
      array: a NumPy array or memmap that is the same in every process, or a JAX array.
      mesh: any mesh. For a traced array, it may be an `AbstractMesh`.
      spec: by default, mesh axes go to the batch dimensions that they divide, and the others to
        the rows and columns. Where shards must be even, the array is replicated along an axis
        that divides no dimension; for a large array, that gives a warning.

    Returns:
      A JAX array with the same values, and a `NamedSharding` on `mesh`.

    Raises:
      TypeError: if `mesh` is not a mesh, or `spec` is not a `PartitionSpec`.
      ValueError: if `spec` does not fit the mesh, or asks for uneven shards where they must be
        even.

    Examples:
      Build a matrix that is never whole on any device:

      >>> mesh, n = dl.make_mesh(), 8 * jax.device_count()
      >>> build = jax.jit(lambda t: dl.shard(jnp.exp(-abs(t[:, None] - t)), mesh))
      >>> a = build(np.linspace(0, 1, n))
      >>> a.addressable_data(0).size == a.size // mesh.size
      True
    """
    staged = private.is_staging()
    traced = staged or isinstance(array, jax.core.Tracer)
    if not isinstance(mesh, Mesh | AbstractMesh if traced else Mesh):
        raise TypeError(f"shard needs a jax.sharding.Mesh, such as make_mesh(), but got {mesh!r}.")
    if not isinstance(spec, PartitionSpec | None):
        raise TypeError(f"shard needs a jax.sharding.PartitionSpec as spec, but got {spec!r}.")
    array = array if hasattr(array, "shape") else np.asarray(array)
    uneven = staged and not mesh.explicit_axes
    if spec is None and not uneven:
        warn_if_replicated(array, mesh)
    spec = default_spec(array.shape, mesh, uneven=uneven) if spec is None else spec
    sharding = NamedSharding(mesh, spec)
    if staged or isinstance(mesh, AbstractMesh):
        with jax.named_scope(SHARD_SCOPE):
            return constrained(jnp.asarray(array), sharding)
    if isinstance(array, jax.Array):
        return jax.device_put(array, sharding)
    # A copy, because JAX may otherwise go on using the caller's memory.
    return jax.make_array_from_callback(array.shape, sharding, lambda index: np.array(array[index]))
