"""Times one rank's share of a mesh of GPUs on a single one, with XLA skipping every message.

It shows arithmetic, launches and waits, so it bounds the efficiency from above on any network. The
numbers computed mean nothing, and cannot be checked.
"""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ... import _api as dl
from ..._algorithms import pivoting
from ..._kernels import vote
from ..tables import aligned

_ORDER, _PRODUCT_ORDER = 32768, 8192
# With the flops, times n^3.
_ROUTINES: dict[str, tuple[Callable[[jax.Array], Any], float]] = {
    "cho_factor": (lambda a: dl.cho_factor(a)[0], 1 / 3),
    "lu_factor": (dl.lu_factor, 2 / 3),
    "qr, R alone": (lambda a: dl.qr(a, mode="r"), 4 / 3),
}


def _seconds(f: Callable[[jax.Array], Any], a: jax.Array, repeats: int) -> float:
    """The best of these runs, after a first."""
    program, times = jax.jit(lambda a: f(a)).lower(a).compile(), []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        jax.block_until_ready(program(a))
        times.append(time.perf_counter() - start)
    return min(times[1:])


def _as_it_is(a: Any, k: Any, panel: jax.Array) -> tuple[jax.Array, jax.Array]:
    return panel, jnp.arange(len(panel), dtype=jnp.int32)


def rows(mesh: Mesh, n: int, dtype: str, arguments: argparse.Namespace) -> Iterator[list[str]]:
    def build() -> jax.Array:
        i = jnp.arange(n)
        return (1 / (1 + abs(i[:, None] - i)) + 30 * jnp.eye(n)).astype(dtype)

    a = jax.jit(build, out_shardings=NamedSharding(mesh, PartitionSpec(*mesh.axis_names)))()
    square = jnp.ones((min(n, _PRODUCT_ORDER),) * 2, a.dtype)
    product = _seconds(lambda x: jnp.matmul(x, x, precision="highest"), square, arguments.repeats)
    yield ["routine", "block", "seconds", "of the product's rate"]
    yield [f"product of order {len(square)}", "-", f"{product:.3g}", "100%"]
    for name, (f, flops) in _ROUTINES.items():
        for block in arguments.block_size or ["auto"]:
            # The check for failed kernels would read a message that was skipped.
            unchecked = mock.patch.object(vote, "checked", lambda results, *_, **__: results)
            # LU's check of a panel would fail, and time the fallback for nearly singular ones.
            unpivoted = mock.patch.object(pivoting, "by_columns", _as_it_is)
            options = dl.options(engine="xla", precision="native", block_size=block)
            with options, unchecked, unpivoted:
                seconds = _seconds(f, a, arguments.repeats)
            ideal = flops / 2 * (n / len(square)) ** 3 / mesh.size * product
            yield [name, str(block), f"{seconds:.3g}", f"{ideal / seconds:.0%}"]


def run(arguments: argparse.Namespace) -> int:
    if len(arguments.jobs) > 1 or arguments.json or jax.distributed.is_initialized():
        sys.exit("The one-rank job runs alone, in one process, and writes no --json.")
    (n, *others), (dtype, *more) = arguments.order or [_ORDER], arguments.dtype
    if others or more:
        sys.exit("The one-rank job takes one order and one dtype. Run it once for each.")
    p, q = arguments.mesh
    # Otherwise compilation waits for the other ranks.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_shard_autotuning=false"
    jax.config.update("jax_mock_gpu_topology", f"1x{p * q}x1")
    jax.config.update("jax_enable_x64", True)
    if jax.default_backend() != "gpu":
        sys.exit("The one-rank job needs a GPU: only there can XLA skip the messages.")
    n += -n % math.lcm(p, q)
    print(f"One rank of {p}x{q} on {jax.local_devices()[0].device_kind}, {dtype}, n={n}.")
    print("An upper bound, with no messages in it. Its answers cannot be checked.")
    print("\n".join(aligned(list(rows(dl.make_mesh((p, q)), n, dtype, arguments)))))
    return 0
