"""Condensed forms and eigenvalues of general matrices."""

from typing import Any

import jax
from jax.typing import ArrayLike

from .._jax import private
from .._routines.eig import Eig
from .._routines.hessenberg import Hessenberg
from .._routines.schur import Schur
from .arguments import compiled, require_choice, square
from .placement import OutSharding, placed


@compiled("a")
def hessenberg(
    a: ArrayLike,
    *,
    calc_q: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    out_sharding: OutSharding = None,
) -> Any:
    """The Hessenberg form a = Q H Q^H, as `jax.scipy.linalg.hessenberg`.

    It has derivatives where no entry of H's subdiagonal is zero.

    Args:
      a: shape (..., n, n).
      calc_q: return Q too.
      overwrite_a: ignored.
      check_finite: ignored.
      out_sharding: a `PartitionSpec` or `NamedSharding` for H and Q, or a tuple with one for each.

    Returns:
      H, or `(H, Q)`, sharded like `a`. H's subdiagonal is real, with zeros below it, and Q's first
      column is that of the identity. All is NaN if `a` is not finite.

    Raises:
      ValueError: if `a` is not square.

    Examples:
      >>> h = dl.hessenberg(np.array([[1.0, 0.0, 0.0], [3.0, 2.0, 0.0], [4.0, 0.0, 2.0]]))
      >>> print(h[:, 0].round(3))
      [ 1. -5.  0.]
    """
    h, q, _ = Hessenberg(bool(calc_q))(square("hessenberg", a))
    return placed((h, q) if calc_q else h, out_sharding)


@compiled("a")
def schur(
    a: ArrayLike, output: str = "real", *, out_sharding: OutSharding = None
) -> tuple[jax.Array, jax.Array]:
    """The Schur form a = Z T Z^H, as `jax.scipy.linalg.schur`.

    It has derivatives where the eigenvalues are distinct. They hold the order of the eigenvalues
    and the phases of Z's columns still, so a loss should depend on neither.

    Args:
      a: shape (..., n, n).
      output: "real" keeps a real matrix real, with a 2x2 block on T's diagonal for each pair of
        complex eigenvalues. "complex" makes T triangular.
      out_sharding: a `PartitionSpec` or `NamedSharding` for T and Z, or a tuple with one for each.

    Returns:
      `(T, Z)`, sharded like `a`, with the eigenvalues in no set order. Both are all NaN if `a` is
      not finite, or the iteration fails.

    Raises:
      ValueError: if `a` is not square, or `output` is not valid.

    Examples:
      >>> t, z = dl.schur(np.array([[1.0, -4.0], [1.0, 1.0]]), "complex")
      >>> print(t.diagonal().round(3))
      [1.+2.j 1.-2.j]
    """
    require_choice("schur", "output", output, ("real", "complex"))
    t, z, _ = Schur(triangular=output == "complex")(square("schur", a))
    return placed((t, z), out_sharding)


@compiled("a")
def eig(
    a: ArrayLike, *, left: bool = False, right: bool = True, out_sharding: OutSharding = None
) -> Any:
    """Eigenvalues and eigenvectors of a general matrix, as `jnp.linalg.eig`.

    Each vector has length 1, and its entry of largest modulus is real and positive. Derivatives
    keep it so. Those of a repeated eigenvalue's vectors are NaN, and leave the others' alone.

    Args:
      a: shape (..., n, n).
      left: return the left vectors, for which u^H a = w u^H, as SciPy does.
      right: return the right vectors, for which a v = w v.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the vectors, or a tuple with one for
        each side.

    Returns:
      The named tuple `(eigenvalues, eigenvectors)`, with a vector in each column; or for both sides
      `(eigenvalues, left, right)`; or for neither the eigenvalues. All are complex, and in no set
      order. A real matrix's conjugate pairs are adjacent, with the upper one first. All is NaN if
      `a` is not finite, or the iteration fails.

    Raises:
      ValueError: if `a` is not square.

    Examples:
      The stationary distribution of a Markov chain:

      >>> w, u = dl.eig(np.array([[0.9, 0.1], [0.3, 0.7]]), left=True, right=False)
      >>> stationary = u[:, w.real.argmax()].real
      >>> print(*(f"{p:.3f}" for p in stationary / stationary.sum()))
      0.750 0.250
    """
    values, *sides = Eig(bool(left), bool(right))(square("eig", a))
    vectors = placed(tuple(v for v in sides if v is not None), out_sharding)
    if len(vectors) == 1:
        return private.EigResult(values, *vectors)
    return (values, *vectors) if vectors else values


@compiled("a")
def eigvals(a: ArrayLike) -> jax.Array:
    """The eigenvalues of a general matrix, as `jnp.linalg.eigvals`, at less cost than `eig`.

    Where they repeat, a symmetric function of them has its right first derivative, but its second
    is NaN. In a Jordan block the first may be NaN too.

    Args:
      a: shape (..., n, n).

    Returns:
      Complex numbers, in no set order. They are all NaN if `a` is not finite, or the iteration
      fails.

    Raises:
      ValueError: if `a` is not square.

    Examples:
      How the growth rate of an oscillator changes with its damping:

      >>> rate = lambda c: dl.eigvals(jnp.array([[0, 1], [-4, -c]])).real.max()
      >>> print(f"{rate(1.0):.3f} {jax.grad(rate)(1.0):.3f}")
      -0.500 -0.500
    """
    return Eig()(square("eigvals", a)).values
