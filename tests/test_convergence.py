"""When one spectral method fails on a finite matrix, another runs.

Real failures depend on the machine's rounding, so these are planted: a driver gives NaN for each
matrix whose first entry is negative.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P
from support import Program, abstract, cpu_mesh

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _plan
from jax_plugins.distlinalg._algorithms import qdwh
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.checks import (
    assert_close,
    assert_orthonormal,
    assert_product,
    assert_svd,
)
from jax_plugins.distlinalg._conformance.matrices import adjoint, hermitian, positive, random
from jax_plugins.distlinalg._kernels import failures, spectra
from jax_plugins.distlinalg._providers import cusolvermp, local


def plant(monkeypatch, owner, name, *, always=False):
    routine = getattr(owner, name)

    def failing(*operands, **modes):
        failed = always | (operands[0][..., 0, 0].real < 0)
        return jax.tree.map(lambda x: failures.nan_where(failed, x), routine(*operands, **modes))

    monkeypatch.setattr(owner, name, failing)


def run(f, *arrays):
    """In a new program, so that no cache answers for it."""
    return jax.device_get(jax.jit(lambda *xs: f(*xs))(*arrays))


def marked(a):
    """Every third matrix is to fail."""
    flat = a.reshape(-1, *a.shape[-2:])
    flat[:, 0, 0] = np.where(np.arange(len(flat)) % 3, 1, -1)
    return a


def assert_eigh(a, w, v):
    assert (np.diff(w) >= 0).all()
    assert_orthonormal(v)
    assert_product(a, v * w[..., None, :], adjoint(v))


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_every_user_of_the_svd(monkeypatch, batch):
    a, b = marked(random((*batch, 9, 6), "complex128")), random((*batch, 9, 1), "complex128")

    def job(a):
        return dl.svd(a), dl.svdvals(a), dl.pinv(a), dl.lstsq(a, b)[0], dl.polar(a)

    before = run(job, a)
    plant(monkeypatch, jnp.linalg, "svd")
    after = run(job, a)
    assert_svd(a, *after[0])
    assert_close(after[1:], before[1:], 1e-13)
    good = a[..., 0, 0].real > 0
    for new, old in zip(jax.tree.leaves(after), jax.tree.leaves(before), strict=True):
        np.testing.assert_array_equal(new[good], old[good])


@pytest.mark.parametrize("first", ["syevd", "hegvx", "syevd, with no native kernels"])
def test_eigenproblems(monkeypatch, first):
    a, b = marked(hermitian((4, 7, 7), "complex128")), positive(7, "complex128")
    if first == "hegvx":
        plant(monkeypatch, local, "hegvx")
        w, v = run(lambda a: dl.eigh(a, b=b, subset_by_index=(2, 5)), a)
        assert_close(w, np.stack([scipy.linalg.eigvalsh(x, b)[2:5] for x in a]), 1e-12)
        assert_close(a @ v, b @ v * w[:, None], 1e-12)
        return
    if first != "syevd":
        monkeypatch.setattr(_plan.types, "NATIVE_PLATFORMS", ())
    plant(monkeypatch, spectra, "syevd")
    (w, v), info = run(lambda a: dl.eigh(a, with_info=True), a)
    assert not info.any()
    assert_eigh(a, w, v)


@pytest.mark.parametrize("known", [True, False])
def test_a_sharded_batch_tries_again_without_a_collective(monkeypatch, known):
    plant(monkeypatch, jnp.linalg, "svd")
    plant(monkeypatch, spectra, "syevd")
    a = marked(hermitian((8, 6, 6)))
    sharded = dl.shard(a, cpu_mesh((4,)), P("x"))

    def job(a):
        a = a if known else a @ np.eye(6)  # Only XLA knows how a product is sharded.
        return dl.svd(a), dl.eigh(a)

    program = Program(job, sharded)
    assert program.collectives == []
    triplets, pairs = jax.device_get(program.compiled(sharded))
    assert_svd(a, *triplets)
    assert_eigh(a, *pairs)


def test_the_second_method_waits_until_it_is_needed():
    lines = Program(dl.svd, abstract((64, 64), cpu_mesh((1,)))).text.splitlines()
    calls = [line for line in lines if "gesvd" in line and "custom-call(" in line]
    assert calls and all("/while/body/" in line for line in calls)


def test_if_both_fail_the_result_is_nan(monkeypatch):
    plant(monkeypatch, jnp.linalg, "svd")
    plant(monkeypatch, spectra, "_second_svd")
    u, s, vh = run(dl.svd, marked(random((2, 5, 5))))
    assert all(np.isnan(x[0]).all() and np.isfinite(x[1]).all() for x in (u, s, vh))


@pytest.fixture
def on_mesh():
    with dl.options(engine="xla", block_size=16):
        yield lambda f, a: run(f, dl.shard(a, cpu_mesh((2, 2))))


def test_the_triangle_of_a_tall_matrix(monkeypatch, on_mesh):
    plant(monkeypatch, jnp.linalg, "svd", always=True)
    a = random((64, 4))
    assert_svd(a, *on_mesh(lambda a: dl.svd(a, full_matrices=False), a))


def test_the_leaves_of_divide_and_conquer(monkeypatch, on_mesh):
    monkeypatch.setattr(_plan.types, "NATIVE_PLATFORMS", ())
    plant(monkeypatch, spectra, "syevd", always=True)
    a = hermitian((27, 27))
    assert_eigh(a, *on_mesh(dl.eigh, a))


def test_singular_triplets_without_the_native_kernels(monkeypatch, on_mesh):
    """One GPU goes through the polar decomposition too, at middling orders."""
    monkeypatch.setattr(_plan.types, "NATIVE_PLATFORMS", ())
    a = random((40, 28))
    (u, s, vh), values = on_mesh(
        lambda a: (dl.svd(a, False, subset_by_index=(20, 25)), dl.svdvals(a)), a
    )
    assert_close((values, s, a @ vh.T), (np.linalg.svdvals(a), values[3:8], u * s), 1e-13)
    assert_orthonormal(u)


def test_qdwh_perturbs_a_singular_matrix_anew(monkeypatch, on_mesh):
    noise = qdwh._noise
    monkeypatch.setattr(qdwh, "_noise", lambda like, seed: noise(like, seed) * (seed > 2))
    assert_orthonormal(on_mesh(dl.polar, np.zeros((16, 16)))[0])


@pytest.mark.parametrize("small", [1, 30])
def test_qdwh_factors_about_once_a_step(monkeypatch, on_mesh, small):
    calls = []

    def count(owner, name):
        routine = getattr(owner, name)

        def counted(*arguments, **keywords):
            jax.debug.callback(lambda: calls.append(name))
            return routine(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)

    count(qdwh.cholesky, "factor")
    count(qdwh.triangular, "solve_wide")
    u, _, vh = np.linalg.svd(random((38, 38), "complex128"))
    a = u * np.r_[np.geomspace(1e-14, 0.1, small), np.ones(38 - small)] @ vh
    q, h = on_mesh(dl.polar, a)
    jax.effects_barrier()
    assert_orthonormal(q)
    assert_product(a, q, h)
    steps = calls.count("solve_wide") / 2
    assert steps < calls.count("factor") < 1.25 * steps


def test_eigenvalues_that_cusolvermp_gets_wrong(monkeypatch, on_mesh):
    def wrong(routine, a, *, more, n):
        return [a, jnp.int32(0), *(jnp.ones(*result) for result in more)]

    monkeypatch.setattr(cusolvermp, "_call", wrong)
    monkeypatch.setattr(_plan.Planner, "_by_cusolvermp", lambda *_, **__: True)
    a = hermitian((32, 32))
    assert "heevx by cusolvermp" in plans(dl.eigvalsh, dl.shard(a, cpu_mesh((2, 2))))
    assert_close(on_mesh(dl.eigvalsh, a), np.linalg.eigvalsh(a), 1e-13)
