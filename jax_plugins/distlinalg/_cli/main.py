"""Parses the command line. Each command imports what it needs, so `doctor` runs when JAX cannot."""

import argparse
import functools
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__

DTYPES = ("float32", "float64", "complex64", "complex128")
ENGINES = ("auto", "cusolvermp", "xla", "local")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _seed(text: str) -> int:
    return 0 if text == "0" else _positive(text)


def _condition(text: str) -> float:
    if not 1 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"expected a number from 1 up, got {text!r}")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jax-distlinalg", description="Distributed dense linear algebra for JAX."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    doctor = commands.add_parser("doctor", help="check the installation, and say how to mend it")

    conformance = commands.add_parser(
        "conformance",
        help="test every function on every usable engine",
        description="Tests the plugin on all devices, and prints a table for a bug report.",
    )
    conformance.add_argument(
        "names", nargs="*", help="rows of the table, or beginnings of cases' names such as lu."
    )
    conformance.add_argument(
        "--full", action="store_true", help="add hard matrices, derivatives and random problems"
    )
    conformance.add_argument(
        "--large", action="store_true", help="add sizes past 32-bit counts, which need GPUs"
    )
    conformance.add_argument("--engine", choices=ENGINES[1:], action="append", help="default: all")
    conformance.add_argument("--seed", type=_seed, default=0, help="draws other random problems")
    conformance.add_argument(
        "--draws", type=_positive, default=1, help="seeds for each differential case; default: 1"
    )
    conformance.add_argument(
        "--timeout", type=_positive, default=600, help="seconds for one case; default: 600"
    )

    launch = commands.add_parser(
        "launch",
        help="run a program as several ranks on this machine",
        description="Runs a Python program as several ranks, with jax.distributed initialized. "
        "Ranks get a GPU each if JAX can use GPUs here, and otherwise run on the CPU.",
    )
    launch.add_argument("-n", type=_positive, required=True, dest="ranks", help="number of ranks")
    where = launch.add_mutually_exclusive_group()
    where.add_argument("--cpu", action="store_true", help="use the CPU even if there are GPUs")
    where.add_argument(
        "--share-gpu", action="store_true", help="put all ranks on one GPU: slow, for tests"
    )
    launch.add_argument("-m", action="store_true", dest="module", help="the program is a module")
    launch.add_argument("program", help="a script, or with -m a module")
    launch.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the program")

    bench = commands.add_parser(
        "bench",
        help="time the engines against stock JAX, JAXMg and ScaLAPACK",
        description="Times each job on all devices, and checks every timed answer.",
    )
    bench.add_argument(
        "jobs", nargs="*", help="default: all but capacity and one-rank. An unknown name lists them"
    )
    group = bench.add_argument_group("options that may be repeated, to run every combination")
    swept = functools.partial(group.add_argument, action="append")
    swept("-n", type=_positive, dest="order", help="the order of the matrix")
    swept("--batch", type=_positive, help="map each job over so many matrices")
    swept("--dtype", choices=DTYPES, help="default: float64")
    swept("--condition", type=_condition, help="of the matrix; default: the job's")
    swept("--engine", choices=ENGINES, help="default: all usable")
    swept("--block-size", type=_positive, help="default: auto")
    swept("--precision", choices=("auto", "native", "fast"), help="default: auto")
    bench.add_argument(
        "--mesh", type=_positive, nargs=2, default=(2, 4), help="for one-rank; default: 2 4"
    )
    bench.add_argument("--repeats", type=_positive, default=3, help="timed runs; default: 3")
    bench.add_argument("--no-peers", action="store_true", help="time this plugin alone")
    bench.add_argument("--json", type=Path, help="also write the results to this file")

    for command in (doctor, conformance, bench):
        command.add_argument(
            "--distributed",
            action="store_true",
            help="join the other processes of srun or mpirun, by jax.distributed.initialize()",
        )
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("OMPI_COMM_WORLD_SIZE", "1")
    conformance.set_defaults(distributed=tasks != "1")
    return parser


def _join_processes() -> None:
    import jax

    open_mpi = "OMPI_COMM_WORLD_SIZE" in os.environ
    try:
        jax.distributed.initialize(cluster_detection_method="ompi" if open_mpi else None)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        remedy = "Start the command with srun or mpirun, or with `jax-distlinalg launch -m`."
        # Up to version 4, Open MPI tells JAX its address in this variable.
        if open_mpi and "OMPI_MCA_orte_hnp_uri" not in os.environ:
            remedy = (
                "Under Open MPI 5 and later, JAX needs an mpi4py that loads this MPI's library. "
                "On every host, run: pip install mpi4py"
            )
        sys.exit(f"JAX could not join the other processes: {error}\n{remedy}")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        if getattr(arguments, "distributed", False):
            _join_processes()
        return importlib.import_module(f".{arguments.command}", __package__).run(arguments)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
