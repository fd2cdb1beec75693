"""Linear matrix equations."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._routines import equations
from .arguments import align, compiled, promote, require_choice, require_square
from .placement import OutSharding, placed


def _operands(function: str, *given: ArrayLike) -> list[jax.Array]:
    """The square matrices, which stay real if they are, and then the right-hand side."""
    *sides, c = promote(function, *given)
    for x in sides:
        require_square(function, "coefficients", x)
    if c.shape[-2:] != (wanted := (sides[0].shape[-1], sides[-1].shape[-1])):
        raise ValueError(
            f"{function} needs a right-hand side of shape (..., {wanted[0]}, {wanted[1]}), but got "
            f"{c.shape}."
        )
    sides = [x if jnp.iscomplexobj(y) else x.real for x, y in zip(sides, given, strict=False)]
    return align(function, *sides, c)


@compiled("A", "B", "C", "tol")
def solve_sylvester(
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    *,
    method: str = "schur",
    tol: float | None = None,
    out_sharding: OutSharding = None,
) -> jax.Array:
    """Solves A X + X B = C, as `jax.scipy.linalg.solve_sylvester`.

    Args:
      A: shape (..., m, m).
      B: shape (..., n, n).
      C: shape (..., m, n). Batch dimensions broadcast, and real and complex operands may be mixed.
      method: "schur" or "eigen". It is only checked.
      tol: X is NaN if an eigenvalue of A and one of B have a sum smaller than this. JAX's
        default of 1e-8 would refuse any equation in small units.
      out_sharding: a `PartitionSpec` or `NamedSharding` for X.

    Returns:
      X, sharded like `C`. It is all NaN if an operand is not finite, or if such a sum is zero to
      within rounding.

    Raises:
      ValueError: if `A` or `B` is not square, `C` does not match them, or `method` is not valid.

    Examples:
      >>> a, b = np.array([[1.0, 1.0], [0.0, 3.0]]), np.array([[1.0]])
      >>> print(*dl.solve_sylvester(a, b, np.array([[4.0], [8.0]])))
      [1.] [2.]
    """
    require_choice("solve_sylvester", "method", method, ("schur", "eigen"))
    if tol is not None and jnp.ndim(tol):
        raise ValueError("solve_sylvester needs a scalar tol. For a batch of them, use vmap.")
    a, b, c = _operands("solve_sylvester", A, B, C)
    return placed(equations.solve(a, b, c, least=0 if tol is None else tol), out_sharding)


@compiled("a", "q")
def solve_continuous_lyapunov(
    a: ArrayLike, q: ArrayLike, *, out_sharding: OutSharding = None
) -> jax.Array:
    """Solves a X + X a^H = q, as `scipy.linalg.solve_continuous_lyapunov`.

    Args:
      a: shape (..., n, n).
      q: shape (..., n, n). Batch dimensions broadcast, and real and complex operands may be mixed.
      out_sharding: a `PartitionSpec` or `NamedSharding` for X.

    Returns:
      X, sharded like `q`. It is all NaN if an operand is not finite, or if eigenvalues of `a`
      mirror each other in the imaginary axis, or lie on it, to within rounding.

    Raises:
      ValueError: if `a` is not square, or `q` does not match it.

    Examples:
      The stationary covariance of a damped oscillator under noise:

      >>> a, noise = np.array([[0.0, 1.0], [-4.0, -1.0]]), np.diag([0.0, 2.0])
      >>> print(dl.solve_continuous_lyapunov(a, -noise).diagonal().round(3))
      [0.25 1.  ]
    """
    a, q = _operands("solve_continuous_lyapunov", a, q)
    return placed(equations.solve(a, None, q), out_sharding)


@compiled("a", "q")
def solve_discrete_lyapunov(
    a: ArrayLike, q: ArrayLike, method: str | None = None, *, out_sharding: OutSharding = None
) -> jax.Array:
    """Solves a X a^H - X + q = 0, as `scipy.linalg.solve_discrete_lyapunov`.

    Args:
      a: shape (..., n, n).
      q: shape (..., n, n). Batch dimensions broadcast, and real and complex operands may be mixed.
      method: None, "direct" or "bilinear". It is only checked.
      out_sharding: a `PartitionSpec` or `NamedSharding` for X.

    Returns:
      X, sharded like `q`. It is all NaN if an operand is not finite, or if eigenvalues of `a`
      mirror each other in the unit circle, or lie on it, to within rounding.

    Raises:
      ValueError: if `a` is not square, `q` does not match it, or `method` is not valid.

    Examples:
      The variance of an autoregressive process:

      >>> print(dl.solve_discrete_lyapunov(np.array([[0.5]]), np.array([[3.0]])))
      [[4.]]
    """
    require_choice("solve_discrete_lyapunov", "method", method, (None, "direct", "bilinear"))
    a, q = _operands("solve_discrete_lyapunov", a, q)
    return placed(equations.solve(a, None, -q, discrete=True), out_sharding)
