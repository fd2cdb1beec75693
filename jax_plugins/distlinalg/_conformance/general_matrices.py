"""Non-symmetric matrices: the kinds in LAPACK's eigenvalue tests, and those that break QR."""

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from .matrices import adjoint, random, unitary

type Named = dict[str, np.ndarray]


def rotated(t: np.ndarray, dtype: DTypeLike, seed: int = 0) -> np.ndarray:
    q = unitary(len(t), len(t), dtype, seed)
    return q @ t @ adjoint(q)


def jordan(n: int, value: complex = 0) -> np.ndarray:
    return value * np.eye(n) + np.eye(n, k=1)


def _lapack(n: int, dtype: DTypeLike, seed: int) -> Named:
    limits, wide = np.finfo(dtype), np.result_type(dtype, float)
    eps, normal = float(limits.eps), random((n, n), wide, seed)
    large, small = float(limits.max) * eps / n, float(limits.tiny) / eps * n
    spectra = {
        "even": np.linspace(1, eps, n),
        "geometric": np.geomspace(1, eps, n),
        "clustered": np.where(np.arange(n), eps, 1),
    }
    blocks = {name: np.diag(w * np.sign(normal[0])) for name, w in spectra.items()}
    pairs = np.diag(normal[1, 1:] * (np.arange(n - 1) % 3 == 0), 1)
    blocks["complex"] = np.diag(normal[2, np.arange(n) // 3].real) + pairs - pairs.T
    skew = unitary(n, n, wide, seed) * np.geomspace(1, eps**0.5, n) @ unitary(n, n, wide, seed + 1)
    found = {"zero": 0 * normal, "identity": np.eye(n), "lower Jordan": jordan(n, 1).T}
    for name, block in blocks.items():
        t = block + np.triu(normal, 2) / n**0.5
        found |= {f"diagonal, {name}": block, f"unitarily similar, {name}": rotated(t, wide, seed)}
        found[f"similar, {name}"] = skew @ t @ np.linalg.inv(skew)
    holes = normal.copy()
    holes[:2] = holes[-1] = holes[:, :2] = holes[:, -2:] = 0
    found |= {"normal": normal, "zero rows and columns": holes}
    for name in ("diagonal, even", "similar, complex", "normal"):
        unit = found[name] / abs(found[name]).max()
        found |= {f"{name}, large": unit * large, f"{name}, small": unit * small}
    return found


def _classics(n: int, dtype: DTypeLike, seed: int) -> Named:
    wide, eps = np.result_type(dtype, float), float(np.finfo(dtype).eps)
    normal, (i, j), k = random((n, n), wide, seed + 2), np.indices((n, n)), np.arange(1.0, n)
    order, cycle = np.argsort(normal[0].real), np.roll(np.eye(n), 1, 0)
    swaps = np.eye(n)[np.minimum(np.arange(n) ^ 1, n - 1)]
    scales, rates = 2.0 ** np.round(np.linspace(-30, 30, n))[order], abs(normal) * (abs(i - j) < 3)
    return {
        "cyclic shift": cycle,
        "permutation": np.eye(n)[order],
        "coupled swaps": swaps + eps**0.5 * cycle * (i % 2 == 0),
        "Forsythe": jordan(n) + eps**0.5 * (i - j == n - 1),
        "rotated Jordan": rotated(jordan(n, 1), wide, seed),
        "rotated small Jordan blocks": rotated(np.eye(n) + np.diag(k % 3 > 0, 1), wide, seed),
        "Frank": (n - np.maximum(i, j)) * (i <= j + 1),
        "Grcar": 1.0 * ((j >= i) & (j <= i + 3)) - np.eye(n, k=-1),
        "Clement": np.diag(k, 1) + np.diag(k[::-1], -1),
        "companion": scipy.linalg.companion(np.append(1, normal[0])),
        "Hatano-Nelson": 4 * np.eye(n, k=1) + np.eye(n, k=-1) / 4,
        "skew-symmetric": normal - adjoint(normal),
        "skew tridiagonal": np.eye(n, k=1) - np.eye(n, k=-1),
        "unitary": unitary(n, n, wide, seed),
        "reflector": np.eye(n) - 2 / n,
        "ones": np.ones((n, n)),
        "Markov generator": rates - np.diag(rates.sum(1)),
        "badly scaled": normal * scales / scales[:, None],
        "graded": normal * eps ** ((i + j) / n),
        "graded upward": normal * eps ** (2 - (i + j) / n),
        "Hessenberg": np.triu(normal, -1),
        "reduced": scipy.linalg.hessenberg(normal),
        "reduced, nearly triangular": scipy.linalg.hessenberg(np.triu(normal) + eps * normal),
        "permuted triangular": np.triu(normal)[order][:, order],
        "permuted blocks": (normal * (i // 5 <= j // 5))[order][:, order],
        "equal blocks": np.where(i // 4 == j // 4, normal[i % 4, j % 4], 0),
    }


def general_matrices(n: int, dtype: DTypeLike, seed: int = 0) -> Named:
    """Of an order from 4 on."""
    found = _lapack(n, dtype, seed) | _classics(n, dtype, seed)
    return {name: a.astype(dtype) for name, a in found.items()}
