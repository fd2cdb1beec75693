"""The public functions in stock JAX. What it lacks is composed as its users would compose it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.numpy.linalg import (  # noqa: F401
    cholesky,
    cond,
    eig,
    eigvals,
    lstsq,
    matmul,
    matrix_rank,
    pinv,
    svd,
    svdvals,
)
from jax.scipy.linalg import (  # noqa: F401
    cho_factor,
    cho_solve,
    expm,
    hessenberg,
    lu_factor,
    lu_solve,
    polar,
    schur,
    solve_sylvester,
    solve_triangular,
    sqrtm,
)


def solve(a: jax.Array, b: jax.Array, assume_a: str) -> jax.Array:
    if assume_a == "pos" and jnp.iscomplexobj(a):  # JAX's gradient takes a to be symmetric.
        return cho_solve(cho_factor(a), b)
    return jax.scipy.linalg.solve(a, b, assume_a=assume_a)


def inv(a: jax.Array, assume_a: str) -> jax.Array:
    identity = jnp.eye(len(a), dtype=a.dtype)
    return jnp.linalg.inv(a) if assume_a == "gen" else solve(a, identity, assume_a)


def slogdet(a: jax.Array, assume_a: str) -> Any:
    if assume_a == "gen":
        return jnp.linalg.slogdet(a)
    diagonal = cholesky(a).diagonal()
    return jnp.sign(diagonal.real).prod().astype(a.dtype), 2 * jnp.log(diagonal.real).sum()


def det(a: jax.Array, assume_a: str) -> jax.Array:
    if assume_a == "gen":
        return jnp.linalg.det(a)
    sign, logdet = slogdet(a, assume_a)
    return sign * jnp.exp(logdet)


def eigh(a: jax.Array, b: Any = None, subset_by_index: Any = None, **options: Any) -> Any:
    if b is not None:
        u = cholesky(b, upper=True)
        reduced = solve_triangular(u, solve_triangular(u, a, "C").conj().T, "C")
        w, v = eigh(reduced, None, subset_by_index, **options)
        return w, solve_triangular(u, v)
    (w, v), kept = jnp.linalg.eigh(a, **options), slice(*subset_by_index or (None,))
    return w[kept], v[:, kept]


def eigvalsh(a: jax.Array, **options: Any) -> jax.Array:
    return eigh(a, **options)[0]


def funmh(a: jax.Array, f: Callable[[jax.Array], jax.Array]) -> jax.Array:
    w, v = eigh(a)
    return v * f(w) @ v.conj().T


def inverse_root(a: jax.Array, p: int, ridge: jax.Array) -> jax.Array:
    return funmh(a, lambda w: (w + ridge) ** (-1 / p))


def qr(a: jax.Array, mode: str = "reduced", pivoting: bool = False) -> Any:
    if pivoting:
        return jax.scipy.linalg.qr(a, mode="economic", pivoting=True)
    return jnp.linalg.qr(a, mode)


def logm(a: jax.Array) -> jax.Array:
    w, v = eig(a)
    return jnp.linalg.solve(v.T, (v * jnp.log(w)).T).T


def solve_continuous_lyapunov(a: jax.Array, q: jax.Array) -> jax.Array:
    return solve_sylvester(a, a.conj().T, q)


def solve_discrete_lyapunov(a: jax.Array, q: jax.Array) -> jax.Array:
    """By doubling, for a norm of up to 1/2."""
    for _ in range(6):
        q, a = q + a @ q @ a.conj().T, a @ a
    return q


def gaussian_logpdf(x: jax.Array, mean: float, cov: jax.Array) -> jax.Array:
    if not jnp.iscomplexobj(cov):
        return jnp.asarray(jax.scipy.stats.multivariate_normal.logpdf(x, x * 0 + mean, cov))
    y = solve_triangular(cholesky(cov), x - mean, lower=True)
    return -((y.conj() * y).real.sum() + slogdet(cov, "pos")[1] + len(x) * jnp.log(jnp.pi))
