"""Solves at the least orders for which a GPU tries refinement. They are built on the devices."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from ... import _api as dl
from ..._api.explain import plans
from ..configuration import Configuration, Skip
from ..matrices import random
from ..registry import case

_ORDERS = {"pos": 12288, "gen": 18432}
_GRADIENT_ORDER = 16384
_CPU_ORDER = 96  # The least order for refinement would take a CPU too long.


@case(
    rows=[("pos", "float64"), ("gen", "float32")],
    row="refinement",
    composite=True,
    distributed=True,
)
def small_part(on: Configuration, assume_a: str, dtype: str) -> None:
    """The identity beside a kernel matrix, whose part of the solution is far smaller."""
    n, eps = _ORDERS[assume_a] if on.on_gpu else _CPU_ORDER, float(np.finfo(dtype).eps)
    n += -n % (2 * on.mesh.size)
    second = np.arange(n) >= n // 2
    exact = (random((n,)) * np.where(second, eps**0.75, 1)).astype(dtype)
    specs = PartitionSpec(*on.mesh.axis_names), PartitionSpec()

    @functools.partial(jax.jit, out_shardings=[NamedSharding(on.mesh, spec) for spec in specs])
    def build(x: jax.Array) -> list[jax.Array]:
        t = jnp.arange(n, dtype=dtype) / 100
        kernel = jnp.where(second[:, None] & second, jnp.exp(-3 * abs(t[:, None] - t)), 0)
        a = kernel + jnp.diag(jnp.where(second, 0.1, 1).astype(dtype))
        return [a, (a * x).sum(1)]

    a, b = build(exact)
    solve = functools.partial(dl.solve, assume_a=assume_a)

    def errors(precision: str) -> np.ndarray:
        with dl.options(block_size="auto", precision=precision):
            x = on.fetch(on.jit(solve)(a, b))
        error, size = (np.linalg.norm(y.reshape(2, -1), axis=1) for y in (x - exact, exact))
        return error / size

    with dl.options(block_size="auto", precision="fast"):
        if on.on_gpu and "refinement first" not in plans(solve, a, b):
            raise Skip("refinement is not tried here")
    refined, direct = errors("fast"), errors("native")
    assert (refined <= 10 * np.maximum(direct, eps)).all(), (refined, direct)


@case(each=["float32", "float64"], row="refinement", composite=True, distributed=True)
def forward_error(on: Configuration, dtype: str) -> None:
    """Bartlett's kernel and a solution, both in integers, so that the right-hand side is exact."""
    n = _ORDERS["pos"] if on.on_gpu else _CPU_ORDER
    n += -n % on.mesh.size
    exact = np.round(100 * random((n,))).astype(dtype)

    @functools.partial(jax.jit, out_shardings=NamedSharding(on.mesh, PartitionSpec("x", "y")))
    def build() -> jax.Array:
        lag = abs(jnp.arange(n)[:, None] - jnp.arange(n))
        return (jnp.maximum(32 - lag, 0) + (lag == 0)).astype(dtype)

    a, solve = build(), functools.partial(dl.solve, assume_a="pos")
    b, errors = on.jit(lambda a: (a * exact).sum(1))(a), []
    for precision in ("fast", "native"):
        with dl.options(block_size="auto", precision=precision):
            if on.on_gpu and precision == "fast" and "refinement first" not in plans(solve, a, b):
                raise Skip("refinement is not tried here")
            errors.append(np.linalg.norm(on.fetch(on.jit(solve)(a, b)) - exact))
    assert errors[0] <= 2 * errors[1], errors


@case(row="refinement", composite=True, distributed=True)
def kernel_gradient(on: Configuration) -> None:
    """A Matern kernel, whose first rows need more terms than the rest; and the backward solve."""
    n = _GRADIENT_ORDER if on.on_gpu else _CPU_ORDER
    n += -n % on.mesh.size
    points, (b, w) = random((4, n)), random((2, n), seed=1)

    @functools.partial(jax.jit, out_shardings=NamedSharding(on.mesh, PartitionSpec("x", "y")))
    def build(points: jax.Array) -> jax.Array:
        r = jnp.sqrt(3 * sum((x[:, None] - x) ** 2 for x in points))
        return (1 + r) * jnp.exp(-r) + 0.1 * jnp.eye(n)

    def job(a: jax.Array) -> tuple[jax.Array, jax.Array]:
        x, pull = jax.vjp(lambda b: dl.solve(a, b, assume_a="pos"), b)
        solutions = jnp.stack([x, *pull(w)])
        residuals = jnp.stack([(a * y).sum(1) for y in solutions]) - np.stack([b, w])
        return x, jnp.linalg.norm(residuals, axis=1)

    a = build(points)
    found: list[Any] = []
    for precision in ("fast", "native"):
        with dl.options(block_size="auto", precision=precision):
            tried = "the first solve's factor" in plans(job, a)
            found.append((tried, *on.fetch(on.jit(job)(a))))
    (tried, x, refined), (_, y, direct) = found
    if on.on_gpu and not tried:
        raise Skip("refinement is not tried here")
    assert (refined <= 2 * direct).all(), (refined, direct)
    assert (x != y).any() == tried, "refinement gave way to the direct method"
