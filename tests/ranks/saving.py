"""Saves and loads on two ranks, of which one has a fault at a time. Each prints what it raised.

jax-distlinalg launch -n 2 tests/ranks/saving.py FOLDER
"""

import contextlib
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental.multihost_utils import sync_global_devices

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._agreement import Meeting
from jax_plugins.distlinalg._conformance.matrices import positive
from jax_plugins.distlinalg._storage import folder, zarr

jax.config.update("jax_enable_x64", True)
path, rank, mesh = Path(sys.argv[1]), jax.process_index(), dl.make_mesh()
factors = dl.factorize(dl.shard(positive(67), mesh), assume_a="pos")
write = zarr.Stored.write


def attempt(name, call, fault=None, on=1):
    with fault if fault and rank == on else contextlib.nullcontext():
        try:
            call()
        except Exception as error:
            print(f"{name}: {type(error).__name__}: {error}".replace("\n", " "))


def full_disk(self, array, band=None):
    if band:
        raise OSError("no space")
    write(self, array)


def save():
    dl.save(path, factors)


def load():
    return dl.load(path, dl.make_mesh((2, 1)))


with mock.patch.object(zarr, "checksum", wraps=zarr.checksum) as seen:
    save()
print("wrote", sum(call.args[0].size for call in seen.call_args_list if call.args[0].ndim == 2))
attempt("write", save, mock.patch.object(zarr.Stored, "write", full_disk))
attempt("commit", save, mock.patch.object(folder, "commit", side_effect=OSError("no space")), on=0)
attempt("read", load, mock.patch.object(zarr, "checksum", side_effect=OSError("no disk")))
attempt("type", lambda: dl.save(path, None if rank else factors))
attempt("path", lambda: dl.save(path / str(rank), factors))
attempt("options", load, dl.options(block_size=3))
attempt("tiles", lambda: dl.factorize(dl.shard(np.eye(8), mesh)), dl.options(block_size=3))
x = load().solve(np.ones(67))
np.testing.assert_allclose(positive(67) @ x.addressable_data(0), 1)
print("solved")

# Each has a factorization of its own, so these saves take turns.
dl.save(path.with_name("own"), dl.factorize(np.eye(3)))

if rank == 0:
    attempt("absent", save, mock.patch.object(Meeting, "PATIENCE", 0.1), on=0)
sync_global_devices("rank 0 has given up")
if rank == 1:
    attempt("late", save)
