"""The functions of general matrices. Here the reference is a closed form or a plain series.

Each is differentiated only as often as stock JAX can be.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from . import reference
from .series import Series
from .subjects import Results, Subject, gram, times

_TERMS = 66  # of a series whose terms halve


def _identity(a: Any) -> Any:
    return a.lift(np.eye(a.shape[0])) if isinstance(a, Series) else np.eye(len(a), dtype=int)


def _similarity(function: Callable[..., Any]) -> Callable[..., Results]:
    def call(library: Any, a: Any, b: Any, unit: Any, **options: Any) -> Results:
        t, z = (a, _identity(a)) if library is reference else function(library, a, **options)
        return {"Z T Z^H": times(times(z, t), z.conj().T), "Z^H Z": gram(z)}

    return call


def _moduli(a: Series, unit: Any) -> Series:
    """By LAPACK in double precision. Stock JAX's neighbors show how far it can be trusted."""
    scale = np.sqrt(abs(a.value).max() * abs(a.value[a.value != 0]).min(initial=unit)) or 1
    return Series([np.sort(abs(np.linalg.eigvals((a.value / scale).astype(complex)))) * scale])


def _eig(library: Any, a: Any, b: Any, unit: Any) -> Results:
    if library is reference:
        return {"|w|": _moduli(a, unit), "1 + residual": a.lift(np.ones(a.shape))}
    w, v = library.eig(a)
    return {"|w|": abs(w).sort(), "1 + residual": 1 + times(a / unit, v) - v * (w / unit)}


def _eigvals(library: Any, a: Any, b: Any, unit: Any) -> Results:
    if library is reference:
        x = a / unit + _identity(a)
        total = (x @ x @ x).diagonal().sum()
        # A Jordan block has no gradient, though stock JAX's is right along triangular directions.
        vectors = (np.linalg.eig(y.value.astype(complex))[1] for y in (x, a / unit))
        defective = any(np.linalg.matrix_rank(v) < len(v) for v in vectors)
        return {"sum((1 + w)^3)": total * np.nan if defective and len(a.terms) > 1 else total}
    return {"sum((1 + w)^3)": ((1 + library.eigvals(a) / unit) ** 3).sum()}


def _series(x: Series, ratio: Callable[[int], Any], count: int) -> Series:
    """x + ratio(2) x^2 + ratio(2) ratio(3) x^3 + ..."""
    total = x
    for k in range(count, 1, -1):
        total = x + x @ total * ratio(k)
    return total


def _expm(library: Any, a: Any, b: Any, unit: Any, norm: int) -> Results:
    if library is not reference:
        return {"expm": library.expm(a / unit * norm)}
    x = _identity(a) + _series(a / unit, lambda k: 1 / np.longdouble(k), 22)
    for _ in range(norm.bit_length() - 1):
        x = x @ x
    return {"expm": x}


def _near_identity(name: str) -> Callable[..., Results]:
    def call(library: Any, a: Any, b: Any, unit: Any) -> Results:
        x = a / unit / 2
        if library is not reference:
            return {name: getattr(library, name)(x + _identity(a))}
        if name == "logm":
            return {name: _series(x, lambda k: (1 - k) / np.longdouble(k), _TERMS)}
        return {name: _identity(a) + _series(x, lambda k: (1.5 - k) / np.longdouble(k), _TERMS) / 2}

    return call


def _of_positive(name: str, f: Callable[[Series], Series]) -> Callable[..., Results]:
    def call(library: Any, a: Any, b: Any, unit: Any) -> Results:
        return {name: reference.funmh(a, f) if library is reference else getattr(library, name)(a)}

    return call


def _sylvester(library: Any, a: Any, b: Any, unit: Any) -> Results:
    k = b.shape[1]
    other = np.diag(np.arange(k) + 9) + np.eye(k, k=-1, dtype=int)
    if library is not reference:
        return {"x": library.solve_sylvester(a, other * (unit / 8), b, tol=0.0)}
    x = b.copy()
    for j in reversed(range(k)):
        known = x[:, j + 1 :] @ (other[j + 1 :, j] * unit / 8)
        x[:, j] = reference.solve(a + _identity(a) * (other[j, j] * unit / 8), x[:, j] - known)
    return {"x": x}


def _lyapunov(name: str) -> Callable[..., Results]:
    def call(library: Any, a: Any, b: Any, unit: Any) -> Results:
        a, continuous = a / unit / 2, "continuous" in name
        x = q = _identity(a) + times(b / unit, (b / unit).conj().T)
        if library is not reference:
            return {"x": getattr(library, name)(a + _identity(a) * continuous, q)}
        for _ in range(_TERMS):
            x = (q - a @ x - x @ a.conj().T) / 2 if continuous else q + a @ x @ a.conj().T
        return {"x": x}

    return call


def _pivoted_qr(library: Any, a: Any, b: Any, unit: Any) -> Results:
    if library is reference:
        return {"Q R P^T": a, "Q^H Q": a.lift(np.eye(min(a.shape)))}
    q, r, order = library.qr(a, pivoting=True)
    return {"Q R P^T": times(q, r)[:, order.argsort()], "Q^H Q": gram(q)}


def _cond(library: Any, a: Any, b: Any, unit: Any, p: Any) -> Results:
    if library is not reference:
        return {"cond": library.cond(a, p)}
    if p == "fro":
        left, right = ((x * x.conj()).real.sum() ** 0.5 for x in (a, reference.inv(a)))
        return {"cond": left * right}
    s = reference.svdvals(a)
    return {"cond": s[0] / s[-1]}


def _matrix_rank(library: Any, a: Any, b: Any, unit: Any) -> Results:
    tol = unit * 3e-4
    if library is not reference:
        return {"rank": jnp.astype(library.matrix_rank(a, tol=tol), unit.dtype)}
    s = reference.svdvals(a).value
    return {"rank": a.lift(np.nan if (abs(s - tol) < tol / 20).any() else (s > tol).sum()).real}


def _values(call: Callable[..., Results], form: Any = "square", **more: Any) -> Subject:
    return Subject(call, form, spectral=True, highest_order=0, **more)


SUBJECTS = {
    "hessenberg": _values(_similarity(lambda library, a: library.hessenberg(a, calc_q=True))),
    "schur": _values(
        _similarity(lambda library, a, output: library.schur(a, output)),
        options={"output": ("real", "complex")},
    ),
    "eig": _values(_eig),
    "eigvals": Subject(_eigvals, "square", spectral=True, highest_order=1),
    "expm": Subject(_expm, "square", {"norm": (1, 8, 32)}),
    "sqrtm": _values(_near_identity("sqrtm")),
    "sqrtm pos": _values(_of_positive("sqrtm", lambda w: w**0.5), "positive"),
    "logm": _values(_near_identity("logm")),
    "logm pos": _values(_of_positive("logm", Series.log), "positive", may_refuse=True),
    "solve_sylvester": _values(_sylvester),
    "solve_continuous_lyapunov": _values(_lyapunov("solve_continuous_lyapunov")),
    "solve_discrete_lyapunov": Subject(_lyapunov("solve_discrete_lyapunov"), "square"),
    "qr pivoting": Subject(
        _pivoted_qr, "oblong", reflects=("permuted", "block-diagonal"), highest_order=0
    ),
    "cond": Subject(_cond, "square", {"p": (2, "fro")}, spectral=True, highest_order=1),
    "matrix_rank": _values(_matrix_rank, "oblong"),
}
