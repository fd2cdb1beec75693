"""Square systems, inverses and determinants."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .. import _jax_private, _primitives
from .arguments import as_system, compiled, promote, require_choice, require_square


def _require_positive(function: str, assume_a: str) -> None:
    require_choice(function, "assume_a", assume_a, ("gen", "pos"))
    if assume_a == "gen":
        raise NotImplementedError(
            f'{function} has no distributed LU factorization. Pass assume_a="pos" for a '
            f"positive-definite matrix, or use jax.numpy.linalg.{function}."
        )


@compiled("a", "b")
def solve(a: ArrayLike, b: ArrayLike, *, assume_a: str = "gen", with_info: bool = False) -> Any:
    """Solves a x = b, as `jnp.linalg.solve`.

    Args:
      a: shape (..., n, n).
      b: shape (n,) or (..., n, k). Batch dimensions broadcast.
      assume_a: "pos" for a Hermitian positive-definite matrix, of which both triangles are given.
      with_info: return `(x, info)`, with an `info` as `cholesky` gives for each matrix of `a`.

    Returns:
      x, sharded like `b`. It is all NaN if the factorization fails.
    """
    _require_positive("solve", assume_a)
    a, b = promote("solve", a, b)
    operands, restore = as_system("solve", a, b, vectors=b.ndim == 1)
    results = _primitives.system(*operands, wants=("solution", "info"))
    x = restore(results["solution"])
    return (x, results["info"].reshape(a.shape[:-2])) if with_info else x


@compiled("a")
def inv(a: ArrayLike, *, assume_a: str = "gen") -> jax.Array:
    """The inverse, sharded like `a`, as `jnp.linalg.inv`. See `solve` for `assume_a`."""
    _require_positive("inv", assume_a)
    (a,) = promote("inv", a)
    require_square("inv", "a matrix", a)
    return _primitives.system(a, wants=("inverse",))["inverse"]


@compiled("a")
def slogdet(a: ArrayLike, *, method: str | None = None, assume_a: str = "gen") -> Any:
    """The determinant as `(sign, logabsdet)`, as `jnp.linalg.slogdet`.

    See `solve` for `assume_a`, which alone selects the factorization: `method` is only checked.
    """
    _require_positive("slogdet", assume_a)
    require_choice("slogdet", "method", method, (None, "lu", "qr"))
    (a,) = promote("slogdet", a)
    require_square("slogdet", "a matrix", a)
    logdet = _primitives.system(a, wants=("logdet",))["logdet"]
    sign = jnp.where(jnp.isnan(logdet), jnp.nan, 1).astype(a.dtype)
    return _jax_private.SlogdetResult(sign, logdet)
