"""Counts what each device sends, in programs compiled for up to 64 devices, and projects times.

    tools/run python tools/scale.py

Nothing is run. The programs are compiled for CPU devices, with the block size of a GPU.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from jax_plugins import distlinalg as dl

ORDER, BLOCK = 524288, 2048
# Measured on one H200, in float64: see docs/performance.md.
UPDATE_RATE, PANEL_RATE, TILE_SECONDS, PIVOT_SECONDS = 51e12, 37e12, 1e-3, 5e-6
# The same for eigh of this order: its products, and all else, which every rank repeats.
EIGH_ORDER, EIGH_PRODUCT_SECONDS, EIGH_OTHER_SECONDS, EIGH_BLOCK = 16384, 1.0, 0.33, 512
# Assumed: bytes per second to and from each GPU, inside a host and between hosts.
BANDWIDTH, LATENCY = {8: 300e9, 64: 40e9}, 30e-6

_COLLECTIVE = re.compile(r" = (.+?) (all-reduce|all-gather|all-to-all|collective-permute)\(")
_ARRAY = re.compile(r"[a-z](\d+)\[([\d,]*)\]")


@dataclasses.dataclass(frozen=True)
class Traffic:
    sent: float = 0  # bytes, by ring algorithms
    calls: int = 0


def _group_size(line: str, devices: int) -> int:
    if found := re.search(r"replica_groups=\{\{([\d,]+)\}", line):
        return found[1].count(",") + 1
    found = re.search(r"replica_groups=\[\d+,(\d+)\]", line)
    return int(found[1]) if found else devices


def traffic(hlo: str, devices: int) -> Traffic:
    """Of one device, through a compiled program whose loops with collectives have known lengths."""
    bodies = dict(re.findall(r"^(?:ENTRY )?(%\S+) \(.*\{\n((?:  .*\n)+)", hlo, re.MULTILINE))

    @functools.cache
    def of(name: str) -> Traffic:
        sent, calls = 0.0, 0
        for line in bodies[name].splitlines():
            if "/pivot_again/" in line:  # only for a nearly singular panel
                continue
            if found := _COLLECTIVE.search(line):
                arrays = _ARRAY.findall(found[1])
                size = sum(
                    int(bits) / 8 * math.prod(map(int, filter(None, shape.split(","))))
                    for bits, shape in arrays
                )
                share = 1 - 1 / _group_size(line, devices)
                sent += size * {"all-reduce": 2 * share, "collective-permute": 1}.get(
                    found[2], share
                )
                calls += 1
            for inner in map(of, re.findall(r"(?:body|calls|to_apply)=(%[\w.-]+)", line)):
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                if inner.calls and " while(" in line and not known:
                    raise ValueError(f"a loop of unknown length has collectives: {line[:80]}")
                trips = int(known[1]) if known else 1
                sent, calls = sent + trips * inner.sent, calls + trips * inner.calls
        return Traffic(sent, calls)

    return of(re.findall(r"^ENTRY (%\S+)", hlo, re.MULTILINE)[0])


@dataclasses.dataclass(frozen=True)
class Job:
    function: Callable[..., Any]
    # The least that a device must receive, in n^2 / sqrt(P), if it holds n^2 / P entries.
    least: float = 0
    seconds: Callable[[int, int, int], float] | None = None  # of arithmetic, from n, p and q
    block: int = BLOCK

    def count(self, shape: tuple[int, int], n: int, dtype: str) -> Traffic:
        mesh = dl.make_mesh(shape, devices=jax.devices()[: math.prod(shape)])
        a, b = (
            jax.ShapeDtypeStruct(size, dtype, sharding=NamedSharding(mesh, spec))
            for size, spec in (((n, n), PartitionSpec(*mesh.axis_names)), ((n,), PartitionSpec()))
        )
        with dl.options(engine="xla", block_size=self.block, precision="native"):
            return traffic(jax.jit(self.function).lower(a, b).compile().as_text() or "", mesh.size)


def cholesky_seconds(n: int, p: int, q: int) -> float:
    """One grid row at a time finishes a panel while the others wait."""
    panels = n / BLOCK * TILE_SECONDS + BLOCK * n**2 / 2 / q / PANEL_RATE
    return n**3 / 3 / (p * q) / UPDATE_RATE + panels


def lu_seconds(n: int, p: int, q: int) -> float:
    """The same for U. A tournament goes through a panel twice, and here nothing hides that."""
    panels = 2 * n * PIVOT_SECONDS + BLOCK * n**2 / 2 * (2 / p + 1 / q) / PANEL_RATE
    return 2 * n**3 / 3 / (p * q) / UPDATE_RATE + panels


def eigh_seconds(n: int, p: int, q: int) -> float:
    ratio = n / EIGH_ORDER
    return EIGH_PRODUCT_SECONDS * ratio**3 / (p * q) + EIGH_OTHER_SECONDS * ratio**2


POSITIVE, GENERAL, EIGH = "`solve`, positive definite", "`solve`, general", "`eigh`"
JOBS = {
    POSITIVE: Job(functools.partial(dl.solve, assume_a="pos"), 1 / 3, cholesky_seconds),
    "`cho_factor`": Job(lambda a, b: dl.cho_factor(a)[0], 1 / 3),
    GENERAL: Job(dl.solve, 2 / 3, lu_seconds),
    "`qr`, R alone": Job(lambda a, b: dl.qr(a, "r")),
    "`qr`": Job(lambda a, b: dl.qr(a)),
    EIGH: Job(lambda a, b: dl.eigh(a), 0, eigh_seconds, EIGH_BLOCK),
}
# With orders that about fill the GPUs.
PROJECTED = [
    (POSITIVE, (2, 4), 327680, "float64"),
    (POSITIVE, (8, 8), 917504, "float64"),
    (POSITIVE, (8, 8), 1499136, "float32"),
    (GENERAL, (2, 4), 196608, "float64"),
    (GENERAL, (8, 8), 524288, "float64"),
    (EIGH, (2, 4), 131072, "float64"),
    (EIGH, (8, 8), 393216, "float64"),
]


def row(*cells: Any) -> None:
    texts = (f"{x:.0f}" if isinstance(x, float) else str(x) for x in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 64)
    jax.config.update("jax_enable_x64", True)
    row("Job", "Mesh", "GB sent", "Times the lower bound", "Collectives")
    row(*["---"] * 5)
    for name, job in JOBS.items():
        for p, q in [(2, 2), (4, 4), (8, 8)] + [(64, 1)] * (name == POSITIVE):
            moved = job.count((p, q), ORDER, "float64")
            least = 8 * job.least * ORDER**2 / math.sqrt(p * q)
            ratio = f"{moved.sent / least:.1f}" if least else ""
            row(name, f"{p}x{q}", moved.sent / 1e9, ratio, moved.calls)
    print()
    row("Job", "GPUs", "n", "Type", "Arithmetic, s", "Messages, s", "Projected, s")
    row(*["---"] * 7)
    for name, (p, q), n, dtype in PROJECTED:
        job = JOBS[name]
        assert job.seconds
        moved, compute = job.count((p, q), n, dtype), job.seconds(n, p, q)
        messages = moved.sent / BANDWIDTH[p * q] + moved.calls * LATENCY
        span = f"{max(compute, messages):.0f} to {compute + messages:.0f}"
        row(name, p * q, n, dtype, compute, messages, span)


if __name__ == "__main__":
    main()
