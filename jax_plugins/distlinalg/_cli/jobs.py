"""The benchmark's jobs: the inputs, each contender's way to do it, and a check of the answer."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .. import _api as dl

CONDITION = 1e3
_dot = functools.partial(jnp.matmul, precision="highest")


def make_system(n: int, dtype: str, mesh: Mesh, shift: int = 0) -> tuple[jax.Array, jax.Array]:
    """A dense positive-definite matrix of norm 1, built in its shards, and a right-hand side.

    The matrix is circulant, but for random signs or phases: that costs n^2 to build, and leaves
    its eigenvalues free to choose. They are spread evenly on a logarithmic scale. A
    `shift` rotates the rows, which keeps those as singular values and calls for pivoting.
    """
    random = np.random.default_rng(0)
    spectrum = random.permutation(np.geomspace(1, 1 / CONDITION, n // 2 + 1))
    column = np.fft.irfft(spectrum, n) if n > 1 else spectrum
    complex_ = np.dtype(dtype).kind == "c"
    phases = np.exp(2j * np.pi * random.random(n)) if complex_ else random.choice([-1, 1], n)
    b = phases * random.standard_normal(n)

    def build(column: jax.Array, phases: jax.Array) -> jax.Array:
        i = jnp.arange(n, dtype=jnp.int32)
        row = (i[:, None] + shift) % n
        return phases[row] * column[abs(row - i)] * phases.conj()

    sharded = NamedSharding(mesh, PartitionSpec(*mesh.axis_names))
    *vectors, rhs = (dl.shard(v.astype(dtype), mesh, PartitionSpec()) for v in (column, phases, b))
    return jax.jit(build, out_shardings=sharded)(*vectors), rhs


make_general = functools.partial(make_system, shift=7)


@dataclasses.dataclass(frozen=True)
class Job:
    """Contenders take (a, b). `error` takes (answer, a, b), and gives a backward error."""

    ours: Callable[..., Any]
    stock: Callable[..., Any]
    error: Callable[..., jax.Array]
    flops: float | None = None  # times n^3, for a real matrix
    make: Callable[..., tuple[jax.Array, jax.Array]] = make_system
    cpu_order: int = 4096
    gpu_order: int = 32768
    jaxmg: Callable[..., Any] | None = None  # also takes the module, a tile size and the mesh


def _residual(product: jax.Array, expected: jax.Array, x: jax.Array) -> jax.Array:
    """Relative to |A| |x|, where |A| = 1."""
    return jnp.linalg.norm(product - expected) / jnp.linalg.norm(x)


def _solve_error(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return _residual(_dot(a, x), b, x)


def _cholesky_error(factor: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return _residual(_dot(factor, _dot(b.conj(), factor).conj()), _dot(a, b), b)


def _stock_logpdf(cov: jax.Array, x: jax.Array) -> jax.Array:
    factor = jnp.linalg.cholesky(cov)
    z = jax.scipy.linalg.solve_triangular(factor, x, lower=True)
    energy = jnp.vdot(z, z).real + 2 * jnp.log(factor.diagonal().real).sum()
    n = len(x)
    return (
        -(energy + n * np.log(np.pi))
        if jnp.iscomplexobj(x)
        else -(energy + n * np.log(2 * np.pi)) / 2
    )


def _gradient_error(answer: Any, cov: jax.Array, x: jax.Array) -> jax.Array:
    # The gradient is G = (alpha alpha^H - K^-1) / 2, so K G K x = (x x^H x - K x) / 2.
    value, gradient = answer
    doubled = gradient.conj() if jnp.iscomplexobj(x) else 2 * gradient
    kx = _dot(cov, x)
    expected = x * jnp.vdot(x, x) - kx
    size = jnp.linalg.norm(doubled) * x
    return _residual(_dot(cov, _dot(doubled, kx)), expected, size) + 0 * value


def _orthogonality(q: jax.Array, b: jax.Array) -> jax.Array:
    return _residual(_dot(_dot(q, b).conj(), q).conj(), b, b)


def _qr_error(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    q, r = answer
    return _orthogonality(q, b) + _residual(_dot(q, _dot(jnp.triu(r), b)), _dot(a, b), b)


def _eigh_error(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    w, v = answer
    return _orthogonality(v, b) + _residual(_dot(a, _dot(v, b)), _dot(v, w * b), b)


def _svd_error(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    u, s, vh = answer
    product = _residual(_dot(u, s * _dot(vh, b)), _dot(a, b), b)
    return _orthogonality(u, b) + _orthogonality(vh, b) + product


def _polar_error(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    u, p = answer
    asymmetry = _residual(_dot(p, b), _dot(b.conj(), p).conj(), b)
    return _orthogonality(u, b) + _residual(_dot(u, _dot(p, b)), _dot(a, b), b) + asymmetry


def _factorization(ours: Any, stock: Any, error: Any, **more: Any) -> Job:
    return Job(lambda a, b: ours(a), lambda a, b: stock(a), error, **more)


JOBS = {
    "solve": Job(
        ours=functools.partial(dl.solve, assume_a="pos"),
        stock=lambda a, b: jax.scipy.linalg.cho_solve(
            jax.scipy.linalg.cho_factor(a, lower=True), b
        ),
        jaxmg=lambda a, b, jaxmg, tile, mesh: jaxmg.potrs(
            a, b, tile, mesh, PartitionSpec(*mesh.axis_names), donate=False
        ),
        error=_solve_error,
        flops=1 / 3,
    ),
    "cholesky": Job(
        ours=lambda a, b: dl.cholesky(a),
        stock=lambda a, b: jnp.linalg.cholesky(a),
        error=_cholesky_error,
        flops=1 / 3,
    ),
    "gaussian": Job(
        ours=jax.value_and_grad(lambda cov, x: dl.gaussian_logpdf(x, 0, cov)),
        stock=jax.value_and_grad(_stock_logpdf),
        error=_gradient_error,
        flops=1,
        gpu_order=16384,
    ),
    "general": Job(
        ours=dl.solve,
        stock=jnp.linalg.solve,
        jaxmg=lambda a, b, jaxmg, tile, mesh: jaxmg.lu_solve(
            a, b, tile, mesh, PartitionSpec(*mesh.axis_names), donate=False
        ),
        error=_solve_error,
        flops=2 / 3,
        make=make_general,
        gpu_order=16384,
    ),
    "qr": _factorization(
        dl.qr, jnp.linalg.qr, _qr_error, flops=8 / 3, make=make_general, gpu_order=8192
    ),
    "eigh": _factorization(dl.eigh, jnp.linalg.eigh, _eigh_error, cpu_order=2048, gpu_order=8192),
    "svd": _factorization(
        dl.svd, jnp.linalg.svd, _svd_error, make=make_general, cpu_order=1024, gpu_order=4096
    ),
    "polar": _factorization(
        dl.polar,
        jax.scipy.linalg.polar,
        _polar_error,
        make=make_general,
        cpu_order=1024,
        gpu_order=4096,
    ),
}
