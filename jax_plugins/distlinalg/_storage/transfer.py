"""The steps of a save and of a load. Each ends in a vote, so none enters a collective alone."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._agreement import Meeting
from .._plan import Axes
from .._plan.kept import KeptLayout
from .._routines.factorize import Kept
from .._routines.lowering import own_settings
from . import folder
from .bands import Bands
from .zarr import Band, Stored

_NAMES = Kept("factors", "info", "permutation", "sign", "logabsdet", "norm")


def _arrays(path: Path, fields: Mapping[str, Any]) -> dict[str, Stored]:
    """By their names in the file, and in the order of `Kept`'s leaves."""
    (*batch, n, _), dtype = fields["shape"], np.dtype(fields["dtype"])
    real, order = ((), np.finfo(dtype).dtype), ((n,), np.int32) * (fields["assume_a"] == "gen")
    types = Kept(((n, n), dtype), ((), np.int32), order, ((), dtype), real, real)
    return {
        name: Stored(path / fields["arrays"] / name, tuple(batch), *type_)
        for name, type_ in zip(_NAMES, types, strict=True)
        if type_
    }


def _checksums(meeting: Meeting, arrays: Mapping[str, Stored]) -> dict[str, str]:
    """A region that several processes have read counts once."""
    found = meeting.attempt(lambda: {name: x.sums for name, x in arrays.items()})
    merged = {name: {k: v for sums in found for k, v in sums[name].items()} for name in arrays}
    return {name: f"{sum(sums.values()) % 2**64:016x}" for name, sums in merged.items()}


def _tiles_type(layout: KeptLayout, like: Any, mesh: Mesh, batch_axes: Any) -> Any:
    spec = PartitionSpec(*(axes or None for axes in (*batch_axes, *layout.axes)))
    shape = (*like.shape[:-2], *layout.shape)
    return jax.ShapeDtypeStruct(shape, like.dtype, sharding=NamedSharding(mesh, spec))


def mesh_of_one(device: Any) -> Mesh:
    return Mesh(np.array([device]), ("x",), axis_types=(jax.sharding.AxisType.Auto,))


def _home(tiles: jax.Array, layout: KeptLayout) -> Any:
    """The type of tiles that are as `factorize` leaves them."""
    batch_axes: Any = [None] * (tiles.ndim - 2)
    if not isinstance(sharding := tiles.sharding, NamedSharding):
        return _tiles_type(layout, tiles, mesh_of_one(*sharding.device_set), batch_axes)
    for d, axes in enumerate(sharding.spec[: len(batch_axes)]):
        batch_axes[d] = tuple(x for x in jax.tree.leaves(axes) if x not in layout.grid.axes)
    assert isinstance(sharding.mesh, Mesh)
    return _tiles_type(layout, tiles, sharding.mesh, batch_axes)


def save(meeting: Meeting, path: Path, kept: Kept, layout: KeptLayout) -> None:
    """`kept` has JAX arrays. The processes have agreed on their arguments."""
    home, n = _home(kept.tiles, layout), layout.order
    fields = {
        "assume_a": kept.assume_a,
        "dtype": home.dtype.name,
        "shape": [*home.shape[:-2], n, n],
    }
    with contextlib.ExitStack() as stack, own_settings([home]), jax.set_mesh(home.sharding.mesh):
        fields["arrays"] = meeting.lead(lambda: stack.enter_context(folder.new_set(path)))
        arrays = _arrays(path, fields)
        factors, *small = arrays.values()
        meeting.lead(lambda: list(map(Stored.create, arrays.values())))
        meeting.attempt(lambda: list(map(Stored.open_to_write, arrays.values())))
        meeting.attempt(lambda: list(map(Stored.write, small, jax.tree.leaves(kept)[1:])))
        if home.size:
            bands, tiles = Bands(layout, home), jax.device_put(kept.tiles, home.sharding)
            export = meeting.alone(functools.partial(bands.exporter, upper=kept.order is None))

            def write(band: Band) -> None:
                factors.write(export(band, tiles), band)

            for band in bands:
                meeting.attempt(functools.partial(write, band))
        fields["checksums"] = _checksums(meeting, arrays)
        meeting.lead(lambda: folder.commit(path, fields))
        meeting.attempt(stack.close)


def load(
    meeting: Meeting,
    path: Path,
    mesh: Mesh,
    choose: Callable[[Any, str], tuple[KeptLayout, tuple[Axes, ...]]],
) -> tuple[Kept, KeptLayout]:
    """`choose` gives the layout and the batch's axes, from the matrix's type and `assume_a`."""
    fields = meeting.agree(lambda: folder.read_manifest(path))
    a, arrays = jax.ShapeDtypeStruct(fields["shape"], fields["dtype"]), _arrays(path, fields)
    layout, batch_axes = meeting.alone(lambda: choose(a, fields["assume_a"]))
    meeting.agree(lambda: repr(layout))
    home, (factors, *small) = _tiles_type(layout, a, mesh, batch_axes), arrays.values()
    by_batch = NamedSharding(mesh, PartitionSpec(*home.sharding.spec[:-2]))
    with own_settings([home]):
        meeting.attempt(lambda: list(map(Stored.open_to_read, arrays.values())))
        found = meeting.alone(lambda: {x.path.name: x.read(x.shape, by_batch) for x in small})
        tiles = meeting.alone(
            lambda: jnp.zeros(a.shape[:-2] + layout.shape, a.dtype, device=home.sharding)
        )
        if home.size:
            bands = Bands(layout, home)
            fill = meeting.alone(bands.importer)
            for band in bands:
                read = functools.partial(factors.read, bands.shape, bands.sharding, band)
                tiles = fill(band, tiles, meeting.alone(read)).block_until_ready()
    for name, value in _checksums(meeting, arrays).items():
        if value != fields["checksums"].get(name):
            raise folder.damaged(path, f"{name} does not match its checksum")
    kept = Kept(tiles, *map(found.get, _NAMES[1:]))
    if kept.order is not None:
        meeting.attempt(lambda: _require_permutation(path, kept.order))
    return kept, layout


def _require_permutation(path: Path, order: jax.Array) -> None:
    for shard in order.addressable_shards:
        if (np.sort(np.asarray(shard.data)) != np.arange(order.shape[-1])).any():
            raise folder.damaged(path, "its permutation does not name each row once")
