"""The multivariate normal distribution."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from .. import _options
from .._jax.shardings import alike, broadcast_like
from .._routines.matmul import matmul
from .._routines.routine import add, under
from .._routines.system import PositiveSystem
from .arguments import align, compiled, promote, require_square


@compiled("x", "mean", "cov")
def gaussian_logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> jax.Array:
    """The log-density of a multivariate normal distribution.

    One factorization serves the value and the gradient, for all the points that share a `cov`.
    Complex arguments give the circularly symmetric complex normal distribution.

    Args:
      x: points, of shape (..., n).
      mean: shape (..., n), or a scalar.
      cov: Hermitian positive-definite, of shape (..., n, n), with both triangles given. Batch
        dimensions broadcast.

    Returns:
      A real number for each point. It is NaN if `cov` is not finite and positive definite, or if
      that point or its mean is not finite.

    Raises:
      ValueError: if `cov` is not square, or `x` or `mean` does not match it.

    Examples:
      The likelihood of a variance is greatest at the mean square, which is 5 here:

      >>> points = np.array([[1.0, 3.0], [-3.0, 1.0]])
      >>> slope = jax.jit(jax.grad(lambda v: dl.gaussian_logpdf(points, 0, v * jnp.eye(2)).sum()))
      >>> print(f"{slope(4.0):.3f} {abs(slope(5.0)):.3f} {slope(6.0):.3f}")
      0.125 0.000 -0.056
    """
    x, mean, cov = promote("gaussian_logpdf", x, mean, cov)
    require_square("gaussian_logpdf", "cov", cov)
    n = cov.shape[-1]
    if x.shape[-1:] != (n,) or mean.shape[-1:] not in ((), (1,), (n,)):
        raise ValueError(
            f"gaussian_logpdf needs x and mean of shape (..., {n}) for cov of shape {cov.shape}, "
            f"but got {x.shape} and {mean.shape}."
        )
    cov, x, mean = align("gaussian_logpdf", cov, x[..., None], jnp.atleast_1d(mean)[..., None])
    energy = _energy(_options.current(), cov, add(-mean, x))
    if jnp.iscomplexobj(cov):
        return -(energy + n * math.log(math.pi))
    return -(energy + n * math.log(2 * math.pi)) / 2


def _inner(a: jax.Array, b: jax.Array) -> jax.Array:
    """The real part of the sum of conj(a) b over each matrix, where a has the whole batch."""
    return (a.conj() * broadcast_like(b, a)).real.sum((-2, -1))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _energy(options: _options.Options, cov: jax.Array, r: jax.Array) -> jax.Array:
    """r^H K^-1 r + log det K"""
    with under(options):
        results = PositiveSystem(determinant=True)(cov, r)
    return _inner(results.x, r) + results.logdet


@functools.partial(_energy.defjvp, symbolic_zeros=True)
def _(options: _options.Options, primals: Any, tangents: Any) -> Any:
    # With alpha = K^-1 r, the change is 2 alpha^H dr - alpha^H dK alpha + trace(K^-1 dK). Composing
    # the rules of the solution and the determinant would take a second solve, and keep the factor.
    (cov, r), (dcov, dr) = primals, tangents
    varies = not isinstance(dcov, SymbolicZero)
    with under(options):
        results = PositiveSystem(inverse_adjoint=varies, determinant=True)(cov, r)
        alpha = results.x
        slopes = [] if isinstance(dr, SymbolicZero) else [2 * _inner(alpha, dr)]
        if varies:
            dcov = alike(dcov, results.inverse_adjoint)
            slopes.append(-_inner(alpha, matmul(dcov, alpha, like=alpha)))
            slopes.append(_inner(results.inverse_adjoint, dcov))
    return _inner(alpha, r) + results.logdet, sum(slopes[1:], slopes[0])
