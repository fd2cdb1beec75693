"""Times the engines and their peers in one run, and checks every timed answer."""

import argparse
import dataclasses
import functools
import importlib.util
import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from .. import __version__
from .. import _api as dl
from .engines import obstacle
from .jobs import JOBS, Job

_JAXMG_TILES = (1024, 2048, 4096)


@dataclasses.dataclass
class Row:
    job: str
    n: int
    contender: str
    ours: bool
    seconds: float | None = None  # the median
    tflops: float | None = None
    error: float | None = None  # the largest backward error, in units of eps
    shards: float | None = None  # XLA's buffers on one device, arguments and results included
    compile_seconds: float | None = None
    failure: str | None = None


type Contender = tuple[str, Callable[..., Any], dict[str, Any]]


def _contenders(job: Job, n: int, mesh: Mesh, arguments: argparse.Namespace) -> Iterator[Contender]:
    engines = arguments.engine or [e for e in ("auto", "xla", "cusolvermp") if not obstacle(e)]
    for engine, block in itertools.product(engines, arguments.block_size or ["auto"]):
        name = engine if block == "auto" else f"{engine}, block {block}"
        yield name, job.ours, {"engine": engine, "block_size": block}
    if arguments.no_peers:
        return
    yield "stock JAX", job.stock, {}
    if job.jaxmg and not obstacle("cusolvermp") and importlib.util.find_spec("jaxmg"):
        jaxmg = importlib.import_module("jaxmg")
        for tile in sorted({min(tile, n // max(mesh.axis_sizes)) for tile in _JAXMG_TILES}):
            function = functools.partial(job.jaxmg, jaxmg=jaxmg, tile=tile, mesh=mesh)
            yield f"JAXMg, tile {tile}", function, {}


def _measure(row: Row, job: Job, function: Callable[..., Any], inputs: Any, repeats: int) -> None:
    a = inputs[0]
    start = time.perf_counter()
    program = jax.jit(function).lower(*inputs).compile()
    row.compile_seconds = time.perf_counter() - start
    memory: Any = program.memory_analysis()
    total = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    row.shards = total * a.sharding.num_devices / a.nbytes

    check, times, errors = jax.jit(job.error), [], []
    for _ in range(1 + repeats):  # the first run warms up
        start = time.perf_counter()
        answer = jax.block_until_ready(program(*inputs))
        times.append(time.perf_counter() - start)
        errors.append(float(check(answer, *inputs)) / float(np.finfo(a.dtype).eps))
        del answer
    worst = float(np.max(errors))
    if not worst <= max(row.n, 30):
        raise ArithmeticError(f"wrong answer: its backward error is {worst:.3g} eps")
    row.error, row.seconds = worst, statistics.median(times[1:])
    if job.flops:
        row.tflops = job.flops * (4 if a.dtype.kind == "c" else 1) * row.n**3 / row.seconds / 1e12


def _table(rows: list[Row]) -> str:
    lines = [
        (
            "job",
            "n",
            "contender",
            "seconds",
            "vs peers",
            "TFLOP/s",
            "error/eps",
            "shards",
            "compile s",
        )
    ]
    for row in rows:
        peers = [r.seconds for r in rows if r.job == row.job and not r.ours and r.seconds]
        ratio = min(peers) / row.seconds if peers and row.seconds else None
        figures = row.seconds, ratio, row.tflops, row.error, row.shards, row.compile_seconds
        cells = ["-" if x is None else f"{x:.3g}" for x in figures]
        lines.append((row.job, str(row.n), row.contender, *cells))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join(text + [f"{r.job}, {r.contender}: {r.failure}" for r in rows if r.failure])


def run(arguments: argparse.Namespace) -> int:
    if unknown := set(arguments.jobs) - set(JOBS):
        sys.exit(f"Unknown job {', '.join(sorted(unknown))}. Valid: {', '.join(JOBS)}.")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        sys.exit(f"Cannot write {arguments.json}: name a file in a folder that exists.")
    jax.config.update("jax_enable_x64", True)
    mesh, speaker = dl.make_mesh(), jax.process_index() == 0
    setting = {
        "plugin": __version__,
        "jax": jax.__version__,
        "device": jax.devices()[0].device_kind,
        "devices": mesh.size,
        "processes": jax.process_count(),
        "dtype": arguments.dtype,
    }

    rows = []
    for name in arguments.jobs or JOBS:
        job = JOBS[name]
        n = arguments.order or (job.cpu_order if jax.default_backend() == "cpu" else job.gpu_order)
        n += -n % math.lcm(*mesh.axis_sizes)  # JAX shards an argument evenly
        inputs = job.make(n, arguments.dtype, mesh)
        for contender, function, options in _contenders(job, n, mesh, arguments):
            if speaker:
                print(f"{name}, n={n}: {contender} ...", file=sys.stderr, flush=True)
            rows.append(Row(name, n, contender, ours=bool(options)))
            try:
                with dl.options(**options):
                    _measure(rows[-1], job, function, inputs, arguments.repeats)
            except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
                rows[-1].failure = str(error).strip().partition("\n")[0]
            if speaker:
                outcome = rows[-1].failure or f"{rows[-1].seconds:.3g} s"
                print(f"  {outcome}", file=sys.stderr, flush=True)
        del inputs

    if speaker:
        print(", ".join(f"{key}: {value}" for key, value in setting.items()))
        print(_table(rows))
        if arguments.json:
            results = setting | {"results": list(map(dataclasses.asdict, rows))}
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    return int(any(row.ours and row.failure for row in rows))
