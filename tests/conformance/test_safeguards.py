"""What stands between a routine that goes wrong and the user."""

import jax
import numpy as np
import pytest

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._algorithms import householder, qdwh
from jax_plugins.distlinalg._algorithms.two_stage import TwoStages
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import positive, random
from jax_plugins.distlinalg._providers import cusolvermp, probes

pytestmark = [pytest.mark.composite, pytest.mark.distributed]


def test_an_iteration_that_does_not_converge_gives_nan(on, monkeypatch):
    monkeypatch.setattr(qdwh, "_noise", lambda like, seed: 0)  # A zero matrix then stays zero.
    u, p = on.each(dl.polar, np.stack([np.zeros((16, 16)), np.eye(16)]))
    assert np.isnan(u[0]).all() and np.isnan(p[0]).all()
    assert_close((u[1], p[1]), (np.eye(16), np.eye(16)))


def test_polar_loses_nothing_in_its_many_steps(on):
    n, eps = 48, np.finfo("float32").eps
    u, _, vh = np.linalg.svd(random((n, n)))
    spectra = np.geomspace(1, 1e-6, n), np.where(np.arange(n) < n / 2, 1, 1e-5)
    low_rank = random((n, n // 2)) @ random((n // 2, n), seed=1)
    a = np.stack([*(u * s @ vh for s in spectra), low_rank, 1 + 0.01 * np.eye(n)], dtype="float32")

    def errors(u, p):
        return np.linalg.matrix_norm(np.float64(u) @ p - a) / np.linalg.matrix_norm(a)

    stock = errors(*map(np.stack, zip(*map(jax.scipy.linalg.polar, a), strict=True)))
    assert (errors(*on.each(dl.polar, a)) <= 2 * np.maximum(stock, eps)).all()


@pytest.mark.parametrize("sides", [2, 68])
def test_sides_near_underflow(on, sides):
    t = np.eye(64, dtype="float32") + np.tril(np.full((64, 64), 1e-3, "float32"), -1)
    b = np.tile(np.float32([1e-35, 1e35]), (64, sides // 2))  # A CPU would flush the terms.
    for x in on.run(lambda t, b: (dl.solve_triangular(t, b, lower=True), dl.solve(t, b)), t, b):
        assert abs(t.astype(float) @ x / b - 1).max() < 8 * np.finfo("float32").eps


def with_one_rank_off(grid, x, amount):
    """A matrix or a vector, whose first entry on the last rank is wrong by this much."""
    last = grid.rank() == grid.size - 1
    array = getattr(x, "local", x)
    array = array.at[(0,) * array.ndim].add(amount * last)
    return x.with_local(array) if hasattr(x, "with_local") else array


@pytest.mark.parametrize("routine", ["geqrf", "heevx"])
def test_probes_tell_a_right_result_from_a_wrong_one(on, monkeypatch, routine):
    """The engine's own routine is probed, so this also shows that cuSOLVERMp's needs no help."""
    ours = {"geqrf": (householder, "factor"), "heevx": (TwoStages, "pairs")}
    owner, name = (cusolvermp, routine) if on.engine == "cusolvermp" else ours[routine]
    original, amounts = getattr(owner, name), (0, 1e-6)

    def failed(a):
        n, nan = a.shape[0], a.with_local(np.nan * a.local)
        scalars = np.zeros(n, {"geqrf": "complex128", "heevx": "float64"}[routine])
        return (scalars, nan) if routine == "heevx" else (nan, scalars)

    def probed(*arguments, **given):
        a = arguments[-1]
        first, second = original(
            *arguments, **given | ({"fallback": failed} if "fallback" in given else {})
        )
        if routine == "heevx":
            checks = [
                probes.eigenpairs_hold(a, first, with_one_rank_off(a.grid, second, x))
                for x in amounts
            ]
            checks += [
                probes.eigenvalues_hold(a, with_one_rank_off(a.grid, first, x)) for x in amounts
            ]
        else:
            checks = [
                probes.qr_holds(a, with_one_rank_off(a.grid, first, x), second) for x in amounts
            ]
        as_expected = (jax.numpy.stack(checks) == np.resize([True, False], len(checks))).all()
        spoiler = jax.numpy.where(as_expected, 1, np.nan)
        if routine == "heevx":
            return first * spoiler, second
        return first.with_local(first.local * spoiler), second

    monkeypatch.setattr(owner, name, probed)
    n = 8 * max(on.mesh.axis_sizes)
    a = positive(n, "complex128") if routine == "heevx" else random((n, n), "complex128")
    f = {"geqrf": lambda a: dl.qr(a, "raw"), "heevx": dl.eigh}[routine]
    assert all(np.isfinite(x).all() for x in on.run(f, a))
