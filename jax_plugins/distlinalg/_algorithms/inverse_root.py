"""A^(-1/p) for a batch of whole positive-definite matrices, as c + a sum of w (A + s)^-1.

The rational function interpolates x^(-1/p) at Zolotarev's points, so each further pole allows about
three times the condition number. All its weights and shifts are positive, so nothing cancels. A
pole takes 4 n^3 / 3 flops, in a few batched products, where an eigensolver is bound by memory.

The work is in double precision, whose rounding grows as the square of the condition number. That is
below single precision's up to about 1e5, and far below a single-precision eigensolver's beyond.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special
from jax import lax

from .._jax.phases import phase
from .._kernels import dot

# For a batch of small matrices. NaN unless they are positive definite.
type Invert = Callable[[jax.Array], jax.Array]

_ERROR = 2.0**-23
_FEWEST_POLES, _MOST_POLES = 4, 18
_LEAF = 64
_ENTRIES = 1 << 24  # Several poles go at once while their matrices have no more than this.


def _condition(poles: int) -> float:
    """The largest for which Zolotarev's bound on the relative error is `_ERROR`."""
    return math.exp(math.pi**2 * (2 * poles + 1) / math.log(4 / _ERROR)) / 16


def rational(exponent: float, poles: int) -> tuple[float, np.ndarray, np.ndarray]:
    """c, the weights and the shifts for x^-exponent, from 1 / _condition(poles) to 1."""
    low, count = 1 / _condition(poles), 2 * poles + 1
    angles = (np.arange(count) + 0.5) / count * scipy.special.ellipkm1(low)
    x = scipy.special.ellipj(angles, 1 - low)[2] ** 2
    f = x**-exponent
    # In barycentric form on every other point, its weights are a null vector of Loewner's matrix.
    rows, cols = np.sqrt(x[1::2] / f[1::2]), np.sqrt(x[::2] / f[::2])
    loewner = (f[1::2, None] - f[::2]) / (x[1::2, None] - x[::2]) * rows[:, None] * cols
    null = np.linalg.svd(loewner)[2][-1] * cols

    def denominator(log_shift: float) -> float:
        return (null / (x[::2] + math.exp(log_shift))).sum()

    grid = np.linspace(math.log(low) - 20, 20, 1000)
    turns = np.flatnonzero(np.diff(np.sign([denominator(t) for t in grid])))
    shifts = np.exp([scipy.optimize.brentq(denominator, *grid[i : i + 2]) for i in turns])
    terms = np.column_stack([np.ones(count), 1 / (x[:, None] + shifts)]) / f[:, None]
    found = np.linalg.lstsq(terms / terms.max(0), np.ones(count))[0] / terms.max(0)
    return found[0], found[1:], shifts


@functools.cache
def _table(exponent: float) -> tuple[np.ndarray, np.ndarray]:
    """For each number of poles: c; and the weights and shifts, padded with idle poles."""
    constants, poles = np.zeros(_MOST_POLES + 1), np.zeros((_MOST_POLES + 1, 2, 2 * _MOST_POLES))
    poles[:, 1] = 1
    for count in range(_FEWEST_POLES, _MOST_POLES + 1):
        constants[count], *found = rational(exponent, count)
        poles[count, :, :count] = found
    return constants, poles


def _adjoint(a: jax.Array) -> jax.Array:
    return a.conj().mT


def _inverse(a: jax.Array, leaf: Invert) -> jax.Array:
    """By Schur complements."""
    n = a.shape[-1]
    if n <= _LEAF:
        return leaf(a)
    h = -(-n // (2 * _LEAF)) * _LEAF
    first, edge = _inverse(a[..., :h, :h], leaf), a[..., :h, h:]
    t = dot(first, edge)
    second = _inverse(a[..., h:, h:] - dot(_adjoint(edge), t), leaf)
    corner = -dot(t, second)
    return jnp.block([[first - dot(corner, _adjoint(t)), corner], [_adjoint(corner), second]])


def _norm(a: jax.Array) -> jax.Array:
    """A bound on the eigenvalues."""
    return jnp.minimum(abs(a).sum(-1).max(-1), jnp.linalg.norm(a, axis=(-2, -1)))[..., None, None]


@phase("partial_fractions")
def inverse_root(
    a: jax.Array, ridge: jax.Array, p: float, leaf: Invert
) -> tuple[jax.Array, jax.Array]:
    """Of the mean of a and a^H, plus the ridge. Also says of each whether all succeeded."""
    dtype, n = a.dtype, a.shape[-1]
    group = max(1, min(_MOST_POLES // 2, _ENTRIES // a.size))
    with jax.enable_x64():
        identity, a = jnp.eye(n), a.astype(jnp.result_type(dtype, "float64"))
        a = (a + _adjoint(a)) / 2 + ridge.astype("float64") * identity
        scale = _norm(a)
        a, limits = a / scale, np.array([_condition(k) for k in range(_MOST_POLES + 1)])
        count = (~(_norm(_inverse(a, leaf)).max() <= limits)).sum().clip(_FEWEST_POLES)
        constant, poles = (jnp.asarray(x).at[count].get(mode="clip") for x in _table(1 / p))

        def add_poles(i: jax.Array, total: jax.Array) -> jax.Array:
            some = lax.dynamic_slice_in_dim(poles, i * group, group, axis=1)
            weights, shifts = jnp.expand_dims(some, range(2, 2 + a.ndim))
            return total + (weights * _inverse(a + shifts * identity, leaf)).sum(0)

        turns = jnp.where(count <= _MOST_POLES, -(-count // group), 0)
        total = lax.fori_loop(0, turns, add_poles, jnp.zeros_like(a)) + constant * identity
        return (total * scale ** (-1 / p)).astype(dtype), jnp.full(a.shape[:-2], turns > 0)
