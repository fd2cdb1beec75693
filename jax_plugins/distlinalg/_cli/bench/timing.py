"""Runs and times each job's contenders."""

import argparse
import dataclasses
import functools
import importlib.util
import itertools
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ... import __version__
from ... import _api as dl
from ..engines import obstacle
from . import checks, one_rank, scalapack
from .inputs import Recipe, stacked
from .jobs import JOBS, Function, Job
from .results import STOCK, Row, table

_LARGEST_JAXMG_TILE = 4096
_CAPACITY = 0.75  # of the GPUs' memory


type Runs = Iterable[tuple[float, Any]]  # seconds, and the answer


def _compiled_runs(function: Function, options: Any, row: Row, inputs: Any, count: int) -> Runs:
    start = time.perf_counter()
    with dl.options(**options):
        program = jax.jit(function).lower(*inputs).compile()
    row.compile_seconds = time.perf_counter() - start
    a, b = inputs
    built = isinstance(a, Recipe)
    shard = (row.n**2 if built else a.size) * b.dtype.itemsize / a.sharding.num_devices
    memory: Any = program.memory_analysis()
    total = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    row.shards = total / shard
    for _ in range(count):
        start = time.perf_counter()
        answer = jax.block_until_ready(program(*inputs))
        seconds = time.perf_counter() - start
        if built and (stats := jax.local_devices()[0].memory_stats()) and not row.peak_shards:
            row.peak_shards = stats["peak_bytes_in_use"] / shard
        yield seconds, answer
        del answer


def _host_runs(function: Any, a: np.ndarray, count: int) -> Runs:
    for _ in range(count):
        start = time.perf_counter()
        answer = function(a)
        yield time.perf_counter() - start, answer


def _jaxmg(name: str, operands: int, tile: int, mesh: Mesh, *inputs: jax.Array) -> Any:
    function = getattr(importlib.import_module("jaxmg"), name)
    return function(*inputs[:operands], tile, mesh, PartitionSpec(*mesh.axis_names), donate=False)


def _contenders(
    job: Job, inputs: Any, mesh: Mesh, arguments: argparse.Namespace
) -> Iterator[tuple[str, bool, Callable[[Row], Runs]]]:
    """Each one's name, whether it is ours, and how to run it."""
    count = 1 + arguments.repeats

    def compiled(function: Any, **options: Any) -> Callable[[Row], Runs]:
        return lambda row: _compiled_runs(function, options, row, inputs, count)

    def by_scalapack(routine: str, block: int) -> Callable[[Row], Runs]:
        return lambda row: scalapack.runs(routine, inputs[0], block, count)

    engines = arguments.engine or [e for e in ("auto", "xla", "cusolvermp") if not obstacle(e)]
    choices = engines, arguments.block_size or ["auto"], arguments.precision or ["auto"]
    for engine, block, precision in itertools.product(*choices):
        name = (
            engine
            + f", block {block}" * (block != "auto")
            + f", {precision}" * (precision != "auto")
        )
        yield name, True, compiled(job.ours, engine=engine, block_size=block, precision=precision)
    if arguments.no_peers:
        return
    if not (job.scipy and jax.default_backend() == "gpu"):
        yield STOCK, False, compiled(job.stock, intercept="off")
    if job.scipy and jax.process_count() == 1:
        yield "SciPy", False, lambda row: _host_runs(job.scipy, np.asarray(inputs[0]), count - 1)
    for name, function in job.gpu_peers if jax.default_backend() == "gpu" else ():
        yield name, False, compiled(function, intercept="off")
    if job.jaxmg and not obstacle("cusolvermp") and importlib.util.find_spec("jaxmg"):
        largest = max(1, min(inputs[0].shape) // max(mesh.axis_sizes))
        top = min(_LARGEST_JAXMG_TILE, largest)
        for tile in sorted({max(1, top // part) for part in (1, 2, 4)}):
            function = functools.partial(_jaxmg, *job.jaxmg, tile, mesh)
            yield f"JAXMg, tile {tile}", False, compiled(function)
    if job.scalapack and inputs[1].dtype.kind == "f" and scalapack.library():
        for block in scalapack.block_sizes(job.scalapack):
            yield f"ScaLAPACK, block {block}", False, by_scalapack(job.scalapack, block)


def _measure(row: Row, job: Job, runs: Runs, inputs: Any, repeats: int) -> None:
    """A run before the last `repeats` only warms up, but its answer must be right too."""
    dtype, times, errors = inputs[1].dtype, [], []
    built = isinstance(inputs[0], Recipe)  # and then too large to hold in double precision
    check = jax.jit(job.error if built else functools.partial(checks.in_double, job.error))
    for seconds, answer in runs:
        times.append(seconds)
        with dl.options(intercept="off"):
            errors.append(float(check(answer, *inputs)) / float(np.finfo(dtype).eps))
        del answer
    worst = float(np.max(errors))
    if not worst <= max(row.n if built else min(inputs[0].shape[-2:]), 30):
        raise ArithmeticError(f"wrong answer: its backward error is {worst:.3g} eps")
    row.error, row.seconds = worst, statistics.median(times[-repeats:])
    if job.flops:
        flops = job.flops * (4 if dtype.kind == "c" else 1) * (row.batch or 1) * row.n**3
        row.tflops = flops / row.seconds / 1e12


def _order(name: str, dtype: str, mesh: Mesh) -> int:
    if jax.default_backend() != "gpu":
        return JOBS[name].cpu_order
    if name != "capacity":
        return JOBS[name].gpu_order
    memory = sum(device.device_memory_bytes_limit for device in mesh.devices.flat)
    return math.ceil(math.sqrt(_CAPACITY * memory / np.dtype(dtype).itemsize))


def _problems(arguments: argparse.Namespace, mesh: Mesh) -> Iterator[Row]:
    """A row with no contender, for each job and each combination of the repeated options."""
    for name in arguments.jobs or [name for name in JOBS if name != "capacity"]:
        job = JOBS[name]
        for dtype, order, condition, batch in itertools.product(
            [job.dtype] if job.dtype else arguments.dtype,
            arguments.order or [None],
            arguments.condition or [job.condition],
            (name != "capacity" and arguments.batch) or [job.batch],
        ):
            n = order or _order(name, dtype, mesh)
            n += -n % mesh.size  # JAX shards an argument evenly
            yield Row(name, n, "", False, dtype, condition, batch)


def _contest(problem: Row, mesh: Mesh, arguments: argparse.Namespace) -> Iterator[Row]:
    job, speaker = JOBS[problem.job], jax.process_index() == 0
    inputs = job.make(problem.n, problem.dtype, mesh, problem.condition)
    if problem.batch:
        job, inputs = job.mapped(), stacked(inputs, problem.batch, mesh)
    for contender, ours, runs in _contenders(job, inputs, mesh, arguments):
        row = dataclasses.replace(problem, contender=contender, ours=ours)
        if speaker:
            print(f"{row.job}, n={row.n}: {contender} ...", file=sys.stderr, flush=True)
        try:
            _measure(row, job, runs(row), inputs, arguments.repeats)
        except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            row.failure = str(error).strip().partition("\n")[0]
        if speaker:
            print(f"  {row.failure or f'{row.seconds:.3g} s'}", file=sys.stderr, flush=True)
        yield row
    jax.clear_caches()  # A long sweep's programs would use up the process's memory mappings.


def run(arguments: argparse.Namespace) -> int:
    arguments.dtype = arguments.dtype or ["float64"]
    if "one-rank" in arguments.jobs:
        return one_rank.run(arguments)
    if unknown := set(arguments.jobs) - set(JOBS):
        sys.exit(f"Unknown job {', '.join(sorted(unknown))}. Valid: {', '.join(JOBS)}, one-rank.")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        sys.exit(f"Cannot write {arguments.json}: name a file in a folder that exists.")
    if "capacity" in arguments.jobs and "XLA_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.95")
    jax.config.update("jax_enable_x64", True)
    mesh = dl.make_mesh()
    setting = {
        "plugin": __version__,
        "jax": jax.__version__,
        "device": jax.devices()[0].device_kind,
        "devices": mesh.size,
        "processes": jax.process_count(),
        "dtype": " ".join(arguments.dtype),
    }

    rows = [row for x in _problems(arguments, mesh) for row in _contest(x, mesh, arguments)]
    if jax.process_index() == 0:
        print(", ".join(f"{key}: {value}" for key, value in setting.items()))
        print(table(rows))
        if arguments.json:
            results = setting | {"results": list(map(dataclasses.asdict, rows))}
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    return int(any(row.ours and row.failure for row in rows))
