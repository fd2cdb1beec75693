"""(A + ridge)^(-1/p) without eigenvectors, for calls that want no derivative."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .. import _options
from .._algorithms.inverse_root import inverse_root
from .._jax.shardings import per_column
from .._plan import Algorithm, Planner, Shape, methods
from .._providers import local
from .eigh import Eigh
from .lowering import Computation, Site
from .matmul import Matmul
from .routine import Routine, Typed, Value

_ROOTS = 1.25, 32  # the least and the largest p whose partial fractions are known to be right


def power(w: jax.Array, exponent: Any, ridge: jax.Array) -> jax.Array:
    positive = (w + ridge > 0).astype(w.dtype)
    return positive / positive * (w + ridge) ** exponent  # NaN is made only where it belongs.


def shortcut(a: jax.Array, p: float | None) -> Callable[..., jax.Array] | None:
    """A function of a, the exponent and the ridge, unless no device would gain by it."""
    n, single = a.shape[-1], jnp.finfo(a.dtype).bits == 32
    suited = single and isinstance(n, int) and n in methods.PARTIAL_FRACTION_ORDERS
    if p is None or not suited or not _ROOTS[0] <= p <= _ROOTS[1]:
        return None
    if _options.current().precision == "native":
        return None
    return lambda a, _, ridge: InverseRoot(p)(a, ridge.reshape((1,) * a.ndim))


class _Attempt(NamedTuple):
    root: Value
    solved: Value


@dataclasses.dataclass(frozen=True)
class _PartialFractions(Computation[_Attempt]):
    p: float

    def results(self, a: Any, ridge: Any) -> _Attempt:
        return _Attempt(Typed(a.shape[-2:], a.dtype), Typed((), bool))

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        root = plan.step("root", "partial fractions first", inverse_root)
        return lambda a, ridge: _Attempt(*root(a, ridge, self.p, local.small_inverse))


@dataclasses.dataclass(frozen=True)
class InverseRoot(Routine[Value]):
    """Its second operand is the ridge, as a matrix of one entry."""

    name = "inverse_root"
    p: float

    def results(self, a: Any, ridge: Any) -> Typed:
        return Typed(a.shape[-2:], a.dtype, (0, 1), like=0)

    def compute(self, site: Site, a: jax.Array, ridge: jax.Array) -> jax.Array:
        def by_eigenvectors() -> jax.Array:
            w, v, _, _ = Eigh().compute(site, a)
            scaled = v * per_column(power(w, -1 / self.p, ridge[..., 0]), v)
            return Matmul((False, True)).compute(site, scaled, v)

        request = _PartialFractions(self.p)
        if not methods.partial_fractions_pay(site.place(request, a, ridge)):
            return by_eigenvectors()
        root, solved = site.run(request, a, ridge)
        return lax.cond(solved.all(), lambda: root, by_eigenvectors)
