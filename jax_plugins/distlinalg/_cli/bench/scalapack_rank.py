"""One MPI rank of the benchmark's ScaLAPACK peer. Run as a script, so that it needs no JAX.

    mpirun -n RANKS python scalapack_rank.py LIBRARY ROUTINE FOLDER GRID_ROWS BLOCK RUNS

It reads FOLDER/a.npy. Each run writes FOLDER/RUN.RANK.npz, with the time and this rank's results.
"""

import ctypes
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


def _by_reference(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x.ctypes.data_as(ctypes.c_void_p)
    return x.encode() if isinstance(x, str) else ctypes.byref(ctypes.c_int(x))


def main(path: str, routine: str, folder: Path, p: int, block: int, runs: int) -> None:
    library = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)

    def call(name: str, *arguments: Any) -> None:
        getattr(library, f"{name}_")(*map(_by_reference, arguments))

    rank, size, context, info = (np.zeros(1, np.int32) for _ in range(4))
    call("blacs_pinfo", rank, size)
    q = size.item() // p
    call("blacs_get", -1, 0, context)
    call("blacs_gridinit", context, "R", p, q)

    whole = np.load(folder / "a.npy", mmap_mode="r")
    n = len(whole)
    tiles = np.arange(n) // block
    rows, cols = (
        np.flatnonzero(tiles % parts == me)
        for parts, me in zip((p, q), divmod(rank.item(), q), strict=True)
    )
    descriptor = np.zeros(9, np.int32)
    call("descinit", descriptor, n, n, block, block, 0, 0, context, max(len(rows), 1), info)
    name = f"p{'d' if whole.dtype == np.float64 else 's'}{routine}"

    for run in range(runs):
        a = np.asfortranarray(whole[np.ix_(rows, cols)])
        z, matrix = np.full_like(a, 0), (a, 1, 1, descriptor)
        vector = np.zeros(n + block, np.int32 if routine == "getrf" else a.dtype)
        arguments = {
            "potrf": ("L", n, *matrix),
            "getrf": (n, n, *matrix, vector),
            "geqrf": (n, n, *matrix, vector),
            "syevd": ("V", "L", n, *matrix, vector, z, 1, 1, descriptor),
        }[routine]
        types = {"geqrf": [a.dtype], "syevd": [a.dtype, np.dtype("int32")]}.get(routine, [])
        spaces = [np.zeros(1, dtype) for dtype in types]
        if spaces:  # A size of -1 asks for the size.
            call(name, *arguments, *(x for space in spaces for x in (space, -1)), info)
            spaces = [np.ones(2 * int(space.item()), space.dtype) for space in spaces]
        call("blacs_barrier", context, "A")
        start = time.perf_counter()
        call(name, *arguments, *(x for space in spaces for x in (space, len(space))), info)
        call("blacs_barrier", context, "A")
        seconds = time.perf_counter() - start

        places = {"getrf": rows, "geqrf": cols}.get(routine, np.arange(n))
        np.savez(
            folder / f"{run}.{rank.item()}.npz",
            seconds=seconds,
            rows=rows,
            cols=cols,
            matrix=z if routine == "syevd" else a,
            places=places,
            vector=vector[: len(places)],
        )
    call("blacs_exit", 0)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), *map(int, sys.argv[4:]))
