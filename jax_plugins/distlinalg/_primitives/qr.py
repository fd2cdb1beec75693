"""The QR factorization."""

from collections.abc import Sequence
from typing import Any

import jax

from .define import Operation, Result, add
from .lowering import Site
from .masks import offsets
from .product import matmul
from .rearrange import adjoint, flipped, triangle, window
from .shardings import alike
from .triangular import divide_right


def qr(a: jax.Array, mode: str, *, reflectors: bool = False) -> list[jax.Array]:
    """The results of NumPy's mode "reduced", "complete", "r" or "raw"."""
    raw = mode == "raw"
    return _qr(a, mode=mode, raw_axes=flipped(a) if raw else (), reflectors=reflectors or raw)


def _results(a: Any, *, mode: str, raw_axes: Any = (), **_: Any) -> list[Result]:
    m, n = a.shape[-2:]
    k = m if mode == "complete" else min(m, n)
    if mode == "raw":
        return [Result((n, m), a.dtype, (0,), axes=raw_axes), Result((k,), a.dtype, (0,))]
    q, r = (Result(shape, a.dtype, (0,), like=0) for shape in ((m, k), (k, n)))
    return [r] if mode == "r" else [q, r]


def _compute(
    site: Site, a: jax.Array, *, mode: str, raw_axes: Any, reflectors: bool
) -> list[jax.Array]:
    types = [(r.shape, r.dtype) for r in _results(a, mode=mode)]
    wants = {"raw": ("raw", "tau"), "r": ("r",)}.get(mode, ("q", "r"))
    size = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    results = list(site.run("qr", [a], types, wants=wants, size=size, reflectors=reflectors))
    if a.size == 0 and wants[0] == "q":
        results[0] = (offsets(results[0]) == 0).astype(a.dtype)
    return results


_qr = Operation("qr", _results, _compute)


@_qr.derivative
def _(
    primals: Sequence[jax.Array], tangents: Sequence[Any], *, mode: str, reflectors: bool, **_: Any
) -> Any:
    # With X = dA R^-1 on the leading square, Q^H X = W + dR R^-1. W = Q^H dQ is skew-Hermitian, and
    # the other term is upper triangular with a real diagonal. Needs full rank.
    m, n = primals[0].shape[-2:]
    if mode == "raw" or (mode == "complete" and m > n):
        raise NotImplementedError(f'qr has no derivative in mode "{mode}". Use "reduced" or "r".')
    k, (q, r) = min(m, n), qr(primals[0], "reduced", reflectors=reflectors)
    da = alike(tangents[0], q if m >= n else r)
    x = divide_right(window(da, (m, k), like=q), window(r, (k, k)))
    projected = matmul(q, x, like=r, adjoints=(True, False))
    lower = triangle(projected, lower=True, diagonal=0.5)
    w = lower - adjoint(lower)
    dq = add(x, matmul(q, w - projected, like=q))
    dr = add(matmul(q, da, like=r, adjoints=(True, False)), matmul(-w, r, like=r))
    dr = triangle(dr, lower=False)
    return ([r], [dr]) if mode == "r" else ([q, r], [dq, dr])
