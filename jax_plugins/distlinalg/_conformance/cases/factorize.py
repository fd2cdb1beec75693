"""Kept factors: what they give, how they fail, their derivatives, and their files."""

import importlib.util
import os
import shutil
import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from ... import _api as dl
from ..._agreement import Meeting
from ..checks import assert_close, assert_small, assert_solves, norm
from ..configuration import Configuration, Skip
from ..matrices import adjoint, minij, positive, random
from ..registry import case

_KINDS = "gen", "pos"


def matrix(assume_a: str, n: int, dtype: DTypeLike = "float64", batch: Any = ()) -> np.ndarray:
    return positive(n, dtype, batch) if assume_a == "pos" else random((*batch, n, n), dtype)


def lapack_rcond(a: np.ndarray, assume_a: str) -> float:
    gecon, pocon = scipy.linalg.get_lapack_funcs(("gecon", "pocon"), (a,))
    if assume_a == "pos":
        return pocon(scipy.linalg.cholesky(a), norm(a))[0]
    return gecon(scipy.linalg.lu_factor(a)[0], norm(a))[0]


def _factorize(on: Configuration, a: np.ndarray, assume_a: str) -> dl.Factorization:
    return dl.factorize(dl.shard(a, on.mesh), assume_a=assume_a)


@case(rows=[("gen", "complex128"), ("pos", "float32"), ("gen", "float64"), ("pos", "complex64")])
def results(on: Configuration, assume_a: str, dtype: DTypeLike) -> None:
    """At a prime order, in a second program, and under other options than the first."""
    a, b = matrix(assume_a, 29, dtype), random((29, 12), dtype)
    factors = _factorize(on, a, assume_a)

    def everything(f: dl.Factorization) -> Any:
        solutions = f.solve(b[:, 0]), f.solve(b, trans=1)
        return solutions, f.inv(), f.slogdet(), f.rcond(), f.info

    with dl.options(engine="auto", block_size=5):
        (x, y), inverse, slogdet, rcond, info = on.fetch(on.jit(everything)(factors))
    assert info == 0
    assert_solves(a, x, b[:, 0])
    assert_solves(a.T, y, b)
    assert_small(a @ inverse - np.eye(29), norm(a) * norm(inverse), dtype)
    expected = [*np.linalg.slogdet(a), lapack_rcond(a, assume_a)]
    assert_close([*slogdet, rcond], expected, 1e4 * float(np.finfo(dtype).eps))


@case(each=_KINDS, composite=True)
def failures(on: Configuration, assume_a: str) -> None:
    a = np.stack([minij(16)] * 4)
    a[1, :, 9], a[1, 9], a[2, 15, 0], a[3, 0, 15] = 0, 0, np.nan, np.inf

    def attempt(a: jax.Array) -> Any:
        f = dl.factorize(a, assume_a=assume_a)
        return f.info, f.solve(np.ones(16)), jnp.stack([*f.slogdet(), f.rcond()])

    info, x, numbers = on.each(attempt, a)
    assert info.tolist() == ([0, 10, 1, 1] if assume_a == "gen" else [0, 10, 16, 16])
    assert_close(x[0], np.eye(16)[0])
    assert_close(numbers[0, :2], np.array([1, 0]))
    assert 0.99 < numbers[0, 2] * np.linalg.cond(a[0], 1) < 3
    assert np.isnan(x[1:]).all() and np.isnan(numbers[2:]).all()
    np.testing.assert_equal(numbers[1], [0, -np.inf, 0] if assume_a == "gen" else np.nan)


@case(each=_KINDS, composite=True)
def gradients(on: Configuration, assume_a: str) -> None:
    a, b, w = matrix(assume_a, 19, "complex128"), random((19,), "complex128"), random((19, 19))

    def loss(a: jax.Array, b: jax.Array) -> jax.Array:
        f = dl.factorize(a, assume_a=assume_a)
        return (w[0] @ f.solve(b) + f.slogdet()[1] + (w * f.inv()).sum()).real

    inverse = np.linalg.inv(a)
    by_b = inverse.T @ w[0]
    by_a = inverse.T - np.outer(by_b, inverse @ b) - inverse.T @ w @ inverse.T
    assert_close(on.run(jax.grad(loss, (0, 1)), a, b), (by_a, by_b))


@case(each=_KINDS, composite=True, distributed=True)
def default_tiles(on: Configuration, assume_a: str) -> None:
    """From these orders on, one device solves with whole factors as with one tile."""
    n = 4099 if on.on_gpu else 263
    a, b = random((n, n), "float32"), random((n, 2), "float32")
    a = a + adjoint(a) + 4 * np.sqrt(n) * np.eye(n, dtype="float32") if assume_a == "pos" else a
    a = a.astype("float32")

    def factorize(a: jax.Array) -> dl.Factorization:
        return dl.factorize(a, assume_a=assume_a)

    with dl.options(engine="auto" if on.mesh.size == 1 else on.engine, block_size="auto"):
        factors = jax.jit(factorize)(dl.shard(a, on.mesh, jax.P()))
        x, rcond = on.fetch(on.jit(lambda f: (f.solve(b, trans=2), f.rcond()))(factors))
    held = sum(leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(factors))
    assert held * on.mesh.size <= 1.5 * a.nbytes
    assert_solves(adjoint(a), x, b)
    assert 1 / 3 < rcond / lapack_rcond(a, assume_a) < 3


@case(each=_KINDS, composite=True)
def saved_and_loaded(on: Configuration, assume_a: str) -> None:
    if not importlib.util.find_spec("tensorstore"):
        raise Skip("it needs the [tensorstore] extra")
    a, b = matrix(assume_a, 67), random((67,))
    with Meeting("a case", range(jax.process_count())) as meeting:
        path = meeting.lead(tempfile.mkdtemp)
        try:
            if not all(meeting.attempt(lambda: os.path.isdir(path))):
                raise Skip("the processes do not share a temporary folder")
            dl.save(path, _factorize(on, a, assume_a))
            with dl.options(block_size=5):
                factors = dl.load(path, dl.make_mesh((on.mesh.size, 1)))
        finally:
            meeting.lead(lambda: shutil.rmtree(path))
    x = factors.solve(b)
    assert_solves(a, on.fetch(x), b)
