"""The benchmark's jobs: the inputs, each contender's way to do it, and a check of the answer."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy.linalg

from ... import _api as dl
from . import checks, inputs

type Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Job:
    """Contenders take (a, b). `error` takes (answer, a, b), and gives a backward error."""

    ours: Function
    stock: Function
    error: Function
    flops: float | None = None  # times n^3, for a real matrix
    make: Function = inputs.positive
    cpu_order: int = 4096
    gpu_order: int = 32768
    condition: float = 1e3
    dtype: str | None = None  # if it is not the user's to choose
    batch: int | None = None
    jaxmg: tuple[str, int] | None = None  # its function, and how many of (a, b) that takes
    scalapack: str | None = None
    scipy: Function | None = None  # of a alone, for what stock JAX lacks on GPUs
    gpu_peers: tuple[tuple[str, Function], ...] = ()  # other ways in stock JAX

    def mapped(self) -> "Job":
        """For a batch, which no peer but stock JAX takes."""
        worst = lambda *arguments: jax.vmap(self.error)(*arguments).max()
        return Job(jax.vmap(self.ours), jax.vmap(self.stock), worst, self.flops)


def _of_a(f: Function, **keywords: Any) -> Function:
    return lambda a, b: f(a, **keywords)


def _first(f: Function) -> Function:
    return lambda *arguments: f(*arguments)[0]


def _built(f: Function) -> Function:
    return lambda *arguments: f(*arguments[:-2], arguments[-2].build(), arguments[-1])


def _stock_solve(a: jax.Array, b: jax.Array) -> jax.Array:
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a, lower=True), b)


def _stock_logpdf(cov: jax.Array, x: jax.Array) -> jax.Array:
    factor = jnp.linalg.cholesky(cov)
    z = jax.scipy.linalg.solve_triangular(factor, x, lower=True)
    energy = jnp.vdot(z, z).real + 2 * jnp.log(factor.diagonal().real).sum()
    if jnp.iscomplexobj(x):
        return -(energy + len(x) * np.log(np.pi))
    return -(energy + len(x) * np.log(2 * np.pi)) / 2


def _stock_root(a: jax.Array, b: jax.Array) -> jax.Array:
    w, v = jnp.linalg.eigh(a)
    return checks.dot(v * w**-0.25, v.conj().T)


def _slopes(solve: Function) -> Function:
    return lambda a, b: jax.grad(lambda *xs: (b[::-1] * solve(*xs)).sum().real, (0, 1))(a, b)


_solve = functools.partial(dl.solve, assume_a="pos")
_SOLVE = Job(_solve, _stock_solve, checks.solution, flops=1 / 3, jaxmg=("potrs", 2))
_TRIANGULAR = Job(
    dl.solve_triangular, jax.scipy.linalg.solve_triangular, checks.substitution, gpu_order=16384
)
_SMALL: dict[str, Any] = {"make": inputs.general, "cpu_order": 1024, "gpu_order": 4096}
_TALL: dict[str, Any] = {"make": inputs.tall, "cpu_order": 2**16, "gpu_order": 2**20}
_SPECTRUM: dict[str, Any] = {"make": inputs.known_spectrum, "cpu_order": 2048, "gpu_order": 16384}
_GENERAL: dict[str, Any] = {"make": inputs.ginibre, "cpu_order": 2048}
_LOWEST = 256
_by_polar = _of_a(jax.lax.linalg.svd, algorithm=jax.lax.linalg.SvdAlgorithm.POLAR)

JOBS = {
    "matmul": Job(
        lambda a, b: dl.matmul(a, a),
        lambda a, b: checks.dot(a, a),
        checks.square,
        flops=2,
        gpu_order=16384,
    ),
    "solve": _SOLVE,
    "solve-1e6": dataclasses.replace(_SOLVE, condition=1e6, dtype="float64"),
    "solve-1e12": dataclasses.replace(_SOLVE, condition=1e12, dtype="float64"),
    **{
        f"solve-{name}": dataclasses.replace(_SOLVE, make=make, condition=1e10, dtype="float64")
        for name, make in [
            ("ridge", inputs.ridge),
            ("laplacian", inputs.laplacian),
            ("jitter", inputs.jittered),
            ("tail", inputs.bad_tail),
        ]
    },
    "solve-sides": dataclasses.replace(
        _SOLVE, make=inputs.many_sides, flops=7 / 12, gpu_order=16384
    ),
    "solve-few": dataclasses.replace(_SOLVE, make=functools.partial(inputs.many_sides, share=1024)),
    "solve-gradient": Job(
        _slopes(_solve),
        _slopes(functools.partial(jax.scipy.linalg.solve, assume_a="pos")),
        checks.solution_slopes,
        flops=1 / 3,
    ),
    **{
        f"matern-{noise}": dataclasses.replace(
            _SOLVE, make=functools.partial(inputs.matern, noise=noise), dtype="float64"
        )
        for noise in (0.1, 0.001)
    },
    "cholesky": Job(_of_a(dl.cholesky), _of_a(jnp.linalg.cholesky), checks.lower_factor, 1 / 3),
    "cho_factor": Job(
        _first(_of_a(dl.cho_factor)),
        _first(_of_a(jax.scipy.linalg.cho_factor)),
        checks.upper_factor,
        flops=1 / 3,
        scalapack="potrf",
    ),
    "cho_solve": Job(
        lambda a, b: dl.cho_solve(dl.cho_factor(a, lower=True), b),
        _stock_solve,
        checks.solution,
        flops=1 / 3,
        gpu_order=16384,
    ),
    "solve_triangular": _TRIANGULAR,
    "solve_triangular-sides": dataclasses.replace(_TRIANGULAR, make=inputs.many_sides),
    "gaussian": Job(
        jax.value_and_grad(lambda cov, x: dl.gaussian_logpdf(x, 0, cov)),
        jax.value_and_grad(_stock_logpdf),
        checks.gradient,
        flops=1,
        gpu_order=16384,
    ),
    "general": Job(
        dl.solve, jnp.linalg.solve, checks.solution, 2 / 3, inputs.general, jaxmg=("lu_solve", 2)
    ),
    "lu_factor": Job(
        _of_a(dl.lu_factor),
        _of_a(jax.scipy.linalg.lu_factor),
        checks.lu,
        flops=2 / 3,
        make=inputs.general,
        gpu_order=16384,
        scalapack="getrf",
    ),
    "inv": Job(
        _of_a(dl.inv), _of_a(jnp.linalg.inv), checks.inverse, 2, inputs.general, gpu_order=16384
    ),
    "qr": Job(
        _of_a(dl.qr),
        _of_a(jnp.linalg.qr),
        checks.qr,
        flops=8 / 3,
        make=inputs.general,
        gpu_order=8192,
        jaxmg=("qr", 1),
    ),
    "qr-raw": Job(
        _of_a(dl.qr, mode="raw"),
        _of_a(jnp.linalg.qr, mode="raw"),
        checks.reflectors,
        flops=4 / 3,
        make=inputs.general,
        gpu_order=8192,
        scalapack="geqrf",
    ),
    "qr-tall": Job(_of_a(dl.qr), _of_a(jnp.linalg.qr), checks.qr, jaxmg=("qr", 1), **_TALL),
    "lstsq": Job(
        _first(dl.lstsq),
        _first(jnp.linalg.lstsq),
        checks.least_squares,
        jaxmg=("least_squares", 2),
        **_TALL,
    ),
    "eigh": Job(
        _of_a(dl.eigh),
        _of_a(jnp.linalg.eigh),
        checks.eigh,
        jaxmg=("syevd", 1),
        scalapack="syevd",
        **_SPECTRUM,
    ),
    "eigvalsh": Job(_of_a(dl.eigvalsh), _of_a(jnp.linalg.eigvalsh), checks.circulant, **_SPECTRUM),
    "eigh-lowest": Job(
        lambda a, b: dl.eigh(a, subset_by_index=(0, min(_LOWEST, len(a)))),
        lambda a, b: [x[..., :_LOWEST] for x in jnp.linalg.eigh(a)],
        checks.lowest_pairs,
        **_SPECTRUM,
    ),
    "svd": Job(
        _of_a(dl.svd),
        _of_a(jnp.linalg.svd),
        checks.svd,
        jaxmg=("gesvd", 1),
        gpu_peers=(("stock JAX, POLAR", _by_polar),),
        make=inputs.general,
        cpu_order=1024,
        gpu_order=8192,
    ),
    "polar": Job(
        _of_a(dl.polar), _of_a(jax.scipy.linalg.polar), checks.polar, jaxmg=("polar", 1), **_SMALL
    ),
    "inverse_root": Job(
        _of_a(dl.inverse_root, p=4),
        _stock_root,
        checks.inverse_fourth_root,
        make=inputs.known_spectrum,
        cpu_order=1024,
        gpu_order=8192,
    ),
    "eig": Job(_of_a(dl.eig), _of_a(jnp.linalg.eig), checks.eig, gpu_order=8192, **_GENERAL),
    "schur": Job(
        _of_a(dl.schur),
        _of_a(jax.scipy.linalg.schur),
        checks.schur,
        gpu_order=4096,
        scalapack="hseqr",
        scipy=scipy.linalg.schur,
        **_GENERAL,
    ),
    "sqrtm": Job(
        _of_a(dl.sqrtm),
        _of_a(jax.scipy.linalg.sqrtm),
        checks.square_root,
        gpu_order=4096,
        scipy=scipy.linalg.sqrtm,
        make=inputs.ginibre,
        cpu_order=512,  # Stock JAX's takes minutes beyond that.
    ),
    "expm": Job(
        _of_a(dl.expm), _of_a(jax.scipy.linalg.expm), checks.exponential, gpu_order=8192, **_GENERAL
    ),
    # On GPUs its order comes from their memory. It runs only if it is named.
    "capacity": Job(
        _built(_solve), _built(_stock_solve), _built(checks.solution), 1 / 3, inputs.recipe
    ),
}
JOBS |= {
    f"{name}-{dtype}": dataclasses.replace(JOBS[name], dtype=dtype, gpu_order=order)
    for name, dtype, order in [
        ("solve", "complex128", 16384),
        ("solve", "float32", 32768),
        ("matmul", "float32", 16384),
        ("cholesky", "float32", 32768),
        ("inv", "float32", 16384),
        ("qr", "float32", 16384),
        ("eigh", "float32", 8192),
        ("polar", "float32", 8192),
        ("inverse_root", "float32", 8192),
        ("expm", "float32", 8192),
    ]
}
JOBS["inverse_root-batch"] = dataclasses.replace(
    JOBS["inverse_root-float32"], batch=32, cpu_order=256, gpu_order=1024
)
