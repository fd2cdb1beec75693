"""Backward errors, on a random vector. Each takes (answer, a, b), where a has norm 1."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

dot = functools.partial(jnp.matmul, precision="highest")


def in_double(check: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
    """A check's own rounding would hide a single-precision answer's."""

    def widen(x: jax.Array) -> jax.Array:
        return x.astype(jnp.result_type(x, "float64")) if x.dtype.kind in "fc" else x

    return check(*jax.tree.map(widen, arguments))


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


def substitution(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return solution(x, jnp.triu(a), b)


def inverse(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return solution(dot(x, b), a, b)


def solution_slopes(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    """For the loss w^T x, with w the reverse of b. They are -y x^T and y, where A^T y = w."""
    by_a, y = answer
    x = dot(y.conj(), by_a) / -jnp.vdot(y, y)
    return jnp.maximum(solution(x, a, b), _residual(dot(y, a), b[::-1], y))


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


def _spectrum(a: jax.Array, b: jax.Array) -> jax.Array:
    """Of `inputs.known_spectrum`, in the order of the Fourier modes."""
    phases = jnp.sign(b)
    return jnp.fft.fft(phases.conj() * a[:, 0] * phases[0]).real


def circulant(w: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """The error of the lowest eigenvalues."""
    return abs(w - jnp.sort(_spectrum(a, b))[: len(w)]).max()


def inverse_fourth_root(root: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """The forward error, over the norm of the root's derivative."""
    w = _spectrum(a, b)
    exact = jnp.sign(b) * jnp.fft.ifft(w**-0.25 * jnp.fft.fft(abs(b)))
    return _residual(dot(root, b), exact, b) / (w.min() ** -1.25 / 4)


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


def schur(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    t, z = answer
    # What must be zero: all below the subdiagonal, and one of any two neighbours on it.
    sub = abs(t.diagonal(-1))
    stray = jnp.minimum(sub[1:], sub[:-1]).max(initial=0)
    product = dot(z, dot(jnp.triu(t, -1), b))
    return _orthogonality(z, b) + _residual(dot(a, dot(z, b)), product, b) + stray


def eig(answer: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    """The trace shows whether the eigenvalues are all there."""
    w, v = answer
    lengths = abs(jnp.linalg.norm(v, axis=0) - 1).max()
    trace = abs(w.sum() - a.trace()) / len(a)
    return _residual(dot(a, dot(v, b)), dot(v, w * b), b) + lengths + trace


def square_root(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """Relative to the square of the root's norm."""
    xb = dot(x, b)
    return _residual(dot(x, xb), dot(a, b), xb * (jnp.linalg.norm(xb) / jnp.linalg.norm(b)))


def exponential(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """The forward error, against Taylor's series."""
    return _residual(dot(x, b), lax.fori_loop(0, 25, lambda k, y: b + dot(a, y) / (25 - k), b), b)
