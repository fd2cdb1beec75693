"""The ScaLAPACK peer: the system's library, on as many MPI ranks as JAX has CPU devices."""

import ctypes.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..._layout import near_square

_TIME_LIMIT = 3600  # seconds


def block_sizes(routine: str) -> tuple[int, int]:
    """With 128, ScaLAPACK 2.2's QR iteration has given a wrong answer."""
    return (32, 64) if routine == "hseqr" else (64, 128)


def library() -> str | None:
    """Its name, if it is installed with Open MPI and can be compared with this program."""
    alone = jax.default_backend() == "cpu" and jax.process_count() == 1
    return (
        ctypes.util.find_library("scalapack-openmpi") if alone and shutil.which("mpirun") else None
    )


def runs(routine: str, a: jax.Array, block: int, count: int) -> Iterator[tuple[float, Any]]:
    """The time of each run, from tiles to tiles, and its answer in JAX's form."""
    ranks, n = jax.device_count(), len(a)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "a.npy"), a)
        script = Path(__file__).with_name("scalapack_rank.py")
        arguments = script, library(), routine, folder, near_square(ranks)[0], block, count
        options = "--oversubscribe", "--allow-run-as-root", "--bind-to", "none", "-n", ranks
        threads = max(1, len(os.sched_getaffinity(0)) // ranks)
        done = subprocess.run(
            list(map(str, ["mpirun", *options, sys.executable, "-P", *arguments])),
            env=os.environ | {"OPENBLAS_NUM_THREADS": str(threads)},
            capture_output=True,
            text=True,
            timeout=_TIME_LIMIT,
        )
        if done.returncode:
            raise RuntimeError(f"mpirun failed: {' '.join(done.stderr.split())[-300:]}")
        for run in range(count):
            pair, vector, seconds = np.zeros((2, n, n), a.dtype), np.zeros(n, a.dtype), 0.0
            for rank in reversed(range(ranks)):
                with np.load(Path(folder, f"{run}.{rank}.npz")) as part:
                    pair[:, *np.ix_(part["rows"], part["cols"])] = part["matrices"]
                    known = part["vector"] != 0  # Not every rank is given its share of it.
                    vector[part["places"][known]] = part["vector"][known]
                    seconds = max(seconds, float(part["seconds"]))
            answers = {
                "potrf": lambda m, z, v: np.triu(m.T),
                "getrf": lambda m, z, v: (m, v.astype(np.int32) - 1),
                "geqrf": lambda m, z, v: (m.T, v),
                "syevd": lambda m, z, v: (v, z),
                "hseqr": lambda m, z, v: (m, z),
            }
            yield seconds, answers[routine](pair[0], pair[1], vector)
