"""At the sizes where a GPU's fast methods run, an error is at most twice stock JAX's, or 2 eps.

The jobs and their checks are the benchmark's. Other devices run them at a small size.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._cli.bench import checks, inputs
from jax_plugins.distlinalg._cli.bench.jobs import JOBS

pytestmark = pytest.mark.slow

# For the matrix L A R and the side L b, where L and R are D or 1: how an answer goes back to A's.
GRADINGS = {
    "cholesky": (True, lambda factor, d: factor / d[:, None]),
    "solve": (True, lambda x, d: x * d),
    "inv": (False, lambda x, d: x * d[:, None]),
    "general": (False, lambda x, d: x * d),
    "qr": (False, lambda answer, d: (answer[0], answer[1] / d)),
}


def root_error(root, a, b):
    w, v = jnp.linalg.eigh(a)
    exact = checks.dot(v, w**-0.25 * checks.dot(v.conj().T, b))
    return jnp.linalg.norm(checks.dot(root, b) - exact) / jnp.linalg.norm(exact)


def compiled(function, precision):
    @jax.jit
    def run(a, b):
        with jax.default_matmul_precision("highest"), dl.options(precision=precision):
            return function(a, b)

    return run


def matrices(name, n, dtype):
    """Each one's name, the matrix of norm 1, a side, and a grading or None."""
    mesh, eps = dl.make_mesh(devices=jax.devices()[:1]), float(np.finfo(dtype).eps)
    general = JOBS[name].make is inputs.general
    for power in (0, 0.2, 0.45, 0.85):
        a, b = JOBS[name].make(n, dtype, mesh, eps**-power)
        yield f"condition {eps**-power:.0e}", a, b, None
    d = np.geomspace(1, 1e-12, n).astype(dtype)
    a, b = JOBS[name].make(n, dtype, mesh, 100)
    if name in GRADINGS:
        yield "graded down", a, b, d
        yield "graded up", a, b, d[::-1]
    else:
        yield "graded", a * d[:, None] ** 0.2 * d**0.2, b, None
    for noise in (0.1, n * eps**0.8):
        a, _ = inputs.matern(n, dtype, mesh, 1, noise=noise)
        yield f"kernel, noise {noise:.0e}", a, b, None
    t = jnp.linspace(0, 1, n, dtype=dtype)
    yield "Markov kernel", jnp.exp(-30 * abs(t[:, None] - t)).astype(dtype) * 15 / n, b, None
    yield "equal correlations", (1 + 0.1 * jnp.eye(n, dtype=dtype)) / n, b, None
    yield "near the identity", (jnp.eye(n, dtype=dtype) + a / jnp.abs(a).sum(0).max()) / 2, b, None
    if name.startswith("solve") and eps < 1e-10:
        for make in (inputs.ridge, inputs.laplacian, inputs.jittered, inputs.bad_tail):
            yield make.__name__, make(n, dtype, mesh, 1e10)[0], b, None
    if general:
        yield (
            "uniform",
            jax.random.uniform(jax.random.key(0), (n, n)).astype(dtype) * 2 / n,
            b,
            None,
        )


@pytest.mark.parametrize(
    ("name", "dtype", "n"),
    [
        ("matmul", "float32", 4096),
        ("cholesky", "float32", 8190),
        ("cholesky", "complex64", 6144),
        ("inv", "float32", 8192),
        ("inv", "complex64", 4100),
        ("inv", "complex128", 2100),
        ("qr", "float32", 6000),
        ("qr", "complex64", 4096),
        ("qr", "float32", 1024),
        ("eigh", "float32", 6144),
        ("eigh", "float64", 4100),
        ("eigh", "complex64", 5120),
        ("svd", "float32", 4096),
        ("polar", "float32", 4096),
        ("polar", "float32", 512),
        ("polar", "float64", 1536),
        ("polar", "complex128", 1024),
        ("inverse_root", "float32", 1000),
        ("inverse_root", "complex64", 512),
        ("inverse_root", "float32", 4096),
        ("solve", "float32", 12288),
        ("solve", "float32", 20000),
        ("solve", "float64", 12301),
        ("solve", "complex128", 8192),
        ("solve-gradient", "float64", 16384),
        ("general", "float64", 18432),
    ],
)
def test_error_against_stock(name, dtype, n):
    if jax.default_backend() != "gpu":
        pytest.skip("these methods are a GPU's")
    job, eps, errors = JOBS[name], float(np.finfo(dtype).eps), {}
    error = root_error if name == "inverse_root" else job.error
    check = jax.jit(functools.partial(checks.in_double, error))
    # These solves are below the order where "auto" refines, so "fast" is their other method.
    precisions = ["auto", *["fast"] * name.startswith(("solve", "general"))]
    ways = [compiled(job.stock, "auto"), *(compiled(job.ours, p) for p in precisions)]
    for family, a, b, d in matrices(name, n, dtype):
        given, back = (a, b), lambda answer, _: answer
        if d is not None:
            both, back = GRADINGS[name]
            given = (a * d * d[:, None], b * d) if both else (a * d, b)
        with dl.options(intercept="off"):
            errors[family] = [float(check(back(f(*given), d), a, b)) / eps for f in ways]
        print(name, dtype, n, family, *(f"{x:.2g}" for x in errors[family]))
    # Stock JAX may find no answer at all.
    answered = [(stock, ours) for stock, *ours in errors.values() if np.isfinite(stock)]
    assert answered and all(np.max(ours) <= max(2 * stock, 2) for stock, ours in answered), errors


@pytest.mark.parametrize("trans", "NT")
@pytest.mark.parametrize("sides", [1, 16, 600])
def test_substitution_on_a_dominant_diagonal(trans, sides):
    """Terms that are taken off b one by one would each round at its size."""
    if jax.default_backend() != "gpu":
        pytest.skip("these methods are a GPU's")
    n, draw = 4100, np.random.default_rng(0).random
    t, b = np.eye(n) + np.triu(draw((n, n)), 1) / n, 1 + draw((n, sides))
    exact = (t.T if trans == "T" else t).astype(np.longdouble)
    ours, stock = (
        np.linalg.norm(exact @ np.asarray(module.solve_triangular(t, b, trans))[:, 0] - b[:, 0])
        for module in (dl, jax.scipy.linalg)
    )
    assert ours <= 2 * max(stock, np.finfo(float).eps * np.linalg.norm(b[:, 0]))
