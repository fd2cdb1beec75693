"""A square system: one factorization, and all that the caller wants from it.

The factor stays in the engine's layout until the results are formed. Derivatives are those of a
general matrix, as in jax.numpy.linalg, and are taken through A itself, never through the factor.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .define import Operation, Result, add
from .lowering import Site, fold, shared_dimensions, unfold
from .masks import nan_where, offsets, spread_nan
from .product import matmul
from .shardings import alike
from .triangular import run_substitution

# By name: "solution" is A^-1 B, "inverse" A^-1, "coinverse" A^-H, "logdet" log det A and "info"
# LAPACK's. "factor" serves _resolve alone, and has no derivative.
type System = dict[str, jax.Array]


def system(a: jax.Array, *b: jax.Array, wants: tuple[str, ...]) -> System:
    """The named results for a Hermitian positive-definite a. "solution" needs b."""
    return dict(zip(wants, _system(a, *b, wants=wants), strict=True))


def _results(a: Any, *b: Any, wants: tuple[str, ...]) -> list[Result]:
    def result(name: str) -> Result:
        if name == "solution":
            return Result(b[0].shape[-2:], a.dtype, (0, 1), like=1)
        if name in ("logdet", "info"):
            return Result((), jnp.finfo(a.dtype).dtype if name == "logdet" else jnp.int32, (0,))
        return Result(a.shape[-2:], a.dtype, (0,), like=0)

    return list(map(result, wants))


def _first_bad_row(a: jax.Array) -> jax.Array:
    """From 1, the first row with NaN or Inf left of the diagonal, where no engine reads."""
    n = a.shape[-1]
    good = (jnp.isfinite(a) | (offsets(a) >= 0)).all(-1)
    return jnp.where(good, n + 1, jnp.arange(1, n + 1, dtype=jnp.int32)).min(-1, initial=n + 1)


def _compute(site: Site, a: jax.Array, *b: jax.Array, wants: tuple[str, ...]) -> list[jax.Array]:
    shared = shared_dimensions(a, *b) if b else ()
    columns = [fold(x, shared, -1) for x in b if x.size]
    # The engine may then work in place.
    a, bad_row = lax.optimization_barrier((a, _first_bad_row(a)))

    names = tuple(dict.fromkeys([*(n for n in wants if n != "solution" or columns), "info"]))
    types = [(r.shape, r.dtype) for r in _results(a, *columns, wants=names)]
    asked = tuple({"factor": "upper", "coinverse": "inverse"}.get(n, n) for n in names)
    values = site.run("cholesky", [a, *columns], types, read="upper", wants=asked)
    results = dict(zip(names, values, strict=True))

    info = results.pop("info")
    sooner = (bad_row <= a.shape[-1]) & ((info == 0) | (bad_row < info))
    info = jnp.where(sooner, bad_row, info)
    if columns:
        results["solution"] = spread_nan(unfold(results["solution"], shared, -1, b[0]))
    elif b:
        results["solution"] = b[0]
    return [info if name == "info" else nan_where(info > 0, results[name]) for name in wants]


_system = Operation("system", _results, _compute)


@_system.derivative
def _(primals: Sequence[jax.Array], tangents: Sequence[Any], *, wants: tuple[str, ...]) -> Any:
    a, da, db = primals[0], tangents[0], tangents[1] if tangents[1:] else None
    needs = ["factor"] * ("solution" in wants) + ["coinverse"] * (
        "logdet" in wants and da is not None
    )
    results = system(*primals, wants=tuple(dict.fromkeys([*wants, *needs])))
    if da is not None:
        da = alike(da, next((results[n] for n in (*needs, *wants) if results[n].ndim == a.ndim), a))

    def slope(name: str) -> jax.Array | None:
        y = results[name]
        if name == "solution":
            return _differentiate_solve(a, results["factor"], y, da, db, adjoint=False)
        if da is None or name in ("factor", "info"):
            return None
        if name == "logdet":  # the trace of A^-1 dA
            return (results["coinverse"].conj() * da).real.sum((-2, -1))
        # d(A^-1) = -A^-1 dA A^-1
        return -matmul(y, matmul(da, y, like=y, adjoints=(name == "coinverse", False)), like=y)

    return [results[name] for name in wants], [slope(name) for name in wants]


def _differentiate_solve(
    a: jax.Array, factor: jax.Array, x: jax.Array, da: Any, db: Any, *, adjoint: bool
) -> jax.Array | None:
    """op(A) X = B, so op(A) dX = dB - op(dA) X."""
    change = add(db, None if da is None else matmul(da, -x, like=x, adjoints=(adjoint, False)))
    return None if change is None else _resolve(factor, change, a, adjoint=adjoint)[0]


# Solves op(A) X = B with a factor at hand. A is an operand only to receive derivatives.
_resolve = Operation(
    "resolve",
    lambda factor, b, a, *, adjoint: [Result(b.shape[-2:], b.dtype, (0, 1), like=1)],
    lambda site, factor, b, a, *, adjoint: [
        run_substitution(site, factor, b, lower=False, adjoints=(True, False), unit=False)
    ],
)
_resolve.adjoint(lambda g, factor, b, a, *, adjoint: _resolve(factor, g, a, adjoint=not adjoint)[0])


@_resolve.derivative
def _(primals: Sequence[jax.Array], tangents: Sequence[Any], *, adjoint: bool) -> Any:
    (factor, _, a), (_, db, da) = primals, tangents
    (x,) = _resolve(*primals, adjoint=adjoint)
    return [x], [_differentiate_solve(a, factor, x, da, db, adjoint=adjoint)]
