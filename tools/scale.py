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
UPDATE_RATE, PANEL_RATE, TILE_SECONDS = 51e12, 37e12, 1e-3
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


def count(f: Callable[..., Any], shape: tuple[int, int], n: int, dtype: str, block: int) -> Traffic:
    mesh = dl.make_mesh(shape, devices=jax.devices()[: math.prod(shape)])
    a, b = (
        jax.ShapeDtypeStruct(size, dtype, sharding=NamedSharding(mesh, spec))
        for size, spec in (((n, n), PartitionSpec(*mesh.axis_names)), ((n,), PartitionSpec()))
    )
    with dl.options(engine="xla", block_size=block, precision="native"):
        return traffic(jax.jit(f).lower(a, b).compile().as_text() or "", mesh.size)


def project(shape: tuple[int, int], n: int, dtype: str) -> str:
    """A positive-definite solve. One grid row at a time finishes a panel while the others wait."""
    devices, moved = math.prod(shape), count(SOLVE, shape, n, dtype, BLOCK)
    panels = n / BLOCK * TILE_SECONDS + BLOCK * n**2 / 2 / shape[1] / PANEL_RATE
    compute = n**3 / 3 / devices / UPDATE_RATE + panels
    messages = moved.sent / BANDWIDTH[devices] + moved.calls * LATENCY
    times = compute, messages, max(compute, messages), compute + messages
    return f"| {devices} | {n} | {dtype} | {{:.0f}} | {{:.0f}} | {{:.0f}} to {{:.0f}} |".format(
        *times
    )


SOLVE = functools.partial(dl.solve, assume_a="pos")
# With the least that a device must receive, in n^2 / sqrt(P), if it holds n^2 / P entries.
JOBS: dict[str, tuple[Callable[..., Any], float]] = {
    "`solve`, positive definite": (SOLVE, 1 / 3),
    "`cho_factor`": (lambda a, b: dl.cho_factor(a)[0], 1 / 3),
    "`solve`, general": (dl.solve, 2 / 3),
    "`qr`": (lambda a, b: dl.qr(a), 4 / 3),
}


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 64)
    jax.config.update("jax_enable_x64", True)
    print("| Job | Mesh | GB sent | Lower bound | Ratio | Collectives |\n" + "| --- " * 6 + "|")
    for name, (f, factor) in JOBS.items():
        for shape in [(2, 2), (4, 4), (8, 8)] + [(64, 1)] * (f is SOLVE):
            moved = count(f, shape, ORDER, "float64", BLOCK)
            least = 8 * factor * ORDER**2 / math.sqrt(math.prod(shape))
            figures = f"{moved.sent / 1e9:.0f} | {least / 1e9:.0f} | {moved.sent / least:.1f}"
            print(f"| {name} | {shape[0]}x{shape[1]} | {figures} | {moved.calls} |", flush=True)
    print(
        "\n| GPUs | n | Type | Arithmetic, s | Messages, s | Projected, s |\n" + "| --- " * 6 + "|"
    )
    for case in (
        ((2, 4), 327680, "float64"),
        ((8, 8), 917504, "float64"),
        ((8, 8), 1499136, "float32"),
    ):
        print(project(*case), flush=True)


if __name__ == "__main__":
    main()
