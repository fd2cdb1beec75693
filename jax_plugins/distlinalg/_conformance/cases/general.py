"""General matrices: their condensed forms, eigenpairs, functions and equations, on hard input."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from ... import _api as dl
from ..checks import assert_close, assert_qr, assert_schur, assert_small, eigen_residual, norm
from ..configuration import Configuration
from ..general_matrices import general_matrices, jordan, rotated
from ..matrices import adjoint, hermitian, random, unitary
from ..registry import case

_ORDER = 37  # several windows, the last of them short


def _each(on: Configuration, f: Callable[..., Any], named: dict[str, Any], check: Any) -> None:
    """Calls check(a, f(a)), or for pairs (a, expected), check(expected, f(a))."""
    pairs = [x if isinstance(x, tuple) else (x, x) for x in named.values()]
    results = on.each(f, np.stack([a for a, _ in pairs]))
    for i, (name, (_, expected)) in enumerate(zip(named, pairs, strict=True)):
        try:
            check(expected, jax.tree.map(lambda x, i=i: x[i], results))
        except AssertionError as error:
            error.add_note(f"for the matrix: {name}")
            raise


def _near_scipy(ours: Any, theirs: Any, a: np.ndarray) -> None:
    assert ours <= 10 * max(theirs, np.sqrt(len(a)) * np.finfo(a.dtype).eps), (ours, theirs)


@case(each=["float32", "float64", "complex64"], composite=True)
def schur_forms(on: Configuration, dtype: str) -> None:
    def errors(a: np.ndarray, t: np.ndarray, z: np.ndarray) -> Any:
        z, size = z.astype(complex), abs(a).max() or 1
        residual = norm(z @ (t / size) @ adjoint(z) - a / size) / (norm(a / size) or 1)
        return residual, norm(adjoint(z) @ z - np.eye(len(a)))

    def check(a: np.ndarray, result: Any) -> None:
        assert_schur(a, *result)
        for ours, theirs in zip(errors(a, *result), errors(a, *scipy.linalg.schur(a)), strict=True):
            _near_scipy(ours, theirs, a)

    _each(on, dl.schur, general_matrices(_ORDER, dtype, on.seed), check)


@case(each=["float32", "complex128"], composite=True)
def eigenpairs(on: Configuration, dtype: str) -> None:
    def check(a: np.ndarray, result: Any) -> None:
        (w, left, right), theirs = result, scipy.linalg.eig(a, left=True)
        _near_scipy(eigen_residual(a, w, right), eigen_residual(a, *theirs[::2]), a)
        lefts = [eigen_residual(adjoint(a), x[0].conj(), x[1]) for x in (result, theirs)]
        _near_scipy(lefts[0], lefts[1], a)
        for v in (left, right):
            assert_close(np.linalg.norm(v, axis=0), np.ones(len(a)), 1e-5)
            assert_close(np.where(v.imag == 0, v.real, 0).max(0), abs(v).max(0), 1e-5)
            if dtype == "float32":
                upper = np.flatnonzero(w.imag > 0)
                assert (w[upper + 1] == w[upper].conj()).all() and not v[:, w.imag == 0].imag.any()
                assert_close(v[:, upper + 1], v[:, upper].conj(), 1e-6)

    _each(on, lambda a: dl.eig(a, left=True), general_matrices(_ORDER, dtype, on.seed), check)


@case(composite=True)
def bases_of_repeated_eigenvalues(on: Configuration) -> None:
    n = 20
    star = np.eye(n)[0] + np.eye(n)[:, :1] - 2 * np.diag(np.eye(n)[0])
    named = {
        "bipartite": np.kron([[0.0, 1], [1, 0]], np.ones((n // 2, n // 2))),
        "complete": n * np.eye(n) - 1,
        "star": np.diag(star.sum(1)) - star,
        "walk on a star": star / star.sum(1, keepdims=True),
        "turns": rotated(np.kron(np.eye(n // 2), [[1, 2], [-2, 1]]), float),
    }

    def check(a: np.ndarray, result: Any) -> None:
        assert eigen_residual(a, *result[::2]) < 1e-14
        assert max(map(np.linalg.cond, result[1:])) < n

    _each(on, lambda a: dl.eig(a, left=True), named, check)


@case(composite=True)
def singular_matrices_have_no_condition(on: Configuration) -> None:
    n = 12
    a = np.stack([np.diag(np.arange(n, dtype=float)), np.ones((n, n)), np.zeros((n, n))])
    for found in on.each(lambda a: [dl.cond(a, p) for p in (1, np.inf, -1, "f")], a):
        assert (found == np.inf).all(), found


@case(composite=True)
def known_eigenvalues(on: Configuration) -> None:
    n, given = _ORDER, general_matrices(_ORDER, "float64")
    k, normal = np.arange(n), random((n, n), seed=2)
    spectra = {
        "cyclic shift": np.exp(2j * np.pi * k / n),
        "Clement": 2.0 * k - n + 1,
        "skew tridiagonal": 2j * np.cos(np.pi * (k + 1) / (n + 1)),
        "lower Jordan": np.ones(n),
        "permuted triangular": normal.diagonal(),
        "badly scaled": np.linalg.eigvals(normal),
    }

    def check(exact: np.ndarray, w: np.ndarray) -> None:
        distances = abs(w[:, None] - exact)
        assert max(distances.min(0).max(), distances.min(1).max()) < 1e-10

    _each(on, dl.eigvals, {name: (given[name], w) for name, w in spectra.items()}, check)


def _close_or_nan(tolerance: float) -> Callable[[Any, np.ndarray], None]:
    def check(expected: Any, x: np.ndarray) -> None:
        if expected is None:
            assert np.isnan(x).all(), "there is no such matrix"
        else:
            assert_close(x, expected, tolerance)

    return check


@case(composite=True)
def exponentials(on: Configuration) -> None:
    n, nilpotent = 12, jordan(12)
    q, w, scales = unitary(n, n, float), np.linspace(-300, 2, n), 1e20 ** np.linspace(-6, 6, n)
    chain = scipy.linalg.toeplitz(np.eye(n)[0], 1 / np.cumprod([1.0, *range(1, n)]))
    turn, rates = np.kron(np.eye(n // 2), [[0, 1], [-1, 0]]), -np.geomspace(1e-3, 1e15, n)
    named = {
        "zero": (0 * q, np.eye(n)),
        "Jordan": (jordan(n, -2), np.exp(-2) * chain),
        "large Jordan": (1e8 * nilpotent, chain * 1e8 ** np.triu(np.arange(n) - np.c_[:n])),
        "wide spectrum": (q * w @ q.T, q * np.exp(w) @ q.T),
        "decayed": (q - 200 * np.eye(n), np.exp(-200) * scipy.linalg.expm(q)),
        "many turns": (1000 * turn, np.cos(1000) * np.eye(n) + np.sin(1000) * turn),
        "stiff": (np.diag(rates), np.diag(np.exp(rates))),
        "badly scaled": tuple(x * scales / scales[:, None] for x in (q, scipy.linalg.expm(q))),
        "overflow": (1000 * np.eye(n), None),
        "more turns than digits": (1e17 * rotated(turn, float), None),
    }
    _each(on, dl.expm, named, _close_or_nan(1e-12))


@case(each=["sqrtm", "logm"], composite=True)
def roots_and_logarithms(on: Configuration, name: str) -> None:
    n, root = 12, name == "sqrtm"
    w, corner, scales = np.linspace(1, 2, n), np.eye(n, k=1) * (np.arange(n) == 1), 1e9 ** np.r_[:n]
    f, slope = (np.sqrt, 1 / 2j) if root else (np.log, -1)
    negative, singular = (np.where(np.arange(n) < 2, x, w) for x in (-1, 0))
    series = np.cumprod([1, *((1.5 - k) / k if root else (1 - k) / k or 1 for k in range(1, n))])
    series[0] = root
    through = rotated(np.diag(w), float)
    through[:, 0] = through[-1] = through[0, -1] = 0  # Its square does not depend on that corner.

    def similar(t: np.ndarray, x: Any) -> Any:
        return rotated(t, float), None if x is None else rotated(x, float)

    named = {
        "identity": (np.eye(n), f(1.0) * np.eye(n)),
        "Jordan": (jordan(n, 1).T, scipy.linalg.toeplitz(series, 0 * w)),
        "rotated Jordan": similar(jordan(n, 1), scipy.linalg.toeplitz(series, 0 * w).T),
        "negative": similar(np.diag(negative), np.diag(f(negative + 0j))),
        "negative Jordan": similar(
            np.diag(negative) + corner, np.diag(f(negative + 0j)) + slope * corner
        ),
        "large": similar(np.diag(1e200 * w), np.diag(f(1e200 * w))),
        "small": similar(np.diag(1e-200 * w), np.diag(f(1e-200 * w))),
        "badly scaled": tuple(
            x * scales / scales[:, None] for x in similar(np.diag(w), np.diag(f(w)))
        ),
        "zero": (0 * corner, 0 * corner if root else None),
        "nilpotent": (jordan(n), None),
        "hidden nilpotent": similar(np.diag(singular) + corner, None),
        "small nilpotent": (np.diag(singular) + 1e-20 * corner, None),
        "source and sink": (through @ through, through if root else None),
    }
    _each(on, getattr(dl, name), named, _close_or_nan(1e-12))
    # A zero eigenvalue is known to eps, and so its root to the root of that.
    named["semidefinite"] = similar(np.diag(singular), np.diag(singular**0.5) if root else None)
    named["ones"] = np.ones((n, n)), np.ones((n, n)) / n**0.5 if root else None
    _each(on, getattr(dl, name), named, _close_or_nan(1e-6))


@case(rows=[("float64", "float64"), ("float32", "complex64")], composite=True)
def equations(on: Configuration, real: str, mixed: str) -> None:
    given, eps = general_matrices(_ORDER, real), np.finfo(real).eps
    b, c = random((11, 11), real) / 4, random((_ORDER, _ORDER), mixed)
    regular = {name: given[name] for name in ("normal", "Grcar", "equal blocks", "companion")}

    def solutions(a: jax.Array) -> Any:
        return (
            dl.solve_sylvester(a, b, c[:, :11]),
            dl.solve_continuous_lyapunov(a, c),
            dl.solve_discrete_lyapunov(a, c),
        )

    def check(a: Any, results: Any) -> None:
        assert all(x.dtype == mixed for x in results)
        if a is None:
            assert np.isnan(results[1:]).all(), "the solutions are not unique"
            return
        x, y, z = (x.astype(complex) for x in results)
        assert_small(a @ x + x @ b - c[:, :11], (norm(a) + norm(b)) * norm(x), real, 3)
        assert_small(a @ y + y @ a.T - c, norm(a) * norm(y), real, 3)
        assert_small(a @ z @ a.T - z + c, (1 + norm(a) ** 2) * norm(z), real, 3)

    regular["stiff"] = np.diag(-np.geomspace(eps**2, 0.5, _ORDER)).astype(real)
    _each(on, solutions, regular | {"reflector": (given["reflector"], None)}, check)


@case(composite=True)
def badly_scaled_equations(on: Configuration) -> None:
    """A change of units changes only the units of the solution."""
    n, b = 12, random((12, 2))
    a, d = random((n, n)) / 8 - np.eye(n) / 2, 1e12 ** np.sin(np.arange(n))
    q, units = b @ b.T, np.outer(d, d)

    def solutions(a: jax.Array, q: jax.Array) -> Any:
        return dl.solve_continuous_lyapunov(a, q), dl.solve_discrete_lyapunov(a, q)

    x, y = on.run(solutions, a * d[:, None] / d, q * units)
    assert_close(x / units, scipy.linalg.solve_continuous_lyapunov(a, q))
    assert_close(y / units, scipy.linalg.solve_discrete_lyapunov(a, q))


@case(rows=[(40, 40, "float32"), (160, 24, "float64"), (24, 41, "complex64")], composite=True)
def pivoted_qr(on: Configuration, m: int, n: int, dtype: str) -> None:
    k, eps, normal = min(m, n), float(np.finfo(dtype).eps), random((m, n), dtype)
    named = {
        "low rank": normal[:, :7] @ normal[:7],
        "cancelling norms": normal[:, :1] + normal * (eps ** np.linspace(0.3, 0.8, n))[::-1],
        "repeated columns": normal[:, np.arange(n) // 2],
        "graded": normal * np.geomspace(eps**3, 1, n),
        "geometric": unitary(m, k, dtype) * np.geomspace(1, eps, k) @ unitary(n, k, dtype, 1).T,
        "zero": 0 * normal,
    }

    def check(a: np.ndarray, result: Any) -> None:
        q, r, order = result
        assert sorted(order) == list(range(n))
        assert_qr(a[:, order], q, r)
        # What was left of each later column, when each pivot was chosen.
        left = np.sqrt(np.cumsum(abs(r[::-1].astype(complex)) ** 2, 0)[::-1])
        rounding = 30 * eps * left[0]
        assert (np.triu(left - rounding) <= 1.01 * abs(r.diagonal())[:, None]).all()

    _each(on, lambda a: dl.qr(a, pivoting=True), {x: named[x].astype(dtype) for x in named}, check)


@case(composite=True)
def indefinite_systems(on: Configuration) -> None:
    n, general = 24, random((24, 24), "complex128")
    inside = np.arange(n) < 16
    saddle = hermitian((n, n), "complex128") * (inside[:, None] | inside)
    hollow, b = (general + general.T) * (1 - np.eye(n)), random((n, 2), "complex128")
    for kind, a in (("her", saddle), ("sym", hollow)):
        x = on.run(lambda a, b, kind=kind: dl.solve(a, b, assume_a=kind), a, b)
        assert_small(a @ x - b, norm(a) * norm(x), x.dtype)


@case(composite=True)
def derivatives_beside_repeated_eigenvalues(on: Configuration) -> None:
    n, corner = 12, np.eye(12, k=1) * (np.arange(12) == 1)
    w, q = np.array([1.0, 1, *range(2, n)]), unitary(n, n, float)

    def losses(a: jax.Array) -> jax.Array:
        values, vectors = dl.eig(a)
        top, bottom = (vectors @ (values.real == x(values.real)) for x in (jnp.max, jnp.min))
        return jnp.stack([values.real.max(), abs(top[0]) ** 2, (values**2).sum(), bottom[1]]).real

    short, long = (
        np.diag(w) + corner,
        np.diag(np.where(w < w[-1], 1, w)) + np.diag(w[1:] < w[-1], 1),
    )
    graph = abs(random((n, n))) * (np.arange(n) != 4) * (np.arange(n) != 1)[:, None]  # source, sink
    a = np.stack([q * w @ q.T, q @ short @ q.T, q @ long @ q.T, short, graph])
    largest, entry, squares, repeated = np.moveaxis(on.each(jax.jacrev(losses), a), 1, 0)
    assert_close(largest[:3], np.stack([np.outer(q[:, -1], q[:, -1])] * 3))
    resolvent = q[:, :-1] / (w[-1] - w[:-1]) @ q[0, :-1]
    assert_close(entry[0], 2 * q[0, -1] * np.outer(resolvent, q[:, -1]))
    resolvent = q[:, :-1] @ np.linalg.solve((w[-1] * np.eye(n) - short)[:-1, :-1].T, q[0, :-1])
    assert_close(entry[1], 2 * q[0, -1] * np.outer(resolvent, q[:, -1]))
    assert_close(squares[:2], 2 * a[:2].mT, 1e-6)
    assert np.isnan([*squares[2:], *repeated[:4], entry[2], entry[4]]).all()
