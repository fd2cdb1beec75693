"""The sharding that an array gets by default, and the warning if it cannot have an even one."""

import math
import warnings
from typing import Any

from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from .placement import spread_batch
from .report import format_bytes
from .types import Machine, Shape

SHARD_SCOPE = "distlinalg_shard"  # marks the constraints that `shard` makes
# Replicating an array smaller than this is not worth a warning.
_LARGE_BYTES = 1 << 24


def default_spec(shape: Shape, mesh: Mesh | AbstractMesh, *, uneven: bool = False) -> PartitionSpec:
    """The sharding that engines take as it is: batch first, then rows, then columns.

    Only inside jit, on Auto axes, may shards be `uneven`.
    """
    machine, free = (
        Machine("", mesh.shape),
        [x for x in mesh.axis_names if x not in mesh.manual_axes],
    )
    batch, matrix = shape[:-2], shape[-2:]
    axes = list(spread_batch(batch, ((),) * len(batch), tuple(free), machine))
    rest = [name for name in free if name not in sum(axes, ())]
    axes += [()] * len(matrix)
    own = range(len(batch), len(shape))
    for position, name in enumerate(rest):
        sizes = {d: machine.size((*axes[d], name)) for d in (reversed(own) if position else own)}
        found = [d for d, size in sizes.items() if shape[d] % size == 0]
        found += [d for d, size in sizes.items() if uneven and shape[d] > size]
        if found:
            axes[found[0]] += (name,)
    return PartitionSpec(*(names or None for names in axes))


def warn_if_replicated(array: Any, mesh: Mesh | AbstractMesh) -> None:
    """For an array, or its type, that JAX has to hold in even shards."""
    whole = math.prod(array.shape) * array.dtype.itemsize
    if whole < _LARGE_BYTES:
        return
    shard = NamedSharding(mesh, default_spec(array.shape, mesh)).shard_shape(array.shape)
    held = math.prod(shard) * array.dtype.itemsize
    devices = math.prod(size for x, size in mesh.shape.items() if x not in mesh.manual_axes)
    if held >= _LARGE_BYTES and held * devices > whole:
        warnings.warn(
            f"The mesh {dict(mesh.shape)} does not divide the shape {array.shape}, so each device "
            f"holds {format_bytes(held)}. Pad the array; or keep it inside jit on Auto axes, where "
            "shards may be uneven; or, if it is a factor, use factorize.",
            stacklevel=3,
        )
