"""What `launch` runs in each process: joins the other ranks, then runs the user's program."""

import ctypes
import os
import runpy
import signal
import sys
import traceback
from pathlib import Path

import jax

_PR_SET_PDEATHSIG = 1


def _run(program: str, is_module: bool) -> None:
    sys.path.insert(0, os.getcwd() if is_module else str(Path(program).resolve().parent))
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")


def main() -> None:
    address = sys.argv[1]
    count, rank, device, launcher, is_module = map(int, sys.argv[2:7])
    sys.argv = sys.argv[7:]
    # No rank outlives its launcher, even one that is killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != launcher:
        sys.exit(1)

    try:
        jax.distributed.initialize(
            address,
            count,
            rank,
            local_device_ids=[device],
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
        # A program written for SLURM or MPI makes this call itself, and runs here unchanged.
        jax.distributed.initialize = lambda *args, **kwargs: None
        _run(sys.argv[0], bool(is_module))
        return
    except SystemExit as request:
        if request.code in (None, 0):
            return
        status = request.code if isinstance(request.code, int) else 1
        if not isinstance(request.code, int):
            print(request.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
        status = 1
    # An orderly exit would wait for ranks that are themselves waiting for this one.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
