"""Functions of a general matrix."""

import jax
from jax.typing import ArrayLike

from .._routines.exponential import Exponential
from .._routines.logarithm import Logarithm
from .._routines.square_root import SquareRoot
from .arguments import compiled, square
from .placement import OutSharding, placed


@compiled("A")
def expm(
    A: ArrayLike,
    *,
    upper_triangular: bool = False,
    max_squarings: int = 16,
    out_sharding: OutSharding = None,
) -> jax.Array:
    """The matrix exponential, as `jax.scipy.linalg.expm`.

    `jax.jvp` gives its Fréchet derivative.

    Args:
      A: shape (..., n, n).
      upper_triangular: ignored.
      max_squarings: ignored. It squares as often as it must.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the result.

    Returns:
      exp(A), sharded like `A`. It is all NaN if `A` is not finite, if the result overflows, or if
      rounding decides it.

    Raises:
      ValueError: if `A` is not square.

    Examples:
      A stiff system keeps its slow decay:

      >>> print(f"{dl.expm(np.array([[-1e12, 1.0], [0.0, -1.0]]))[1, 1]:.5f}")
      0.36788
    """
    return placed(Exponential()(square("expm", A)), out_sharding)


@compiled("A")
def sqrtm(A: ArrayLike, blocksize: int = 1, *, out_sharding: OutSharding = None) -> jax.Array:
    """The principal square root, as `jax.scipy.linalg.sqrtm`.

    A negative eigenvalue gets its root on the positive imaginary axis. `jax.jvp` gives the Fréchet
    derivative, which a singular matrix lacks. For a Hermitian matrix, `funmh` costs less.

    Args:
      A: shape (..., n, n).
      blocksize: ignored.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the result.

    Returns:
      A complex matrix, sharded like `A`. It is all NaN if `A` is not finite, or has a Jordan block
      at zero, or is so near to one that rounding decides the result.

    Raises:
      ValueError: if `A` is not square.

    Examples:
      >>> print(dl.sqrtm(np.array([[4.0, 4.0], [0.0, 4.0]])).real)
      [[2. 1.]
       [0. 2.]]
      >>> print(np.isnan(dl.sqrtm(np.array([[0.0, 1.0], [0.0, 0.0]]))).all())
      True
    """
    return placed(SquareRoot()(square("sqrtm", A)).x, out_sharding)


@compiled("A")
def logm(A: ArrayLike, *, out_sharding: OutSharding = None) -> jax.Array:
    """The principal logarithm, as `scipy.linalg.logm`.

    A negative eigenvalue gets the imaginary part +pi. `jax.jvp` gives the Fréchet derivative. For
    a Hermitian matrix, `funmh` costs less.

    Args:
      A: shape (..., n, n).
      out_sharding: a `PartitionSpec` or `NamedSharding` for the result.

    Returns:
      A complex matrix, sharded like `A`. It is all NaN if `A` is not finite, or is singular as far
      as rounding lets one tell.

    Raises:
      ValueError: if `A` is not square.

    Examples:
      The angle of a rotation:

      >>> print(f"{dl.logm(np.array([[0.0, -1.0], [1.0, 0.0]]))[1, 0].real:.4f}")
      1.5708
    """
    return placed(Logarithm()(square("logm", A)).x, out_sharding)
