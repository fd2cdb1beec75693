"""The Cholesky factor."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .define import Operation, Result
from .lowering import Site
from .product import matmul
from .rearrange import adjoint, hermitian, triangle
from .shardings import alike
from .triangular import substitute


def cholesky(a: jax.Array, *, read: str, lower: bool) -> list[jax.Array]:
    """The factor and info, from a's "lower" or "upper" triangle, or from the mean of "both"."""
    return _cholesky(a, read=read, lower=lower)


def _results(a: Any, **_: Any) -> list[Result]:
    return [Result(a.shape[-2:], a.dtype, (0,), like=0), Result((), jnp.int32, (0,))]


def _compute(site: Site, a: jax.Array, *, read: str, lower: bool) -> list[jax.Array]:
    results = [(r.shape, r.dtype) for r in _results(a)]
    wants = ("lower" if lower else "upper", "info")
    return list(site.run("cholesky", [a], results, read=read, wants=wants))


_cholesky = Operation("cholesky", _results, _compute)


@_cholesky.derivative
def _(primals: Sequence[jax.Array], tangents: Sequence[Any], *, read: str, lower: bool) -> Any:
    # A = L L^H gives L^-1 dA L^-H = M + M^H with M = L^-1 dL lower triangular. So dL = L M, where
    # M is the lower triangle of the left side with its diagonal halved. And U = L^H.
    factor, info = cholesky(*primals, read=read, lower=lower)
    da = alike(tangents[0], factor)

    def divide(x: jax.Array) -> jax.Array:
        return substitute(factor, x, lower=lower, adjoints=(not lower,))

    both_sides = divide(adjoint(divide(hermitian(da, read))))
    m = triangle(both_sides, lower=lower, diagonal=0.5)
    slope = matmul(factor, m, like=factor) if lower else matmul(m, factor, like=factor)
    return [factor, info], [slope, None]
