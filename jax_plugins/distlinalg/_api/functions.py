"""Functions of a Hermitian matrix."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._jax.shardings import mesh_of, vary_alike
from .._routines.cholesky import Cholesky
from .._routines.inverse_root import power, shortcut
from .._routines.matrix_function import matrix_function
from .._routines.rearrange import adjoint
from .._routines.triangular import substitute
from .arguments import align, compiled, narrowed, promote, require_square
from .placement import OutSharding, placed


def funmh(
    a: ArrayLike,
    f: Callable[[jax.Array], jax.Array],
    *,
    b: ArrayLike | None = None,
    out_sharding: OutSharding = None,
) -> jax.Array:
    """f(A) = V f(w) V^H, for the Hermitian matrix A = (a + a^H) / 2 = V w V^H.

    First and second derivatives are right where eigenvalues repeat.

    Args:
      a: shape (..., n, n).
      f: a differentiable elementwise function of real numbers, such as `jnp.exp`. Its values may
        be complex, and it may close over values that are being differentiated.
      b: positive definite, of shape (..., n, n). Take V and w from A V = B V w, with V^H B V = I,
        where B = (b + b^H) / 2.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the result.

    Returns:
      f(A), sharded like `a`. It is all NaN if `a` is not finite, `b` is not positive definite, the
      eigensolver fails, or `f` is NaN at an eigenvalue.

    Raises:
      ValueError: if `a` is not square, `b` does not match it, or `f` does not map a number to a
        number.
      TypeError: if `f` is not a function.

    Examples:
      >>> a = np.array([[5.0, 4.0], [4.0, 5.0]])
      >>> print(np.round(dl.funmh(a, jnp.sqrt), 3))
      [[2. 1.]
       [1. 2.]]

      All eigenvalues of the identity are equal, and the gradient is still right:

      >>> print(jax.grad(lambda a: dl.funmh(a, jnp.log).sum())(jnp.eye(2)).round(3))
      [[1. 1.]
       [1. 1.]]
    """
    if not callable(f):
        raise TypeError(f"funmh needs a function of the eigenvalues, but got {f!r}.")
    given = [a] if b is None else [a, b]
    a, *metric = promote("funmh", *given)
    require_square("funmh", "a matrix", a)
    if metric and metric[0].shape[-2:] != a.shape[-2:]:
        raise ValueError(f"funmh needs b of a's order, but got {metric[0].shape} for {a.shape}.")
    # Traced afresh, since what f closes over may have changed. Those values become arguments.
    # Without a's mesh, the trace could not be mapped over a batch on Explicit axes.
    with jax.sharding.use_abstract_mesh(mesh_of(jax.typeof(a))):
        eigenvalue, *_ = vary_alike(jax.lax.full((), 0, jnp.finfo(a.dtype).dtype), a, *metric)
        traced = jax.make_jaxpr(lambda w: f(w) * jnp.ones_like(w))(eigenvalue)
    if [aval.shape for aval in traced.out_avals] != [()]:
        raise ValueError("funmh needs an elementwise function, which maps a number to a number.")

    def closed(w: jax.Array, *constants: Any) -> jax.Array:
        return jax.core.eval_jaxpr(traced.jaxpr, constants, w)[0]

    if metric:  # With B = U^H U, V is U^-1 times the vectors of U^-H A U^-1.
        a, b = align("funmh", a, *metric)
        u = Cholesky("both", lower=False)(b).factor
        result = _divided(u, matrix_function(closed, _divided(u, a, True), traced.consts), False)
    else:
        result = matrix_function(closed, a, traced.consts)
    return narrowed(placed(result, out_sharding), given)


def _divided(u: jax.Array, x: jax.Array, flip: bool) -> jax.Array:
    """U^-1 X U^-H, or with `flip` U^-H X U^-1."""
    for _ in range(2):
        x = adjoint(substitute(u.astype(x.dtype), x, lower=False, adjoints=(flip,)))
    return x


@compiled("a", "p", "ridge")
def _inverse_root(
    a: ArrayLike, p: ArrayLike, ridge: ArrayLike, known: float | None, out_sharding: OutSharding
) -> jax.Array:
    """`known` is p again, if it is a Python number."""
    (a,) = promote("inverse_root", a)
    require_square("inverse_root", "a matrix", a)
    if jnp.ndim(p) or jnp.ndim(ridge):
        raise ValueError("inverse_root needs a scalar p and ridge. For a batch of them, use vmap.")
    real = jnp.finfo(a.dtype).dtype
    constants = -1 / jnp.asarray(p, real), jnp.asarray(ridge, real)
    return placed(matrix_function(power, a, constants, shortcut(a, known)), out_sharding)


def inverse_root(
    a: ArrayLike, p: ArrayLike, *, ridge: ArrayLike = 0.0, out_sharding: OutSharding = None
) -> jax.Array:
    """(A + ridge I)^(-1/p), for the Hermitian matrix A = (a + a^H) / 2.

    Derivatives are as for `funmh`, and reach `p` and `ridge` too.

    Args:
      a: shape (..., n, n).
      p: a real scalar other than 0, such as 2 for the inverse square root.
      ridge: a real scalar that is added to the diagonal.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the result.

    Returns:
      The root, sharded like `a`. It is all NaN unless A + ridge I is finite and positive definite.

    Raises:
      ValueError: if `a` is not square, `p` or `ridge` is not a scalar, or `p` is the number 0.

    Examples:
      >>> singular = np.diag([0.0, 12.0])
      >>> print(dl.inverse_root(singular, 2).diagonal())
      [nan nan]
      >>> print(dl.inverse_root(singular, 2, ridge=4.0).diagonal().round(3))
      [0.5  0.25]
    """
    if isinstance(p, numbers.Real) and p == 0:
        raise ValueError(
            "inverse_root needs a p other than 0, such as 2 for an inverse square root."
        )
    return _inverse_root(
        a, p, ridge, float(p) if isinstance(p, numbers.Real) else None, out_sharding
    )
