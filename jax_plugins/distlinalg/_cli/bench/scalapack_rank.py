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

_WORKSPACES = {"geqrf": 1, "gehrd": 1, "ormhr": 1, "syevd": 2, "hseqr": 2}  # real, and then integer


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
    values = np.zeros((2, n), whole.dtype)

    def timed(step: str, *arguments: Any) -> float:
        name = f"p{'d' if whole.dtype == np.float64 else 's'}{step}"
        types = (whole.dtype, "int32")[: _WORKSPACES.get(step, 0)]
        spaces = [np.zeros(n * n, dtype) for dtype in types]
        if spaces:  # A size of -1 asks for the size. Even then, hseqr writes past the first entry.
            call(name, *arguments, *(x for space in spaces for x in (space, -1)), info)
            spaces = [np.ones(2 * int(space[0]), space.dtype) for space in spaces]
        call("blacs_barrier", context, "A")
        start = time.perf_counter()
        call(name, *arguments, *(x for space in spaces for x in (space, len(space))), info)
        call("blacs_barrier", context, "A")
        return time.perf_counter() - start

    for run in range(runs):
        a = np.asfortranarray(whole[np.ix_(rows, cols)])
        z, matrix = np.full_like(a, 0), (a, 1, 1, descriptor)
        vector = np.zeros(n + block, np.int32 if routine == "getrf" else a.dtype)
        arguments = {
            "potrf": ("L", n, *matrix),
            "getrf": (n, n, *matrix, vector),
            "geqrf": (n, n, *matrix, vector),
            "syevd": ("V", "L", n, *matrix, vector, z, 1, 1, descriptor),
        }
        if routine == "hseqr":
            z[...] = rows[:, None] == cols
            seconds = timed("gehrd", n, 1, n, *matrix, vector)
            seconds += timed("ormhr", "L", "N", n, n, 1, n, *matrix, vector, z, 1, 1, descriptor)
            a[rows[:, None] > cols + 1] = 0
            seconds += timed(routine, "S", "V", n, 1, n, a, descriptor, *values, z, descriptor)
        else:
            seconds = timed(routine, *arguments[routine])

        places = {"getrf": rows, "geqrf": cols}.get(routine, np.arange(n))
        np.savez(
            folder / f"{run}.{rank.item()}.npz",
            seconds=seconds,
            rows=rows,
            cols=cols,
            matrices=[a, z] if routine in ("syevd", "hseqr") else [a],
            places=places,
            vector=vector[: len(places)],
        )
    call("blacs_exit", 0)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), *map(int, sys.argv[4:]))
