"""Each public function with its options, written once for ours, stock JAX and the reference.

Results are named, and free of arbitrary signs, phases and pivots. Constants are integers, which
take the type of the matrix.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import reference
from .families import Form
from .series import Series

type Results = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Subject:
    # Of (library, a, b, unit, **options). b has a's rows, and `unit` is about a's norm.
    call: Callable[..., Results]
    form: Form
    options: dict[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)
    # More choices, for calls that are not differentiated.
    value_options: dict[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)
    spectral: bool = False  # whether it rests on eigenvalues or singular values
    reflects: tuple[str, ...] = ()  # or on reflectors, which mix the rows of these families
    generalized: bool = False  # whether a second matrix joins all of a's diagonal blocks
    may_refuse: bool = False  # whether NaN is right where rounding hides if a result exists
    highest_order: int = 2  # of the derivatives that stock JAX has

    def given(self, **options: Any) -> "Subject":
        call, generalized = functools.partial(self.call, **options), options.get("generalized")
        return dataclasses.replace(self, call=call, generalized=bool(generalized))


_spectral = functools.partial(Subject, spectral=True)


def times(x: Any, y: Any) -> Any:
    return x @ y if isinstance(x, Series) else jnp.matmul(x, y, precision="highest")


def gram(x: Any) -> Any:
    return times(x.conj().T, x)


def _weighted(x: Any, yh: Any) -> Any:
    """A sum of outer products, in which neighboring vectors differ in weight."""
    return times(x * (np.arange(x.shape[1]) % 3 + 1), yh)


def _triu(x: Any, k: int = 0) -> Any:
    return x.map(lambda term: np.triu(term, k)) if isinstance(x, Series) else jnp.triu(x, k)


def _cho_factor(library: Any, a: Any, b: Any, unit: Any, lower: bool) -> Results:
    factor = library.cho_factor(a, lower)[0]
    return {"factor": _triu(factor.T if lower else factor)}


def _lu_factor(library: Any, a: Any, b: Any, unit: Any) -> Results:
    (lu, pivots), m, k = library.lu_factor(a), a.shape[0], min(a.shape)
    convert = reference if library is reference else jax.lax.linalg
    order = convert.lu_pivots_to_permutation(pivots, m)
    lower = _triu(lu[:, :k].T, 1).T + np.eye(m, k, dtype=int)
    return {"P L U": times(lower, _triu(lu[:k]))[order.argsort()]}


def _qr(library: Any, a: Any, b: Any, unit: Any, mode: str) -> Results:
    factors, k = library.qr(a, mode), min(a.shape)
    r = (factors if mode == "r" else _triu(factors[0].T) if mode == "raw" else factors[1])[:k]
    signs = 1 - 2 * (r.diagonal().real < 0)
    results = {"R": r * signs[:, None]}
    if mode in ("r", "raw"):
        return results
    q = factors[0][:, :k]
    return results | {"Q": q * signs, "Q R": times(q, r), "Q^H Q": gram(q)}


def _eigen_options(a: Any, generalized: bool, subset: bool, **options: Any) -> dict[str, Any]:
    n = a.shape[0]
    if generalized:
        options["b"] = (4 * np.eye(n) + np.eye(n, k=1) + np.eye(n, k=-1)).astype(a.dtype)
    return options | {"subset_by_index": (n // 4, n // 2 + 1) if subset else None}


def _eigh(library: Any, a: Any, b: Any, unit: Any, **options: Any) -> Results:
    w, v = library.eigh(a, **_eigen_options(a, **options))
    results = {"w": w, "V w V^H": times(v * w, v.conj().T), "V c V^H": _weighted(v, v.conj().T)}
    return results if options["generalized"] else results | {"V^H V": gram(v)}


def _eigvalsh(library: Any, a: Any, b: Any, unit: Any, **options: Any) -> Results:
    w = library.eigvalsh(a, **_eigen_options(a, **options))
    return {"w": w, "sum(w^4)": ((w / unit) ** 4).sum()}


def _svd(library: Any, a: Any, b: Any, unit: Any, **options: Any) -> Results:
    (u, s, vh), k = library.svd(a, **options), min(a.shape)
    u, vh = u[:, :k], vh[:k]
    products = {"U s V^H": times(u * s, vh), "U c V^H": _weighted(u, vh)}
    return {"s": s, **products, "U^H U": gram(u), "V^H V": gram(vh.T)}


def _svdvals(library: Any, a: Any, b: Any, unit: Any) -> Results:
    s = library.svdvals(a)
    return {"s": s, "sum(s^4)": ((s / unit) ** 4).sum()}


def _funmh(library: Any, a: Any, b: Any, unit: Any) -> Results:
    exp = Series.exp if library is reference else jnp.exp
    return {"exp": library.funmh(a, lambda w: exp(w / unit))}


def _of_matrix(function: str, *names: str, **fixed: Any) -> Callable[..., Results]:
    def call(library: Any, a: Any, b: Any, unit: Any, **options: Any) -> Results:
        results = getattr(library, function)(a, **fixed, **options)
        return dict(zip(names, results, strict=True)) if names else {function: results}

    return call


def _solution(solver: Callable[..., Any]) -> Callable[..., Results]:
    return lambda library, a, b, unit, **options: {"x": solver(library, a, b, **options)}


_BOTH, _RARELY, _TRANS = (False, True), (False, False, True), (0, 1, 2)
_CUTOFFS = 3e-3, 3e-5  # clear of the rounding in every dtype
_EIGEN = {"UPLO": ("L", "U"), "symmetrize_input": _BOTH, "generalized": _RARELY, "subset": _RARELY}
_SOLVE = _solution(lambda library, a, b, assume_a: library.solve(a, b, assume_a=assume_a))
_SYSTEMS = {
    "solve": _SOLVE,
    "inv": _of_matrix("inv"),
    "slogdet": _of_matrix("slogdet", "sign", "logabsdet"),
    "det": _of_matrix("det"),
}

SUBJECTS = {
    "matmul": Subject(lambda library, a, b, unit: {"c": library.matmul(a.T, b / unit)}, "oblong"),
    "cholesky": Subject(
        _of_matrix("cholesky"), "positive", {"upper": _BOTH, "symmetrize_input": _BOTH}
    ),
    "cho_factor": Subject(_cho_factor, "positive", {"lower": _BOTH}),
    "cho_solve": Subject(
        _solution(lambda library, a, b, lower: library.cho_solve(library.cho_factor(a, lower), b)),
        "positive",
        {"lower": _BOTH},
    ),
    "solve_triangular": Subject(
        _solution(lambda library, a, b, **options: library.solve_triangular(a, b, **options)),
        "square",
        {"trans": _TRANS, "lower": _BOTH, "unit_diagonal": _RARELY},
    ),
    **{name: Subject(call, "square", {"assume_a": ("gen",)}) for name, call in _SYSTEMS.items()},
    **{
        f"{name} pos": Subject(call, "positive", {"assume_a": ("pos",)})
        for name, call in _SYSTEMS.items()
    },
    "solve her": Subject(_SOLVE, "hermitian", {"assume_a": ("her",)}),
    "lu_factor": Subject(_lu_factor, "oblong"),
    "lu_solve": Subject(
        _solution(lambda library, a, b, trans: library.lu_solve(library.lu_factor(a), b, trans)),
        "square",
        {"trans": _TRANS},
    ),
    "qr": Subject(
        _qr,
        "oblong",
        {"mode": ("reduced", "reduced", "r")},
        {"mode": ("complete", "raw")},
        reflects=("permuted",),
    ),
    "lstsq": _spectral(
        _solution(lambda library, a, b, rcond: library.lstsq(a, b, rcond)[0]),
        "oblong",
        {"rcond": _CUTOFFS},
    ),
    "pinv": _spectral(_of_matrix("pinv"), "oblong", {"rtol": _CUTOFFS}),
    "pinv hermitian": _spectral(
        _of_matrix("pinv", hermitian=True), "hermitian", {"rtol": _CUTOFFS}
    ),
    "eigh": _spectral(_eigh, "hermitian", _EIGEN),
    "eigvalsh": _spectral(_eigvalsh, "hermitian", _EIGEN),
    "svd": _spectral(_svd, "oblong", {"full_matrices": (False,)}, {"full_matrices": (True,)}),
    "svd hermitian": _spectral(_svd, "hermitian", {"full_matrices": _BOTH, "hermitian": (True,)}),
    "svdvals": _spectral(_svdvals, "oblong"),
    "polar": _spectral(
        _of_matrix("polar", "u", "p", method="svd"), "oblong", {"side": ("right", "left")}
    ),
    "funmh": _spectral(_funmh, "hermitian"),
    "inverse_root": _spectral(
        lambda library, a, b, unit, p, ridge: {
            "root": library.inverse_root(a, p, ridge=ridge * unit)
        },
        "positive",
        {"p": (2, 3, 4), "ridge": (0, 2**-10)},
    ),
    "gaussian_logpdf": Subject(
        lambda library, a, b, unit: {
            "logpdf": library.gaussian_logpdf(b[:, 0] / unit**0.5, 0.0, a)
        },
        "positive",
    ),
}
