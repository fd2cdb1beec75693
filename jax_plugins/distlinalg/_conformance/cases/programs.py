"""Products and placement in whole programs, and the sizes at which tensor cores take over."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax.sharding import PartitionSpec

from ... import _api as dl
from ..checks import assert_close
from ..configuration import Configuration
from ..matrices import positive, random
from ..registry import case

_GPU_ORDER, _GPU_BLOCK, _CPU_ORDER = 4099, 512, 43


@case(row="whole programs", composite=True, distributed=True)
def routed_products(on: Configuration) -> None:
    a, b = positive(24, "complex128", condition=10), random((24, 24), "complex128") / 100

    def loss(a: jax.Array, b: jax.Array) -> jax.Array:
        v = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(a), b, lower=True)
        return jnp.linalg.slogdet(a - v.conj().T @ v)[1]

    with dl.options(intercept="all", min_size=24):
        value, slope = on.run(jax.value_and_grad(loss, 1), a, b)
    y = np.linalg.solve(a, b)
    rest = a - b.conj().T @ y
    assert_close(
        (value, slope), (np.linalg.slogdet(rest)[1], -2 * (y @ np.linalg.inv(rest)).conj())
    )


@case(row="whole programs", composite=True)
def stacks_and_out_sharding(on: Configuration) -> None:
    a = positive(24) * np.arange(1, 2 * on.mesh.size + 2)[:, None, None]

    def job(a: jax.Array) -> tuple[jax.Array, ...]:
        turned = dl.cholesky(a[0], out_sharding=PartitionSpec("y", "x"))
        return (
            dl.cholesky(a),
            dl.cholesky(a.astype("bfloat16") + jnp.eye(24, dtype="bfloat16")),
            turned,
        )

    with dl.options(engine="auto"):
        factors, rough, turned = on.run(job, a, spec=PartitionSpec(None, "x", "y"))
    assert rough.dtype == "bfloat16"
    assert_close((factors, turned), (np.linalg.cholesky(a), np.linalg.cholesky(a[0])))
    assert_close(rough.astype("float32"), np.linalg.cholesky(a + np.eye(24)), 0.02)


def _times(a: jax.Array, x: jax.Array) -> jax.Array:
    return (a.astype(x.dtype) * x).sum(1)


def _of_product(a: jax.Array, x: jax.Array) -> jax.Array:
    return _times(dl.matmul(a.T, a), x) - _times(a.T, _times(a, x))


def _of_cholesky(a: jax.Array, x: jax.Array) -> jax.Array:
    factor = dl.cho_factor(a, lower=True)[0]
    return _times(factor, _times(factor.conj().T, x)) - _times(a, x)


def _of_inverse(a: jax.Array, x: jax.Array) -> jax.Array:
    return _times(a, _times(dl.inv(a), x)) - x


def _of_qr(a: jax.Array, x: jax.Array) -> jax.Array:
    q, r = dl.qr(a)
    return _times(q, _times(r, x)) - _times(a, x)


_RESIDUALS: dict[str, Callable[..., Any]] = {
    "matmul": _of_product,
    "cholesky": _of_cholesky,
    "inv": _of_inverse,
    "qr": _of_qr,
}


@case(
    rows=[
        ("matmul", "complex64"),
        ("cholesky", "complex64"),
        ("inv", "float32"),
        ("qr", "float32"),
    ],
    row="tensor cores",
    composite=True,
    distributed=True,
)
def as_accurate_as_native(on: Configuration, name: str, dtype: str) -> None:
    n, block = (_GPU_ORDER, _GPU_BLOCK) if on.on_gpu else (_CPU_ORDER, 8)
    x, t = random((n,), np.result_type(dtype, "float64")), random((n,), seed=1)

    def job(x: jax.Array, t: jax.Array) -> jax.Array:
        phases = jnp.sign(x)
        a = phases[:, None] * (jnp.exp(-abs(t[:, None] - t)) + jnp.eye(n)) * phases.conj()
        residual = _RESIDUALS[name](dl.shard(a.astype(dtype), on.mesh), x)
        size = jnp.linalg.norm(_times(a, x)) / jnp.linalg.norm(x)  # at most the matrix's norm
        return jnp.linalg.norm(residual) / jnp.linalg.norm(x) / size ** (1 + (name == "matmul"))

    errors = []
    for precision in ("auto", "native"):
        with dl.options(block_size=block, precision=precision):
            errors.append(float(on.run(job, x, t)))
    ours, native = np.array(errors) / np.finfo(dtype).eps
    assert ours <= min(2 * max(native, 1), 30), (ours, native)
