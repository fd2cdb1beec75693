"""Backward errors, on a random vector. Each takes (answer, a, b), where a has norm 1."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

dot = functools.partial(jnp.matmul, precision="highest")


def _residual(product: jax.Array, expected: jax.Array, x: jax.Array) -> jax.Array:
    """Relative to |A| |x|."""
    return jnp.linalg.norm(product - expected) / jnp.linalg.norm(x)


def _adjoint_times(a: jax.Array, x: jax.Array) -> jax.Array:
    return dot(x.conj(), a).conj()


def _orthogonality(q: jax.Array, b: jax.Array) -> jax.Array:
    return _residual(_adjoint_times(q, dot(q, b)), b, b)


def square(product: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return _residual(dot(product, b), dot(a, dot(a, b)), b)


def solution(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return _residual(dot(a, x), b, x)


def least_squares(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    r = b - dot(a, x)
    return jnp.linalg.norm(_adjoint_times(a, r)) / (jnp.linalg.norm(r) + jnp.linalg.norm(x))


def lower_factor(factor: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return _residual(dot(factor, _adjoint_times(factor, b)), dot(a, b), b)


def upper_factor(factor: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return _residual(_adjoint_times(factor, dot(factor, b)), dot(a, b), b)


def lu(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    factors, pivots = answer
    ub, order = dot(jnp.triu(factors), b), lax.linalg.lu_pivots_to_permutation(pivots, len(b))
    return _residual(ub + dot(jnp.tril(factors, -1), ub), dot(a, b)[order], b)


def gradient(answer: Any, cov: jax.Array, x: jax.Array) -> jax.Array:
    # The gradient is G = (alpha alpha^H - K^-1) / 2, so K G K x = (x x^H x - K x) / 2.
    value, slope = answer
    doubled = slope.conj() if jnp.iscomplexobj(x) else 2 * slope
    kx = dot(cov, x)
    expected = x * jnp.vdot(x, x) - kx
    size = jnp.linalg.norm(doubled) * x
    return _residual(dot(cov, dot(doubled, kx)), expected, size) + 0 * value


def qr(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    (q, r), x = answer, b[: a.shape[1]]
    return _orthogonality(q, x) + _residual(dot(q, dot(jnp.triu(r), x)), dot(a, x), x)


def reflectors(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    stored, tau = answer
    return qr((lax.linalg.householder_product(stored.T, tau), stored.T), a, b)


def eigh(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    (w, v), x = answer, b[: len(answer[0])]
    return _orthogonality(v, x) + _residual(dot(a, dot(v, x)), dot(v, w * x), x)


def circulant(w: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """The error of the lowest eigenvalues of `inputs.known_spectrum`."""
    phases = jnp.sign(b)
    exact = jnp.sort(jnp.fft.fft(phases.conj() * a[:, 0] * phases[0]).real)
    return abs(w - exact[: len(w)]).max()


def lowest_pairs(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    return eigh(answer, a, b) + circulant(answer[0], a, b)


def svd(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    u, s, vh = answer
    product = _residual(dot(u, s * dot(vh, b)), dot(a, b), b)
    return _orthogonality(u, b) + _orthogonality(vh, b) + product


def polar(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    u, p = answer
    asymmetry = _residual(dot(p, b), _adjoint_times(p, b), b)
    return _orthogonality(u, b) + _residual(dot(u, dot(p, b)), dot(a, b), b) + asymmetry
