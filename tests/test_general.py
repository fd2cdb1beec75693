"""The routines for general matrices as programs. Their accuracy is in the conformance cases."""

from pathlib import Path

import jax
import jax.numpy as jnp
import jax.scipy.linalg as sl
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from jax.sharding import AbstractMesh, AxisType
from support import Program, abstract, cpu_mesh, python, with_extras

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _plan
from jax_plugins.distlinalg._algorithms import multishift
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance import checks
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import random
from jax_plugins.distlinalg._kernels import NativeKernels, schur
from jax_plugins.distlinalg._plan import windows

# Each with the number of its square operands.
FUNCTIONS = {
    "hessenberg": (lambda a: dl.hessenberg(a, calc_q=True), 1),
    "schur": (dl.schur, 1),
    "eig": (lambda a: dl.eig(a, left=True), 1),
    "eigvals": (dl.eigvals, 1),
    "expm": (dl.expm, 1),
    "sqrtm": (dl.sqrtm, 1),
    "logm": (dl.logm, 1),
    "sylvester": (dl.solve_sylvester, 3),
    "continuous": (dl.solve_continuous_lyapunov, 2),
    "discrete": (dl.solve_discrete_lyapunov, 2),
    "pivoted qr": (lambda a: dl.qr(a, pivoting=True), 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", with_extras(FUNCTIONS, "hessenberg", "eigvals", "continuous"))
def test_twelve_shards_and_nothing_gathered(name):
    (f, count), n = FUNCTIONS[name], 4096
    a = abstract((n, n), cpu_mesh((2, 4)), "x", "y", dtype="complex128")
    program = Program(f, *[a] * count)
    assert program.largest_array <= n * n / 8
    assert program.bytes_per_device <= 12 * 16 * n * n / 8


@pytest.mark.slow
@pytest.mark.parametrize("name", with_extras(FUNCTIONS, *set(FUNCTIONS) - {"eig"}))
def test_no_more_shards_on_32_devices(name):
    (f, count), n, shards = FUNCTIONS[name], 8192, []
    for shape in ((2, 4), (4, 8)):
        mesh = AbstractMesh(shape, ("x", "y"), axis_types=(AxisType.Auto,) * 2)
        report = dl.explain(f, *[abstract((n, n), mesh, "x", "y", dtype="complex128")] * count)
        assert report.compiled and not report.findings, report
        shards.append(report.peak_bytes * mesh.size / (16 * n * n))
    assert shards[1] <= 1.05 * shards[0] and max(shards) <= 12


def test_schur_is_a_small_program_at_any_order():
    mesh = cpu_mesh((2, 2))
    small, middle, large = (
        jax.jit(dl.schur).lower(abstract((n, n), mesh, "x", "y")) for n in (256, 2048, 2**17)
    )
    assert small.compile().as_text().count(" fusion(") <= 160
    assert len(large.as_text()) <= 2 * len(middle.as_text())


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3), (1, 1)])
def test_smallest_shapes(shape):
    a = np.full(shape, 0.25)
    results = jax.jit(lambda a: {k: f(*[a] * count) for k, (f, count) in FUNCTIONS.items()})(a)
    assert all(y.shape in (shape, shape[:-1]) for y in jax.tree.leaves(results))
    expected = {"expm": np.exp(a), "sqrtm": 2 * a, "logm": np.log(a), "sylvester": 2 * a}
    assert_close({name: results[name] for name in expected}, expected)
    assert_close(dl.matrix_rank(a), np.full(shape[:-2], min(shape[-1], 1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *((lambda f=f: f(np.ones((2, 3))), "of shape") for f in (dl.schur, dl.eig, dl.logm)),
        (lambda: dl.schur(np.eye(2), "upper"), "Valid: 'real', 'complex'"),
        (lambda: dl.solve_sylvester(np.eye(2), np.eye(3), np.ones((3, 2))), r"\(..., 2, 3\)"),
        (lambda: dl.solve_discrete_lyapunov(np.eye(2), np.ones(2)), "right-hand side"),
        (lambda: dl.qr(np.eye(2), "full", pivoting=True), 'Use "complete"'),
        (lambda: dl.cond(np.ones((2, 3)), 1), "cond with p=1"),
        (lambda: dl.cond(np.eye(2), 3), "Valid: None, 2"),
        (lambda: dl.cond(np.ones((0, 0))), "not empty"),
        (lambda: dl.matrix_rank(np.eye(2), 1.0, tol=1.0), "Pass one"),
        (lambda: dl.funmh(np.eye(2), jnp.exp, b=np.eye(3)), "b of a's order"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_platform_without_kernels_is_told_so(monkeypatch):
    monkeypatch.setattr(_plan.types, "NATIVE_PLATFORMS", ())
    a = dl.shard(random((10, 10)), cpu_mesh((2,)))
    with pytest.raises(NotImplementedError, match="schur runs on CPUs and NVIDIA GPUs"):
        dl.schur(a)
    assert_close(dl.expm(a), scipy.linalg.expm(np.asarray(a)))


def test_an_iteration_that_stalls_ends_in_nan(monkeypatch):
    monkeypatch.setattr(multishift, "_MOST_STALLED", 3)  # before the first exceptional shifts
    cycle = dl.shard(np.roll(np.eye(34), 1, 0), cpu_mesh((2,)))
    with dl.options(block_size=10):
        assert np.isnan(dl.schur(cycle)).all()


@pytest.mark.parametrize("indices", [(-1, 4, 0), (4, 4, 0), (0, 9, 0), (0, 4)])
def test_deflation_stays_in_its_window(indices):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"leaves its window|three indices"):
        jax.block_until_ready(schur.deflate(NativeKernels(1, False), jnp.eye(8), 1, *indices))


@pytest.mark.parametrize(
    "indices", [(2, 0, 8, 0, 8, -1, 5), (1, 0, 9, 0, 9, -1, 5), (1, 0, 8, 0, 20, -1, 7)]
)
def test_bulges_stay_in_their_window(indices):
    operands = jnp.ones((8, 8)), jnp.ones((1, 2), complex), jnp.zeros((1, 3))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"leaves its window|each bulge needs"):
        jax.block_until_ready(schur.chase(NativeKernels(1, False), *operands, *indices))


def test_left_vectors_on_one_device_that_works_in_windows(monkeypatch):
    """As a GPU does from order 1024."""
    monkeypatch.setattr(windows, "windows_pay", lambda problem: True)
    a = random((23, 23))
    w, left, right = map(np.asarray, dl.eig(jnp.asarray(a), left=True))
    assert abs(a @ right - right * w).max() < 1e-13
    assert abs(a.T @ left - left * w.conj()).max() < 1e-13


def test_a_sharded_batch_stays_in_place():
    def job(a):
        return dl.schur(a), dl.eig(a), dl.expm(a), dl.logm(a), dl.solve_sylvester(a, a, a)

    program = Program(job, abstract((16, 8, 8), cpu_mesh((2, 4)), ("x", "y")))
    assert program.largest_array <= 2 * 8 * 8 * 4
    assert set(program.collectives) <= {"all-reduce"}  # whether any matrix needs another turn


def test_a_gradient_inside_shard_map():
    a, q, mesh = random((2, 5, 5)) - 4 * np.eye(5), np.eye(5), cpu_mesh((2,))

    def loss(a):
        x = dl.solve_continuous_lyapunov(a, -q)
        return dl.funmh(x, jnp.log).sum()

    mapped = jax.shard_map(jax.grad(loss), mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    assert_close(jax.jit(mapped)(dl.shard(a, mesh, jax.P("x"))), jax.grad(loss)(a))


@pytest.mark.parametrize("engine", ["local", "xla"])
def test_eigenvectors_that_balancing_endangers(engine):
    rng, n = np.random.default_rng(0), 24
    rising = rng.normal(size=(n, n)) * np.geomspace(1e-14, 1, n)[:, None]  # SciPy's is 9e-12.
    chain = np.eye(n, k=1) + 1e-12 * np.eye(n, k=-1) + 1e-6 * np.diag(np.arange(n))
    sparse = (rng.random((40, n, n)) < 0.1) * 1e-4 ** rng.integers(9, size=(40, n, n))
    assert max(checks.eigen_residual(a, *scipy.linalg.eig(a)) for a in sparse) > 1e-3
    with dl.options(engine=engine):
        for a, bound in [(rising, 1e-12), (chain, 1e-16), *((a, 1e-10) for a in sparse)]:
            pairs = jax.device_get(dl.eig(dl.shard(a, cpu_mesh((2,)))))
            assert checks.eigen_residual(a, *pairs) < bound


def test_a_triangular_matrix_with_close_eigenvalues_has_their_derivative():
    t = np.triu(random((12, 12)), 1) + np.diag(np.arange(12) / 100)
    assert_close(*jax.jvp(dl.eigvals, (t,), (t,)))


@pytest.mark.parametrize("engine", ["local", "xla"])
def test_a_covariance_in_shuffled_units(engine):
    n, rng = 8, np.random.default_rng(0)
    d = np.geomspace(1e2, 1e-2, n)
    w, v = np.linalg.eigh(np.cov(rng.normal(size=(n, 200))) * np.outer(d, d))
    with dl.options(engine=engine):
        for rows in (v[rng.permutation(n)] for _ in range(6)):
            a = dl.shard((rows * w @ rows.T).astype("float32"), cpu_mesh((2,)))
            x = dl.solve_discrete_lyapunov(a, np.eye(n, dtype="float32"))
            assert_close(
                (x, dl.logm(a)), (rows / (1 - w * w) @ rows.T, rows * np.log(w) @ rows.T), 1e-4
            )


@pytest.mark.parametrize("place", range(3))
def test_a_lone_eigenvalue_does_not_mix_blocks_of_other_scales(place):
    block = random((5, 5)) + 4 * np.eye(5)
    blocks = [block, 1e-20 * block]
    blocks.insert(place, [[1e20]])
    a = scipy.linalg.block_diag(*blocks)
    small = np.sort(abs(dl.eigvals(a)))[:5], np.sort(abs(np.linalg.eigvals(block)))
    assert_close(1e20 * small[0], small[1])
    root = scipy.linalg.block_diag(*map(scipy.linalg.sqrtm, blocks))
    np.testing.assert_allclose(dl.sqrtm(a), root, rtol=1e-11)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("engine", ["local", "xla"])
def test_schur_of_a_matrix_that_is_graded_down_to_underflow(engine, dtype):
    with dl.options(engine=engine):
        for seed in range(200):
            d = np.geomspace(1, float(np.finfo(dtype).tiny) ** (0.4 + seed / 400), 25)
            d = np.roll(d, seed % 2 * seed)
            a = (random((25, 25), dtype, seed=seed) * np.outer(d, d)).astype(dtype)
            checks.assert_schur(a, *jax.device_get(dl.schur(dl.shard(a, cpu_mesh((3,))))))


def test_gradients_through_nearly_parallel_vectors_are_as_good_as_stock():
    a = (np.random.default_rng(0).normal(size=(3000, 12, 12)) / 6 + 2 * np.eye(12)).astype("f4")
    a = a[np.argsort(-np.linalg.cond(np.linalg.eig(a)[1]))[1:9]]

    def stock(a):
        return jax.lax.linalg.eig(a, compute_left_eigenvectors=False, enable_eigvec_derivs=True)

    def gradient(eig, a):
        weighted = lambda w, v: jnp.sin((abs(v) ** 2 * abs(w)[..., None, :]).sum(-1)).sum()
        return jax.jit(jax.grad(lambda a: weighted(*eig(a))))(a)

    exact = gradient(stock, a.astype(float))
    ours, theirs = (abs(gradient(eig, a) - exact).max() for eig in (dl.eig, stock))
    assert ours <= 4 * theirs


def test_slopes_of_a_far_from_normal_matrix_serve_a_sum_and_a_lone_eigenvalue():
    draw = np.random.default_rng(0)
    q = np.linalg.qr(draw.normal(size=(40, 32, 32)))[0]
    t = np.triu(draw.normal(size=q.shape), 1) / 2 + np.diag([*np.linspace(-1, 1, 31), 1.2])
    a, da = q @ t @ q.mT, draw.normal(size=q.shape)
    w, u, v = map(np.array, zip(*(scipy.linalg.eig(x, left=True) for x in a), strict=True))
    u, v = (np.take_along_axis(x, w.real.argmax(-1)[:, None, None], -1) for x in (u, v))

    def errors(eigvals):
        cubes = lambda a: (eigvals(a) ** 3).real.sum(-1)
        top = jax.grad(lambda a: eigvals(a).real.max(-1).sum())(a)
        yield abs(jax.grad(lambda a: cubes(a).sum())(a) - 3 * (a @ a).mT).max()
        yield abs(jax.jvp(cubes, (a,), (da,))[1] - 3 * ((a @ a).mT * da).sum((1, 2))).max()
        yield abs(top - u.conj() * v.mT / (u.conj().mT @ v)).max()

    ratios = np.divide(*(list(errors(f)) for f in (dl.eigvals, jnp.linalg.eigvals)))
    assert (ratios <= [4, 4, 0.1]).all(), ratios


@pytest.mark.parametrize("engine", ["local", "xla"])
def test_the_steady_state_of_a_fast_oscillator(engine):
    one, lower = np.eye(4), np.diag(np.sqrt([1, 2, 3]), 1)
    number = lower.T @ lower
    h = 500 * number - 10 * number**2 + lower + lower.T
    decay = np.kron(lower, lower) - (np.kron(number, one) + np.kron(one, number)) / 2
    a = decay / 100 - 1j * (np.kron(h, one) - np.kron(one, h))
    with dl.options(engine=engine):
        w, v = map(np.asarray, dl.eig(dl.shard(a.astype("complex64"), cpu_mesh((1, 2)))))
    found, exact = v[:, w.real.argmax()], scipy.linalg.null_space(a)[:, 0]
    np.testing.assert_allclose(found[5] / found[0], exact[5] / exact[0], rtol=0.1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_gradient_through_a_rotations_real_schur_form(dtype):
    x, weights = np.random.default_rng(0).normal(size=(2, 20, 16, 16))

    def loss(a):
        t, z = dl.schur(a)
        return (z @ t @ z.mT * weights.astype(dtype)).sum()

    gradient = jax.jit(jax.grad(loss))(scipy.linalg.expm((x - x.mT) / 5).astype(dtype))
    assert abs(gradient - weights).max() < 1e3 * np.finfo(dtype).eps


def test_a_mode_shape_has_the_same_slope_in_any_units():
    one = np.eye(8, dtype="float32")
    springs = scipy.linalg.toeplitz(2 * one[0] - one[1])

    def shape(stiffness, unit):
        k = unit**2 * (springs + stiffness * one * one[0])
        w, v = dl.eig(jnp.block([[0 * one, one], [-k, -unit / 1000 * one]]))
        mode = v[:, jnp.argmin(jnp.where(w.imag > 0, w.imag, jnp.inf))]
        return (mode[8] / mode[11]).real

    slope = jax.jit(jax.grad(shape))
    slopes = [slope(np.float32(0), np.float32(unit)) for unit in (1, 1e6, 1e8)]
    ends = [np.linalg.eigh(springs + np.diag(h * np.eye(8)[0]))[1][:, 0] for h in (1e-6, -1e-6)]
    np.testing.assert_allclose(slopes, np.subtract(*(x[0] / x[3] for x in ends)) / 2e-6, rtol=1e-4)


def test_complex_slopes_are_finite_at_every_scale():
    """At some of them, a residual is as large as a threshold within JAX's complex `abs`."""
    fused = {"xla_backend_optimization_level": 3}
    f = jax.jit(lambda a, da: jax.jvp(dl.eigvals, (a,), (da,)), compiler_options=fused)
    for seed, scale in enumerate(np.geomspace(1e2, 1e4, 60, dtype="float32")):
        a = scale * random((16, 16), "complex64", seed)
        np.testing.assert_allclose(*f(a, a), rtol=1e-2)


@pytest.mark.parametrize("engine", ["local", "xla"])
def test_small_eigenvalues_beside_one_variable_in_other_units(engine):
    d = np.where(np.arange(16) == 9, 1e5, 1)
    a = (d[:, None] * random((16, 16)) * d).astype("float32")
    with dl.options(engine=engine):
        w = np.asarray(dl.eigvals(dl.shard(a, cpu_mesh((1, 2)))))
    np.testing.assert_allclose(np.log(abs(w)).sum(), np.linalg.slogdet(a.astype(float))[1], 1e-5)


def test_the_nuclear_condition_number_in_mixed_units():
    draw = np.random.default_rng(0)
    units = 10 ** draw.uniform(-4, 4, 16)
    a = (units[:, None] * draw.normal(size=(16, 16)) / units).astype("float32")
    exact = np.linalg.cond(a.astype(float), "nuc")
    np.testing.assert_allclose(dl.cond(a, "nuc"), exact, rtol=1e-4)


def test_equations_whose_sides_have_other_scales():
    n, d = 12, 1e9 ** np.sin(np.arange(12))
    a, c = random((n, n)) / 8 - np.eye(n) / 2, random((n, 2), "float32")
    for small in (np.eye(n, k=1) / 2 + 1e-12 * np.eye(n, k=-1), a * np.outer(d, d) / 1e18):
        x = dl.solve_discrete_lyapunov(small, np.eye(n))
        assert_close(small @ x @ small.T + np.eye(n), x)
    a, b = (x.astype("float32") for x in (a * d[:, None] / d, np.diag([1e18, 2e18])))
    x = dl.solve_sylvester(a, b, c)
    assert_close(a @ x + x @ b, c, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_ill_conditioned_unit_root_has_no_covariance(dtype):
    roots = [[1, 0.875, 0.75, 0.5], [1, 1, 0.5, -0.25], [1, 1, 1, 0], [0.9375, 0.875, 0.5, 0.25]]
    a, q = np.array([scipy.linalg.companion(np.poly(x)) for x in roots]), np.eye(4)
    x = dl.solve_discrete_lyapunov(a.astype(dtype), q.astype(dtype))
    assert np.isnan(x[:3]).all()
    assert_close(x[3], scipy.linalg.solve_discrete_lyapunov(a[3], q), 1e5 * np.finfo(dtype).eps)


def test_no_singular_companion_form_has_a_gramian():
    roots = np.random.default_rng(0).integers(8, size=(2000, 6)) / 8
    a = np.array([scipy.linalg.companion(np.poly([1, *x[1:]])) for x in roots])
    assert np.isnan(dl.solve_discrete_lyapunov(a, np.eye(6))).all()
    assert np.isnan(dl.solve_continuous_lyapunov(a - np.eye(6), np.eye(6))).all()


@pytest.mark.parametrize(("order", "cutoff"), [(4, 0.1), (4, 0.05), (8, 0.2)])
def test_a_filters_gramian_is_not_spoiled_by_its_residuals_rounding(order, cutoff):
    a = scipy.linalg.companion(scipy.signal.butter(order, cutoff)[1]).astype("float32")
    q = np.diag(np.eye(order, dtype="float32")[0])
    exact = scipy.linalg.solve_discrete_lyapunov(a.astype(float), q, "bilinear")
    assert_close(dl.solve_discrete_lyapunov(a, q), exact, 2e-3)


@pytest.mark.parametrize("similar", [False, True])
def test_the_root_of_nearly_half_a_turn(similar):
    turns = [np.kron(np.eye(2), [[-1, x], [-x, -1]]) for x in np.geomspace(1e-12, 1e-8, 9)]
    t = np.array([scipy.linalg.block_diag(x, 1, 2) for x in turns])
    q = np.linalg.qr(random(t.shape))[0] @ (np.eye(6) + similar * np.tri(6, k=-1) / 2)
    a = q @ t @ np.linalg.inv(q)
    x = np.asarray(dl.sqrtm(a))
    assert abs(x @ x - a).max() < 5e-14
    assert not x.imag.any()


def test_a_stiff_sylvester_equation():
    a, b = (random((20, n, n)) + 5 * np.eye(n) for n in (10, 6))
    operands = a * np.geomspace(1, 1e-8, 10)[:, None], b * np.geomspace(1, 1e-8, 6)
    operands = [x.astype("float32") for x in (*operands, random((20, 10, 6)))]
    exact = [scipy.linalg.solve_sylvester(*map(np.float64, x)) for x in zip(*operands, strict=True)]
    assert_close(dl.solve_sylvester(*operands), np.array(exact), 1e-5)


def test_slow_modes_of_a_stiff_chain_are_not_taken_for_rounding():
    rates = np.geomspace(1, 1e-8, 15)
    a = np.diag(rates, 1) + np.diag(0.3 * rates, -1)
    a = (a.T - np.diag(a.sum(1))).astype("float32")
    w, v = jax.device_get(dl.eig(dl.shard(a, cpu_mesh((2,)))))
    assert abs(v.sum(0)[np.argsort(abs(w))[1:]]).max() < 1e-3  # Only the steady state has mass.


def test_no_singular_matrix_has_a_logarithm():
    rng, d = np.random.default_rng(0), 2.0 ** -np.arange(0, 24, 3)
    a = rng.integers(-9, 10, (4000, 8, 7)) @ rng.integers(-9, 10, (4000, 7, 8))
    assert np.isnan(dl.logm(a * np.outer(d, d))).all()


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match="unexpected keyword argument 'sort'"):
        dl.schur(np.eye(2), sort="lhp")


def test_a_matrix_that_a_batch_shares_is_reduced_once():
    a, b = random((5, 5)), random((3, 4, 4))
    text = plans(jax.vmap(lambda b: dl.solve_sylvester(a, b, np.ones((5, 4)))), b)
    assert "schur(float64[5, 5])" in text and "schur(float64[3, 5, 5])" not in text


def test_mapped_operands_broadcast():
    a, b, c = random((3, 5, 5)), random((4, 4), "complex128"), random((2, 5, 4))
    x = jax.vmap(jax.vmap(dl.solve_sylvester, (0, None, None)), (None, None, 0))(a, b, c)
    assert_close(a @ x + x @ b, np.broadcast_to(c[:, None], x.shape))
    assert_close(dl.solve_sylvester(a, b, c[:, None]), x)


@pytest.mark.slow
def test_stock_calls_are_routed():
    def job(a):
        factors = sl.hessenberg(a, calc_q=True), sl.schur(a), sl.qr(a, pivoting=True)
        shifted = a + 8 * jnp.eye(24)
        functions = sl.expm(a), sl.sqrtm(shifted), sl.solve_sylvester(a, shifted.T, a)
        return jnp.linalg.eig(a), *factors, functions

    a = random((24, 24))
    with dl.options(min_size=24):
        sharded = dl.shard(a, cpu_mesh((1, 2)))
        text = plans(job, sharded)
        pairs, hq, tz, (q, r, order), functions = jax.device_get(jax.jit(job)(sharded))
    names = "eig", "hessenberg", "schur", "column_pivots", "expm", "sqrtm", "equation"
    assert "not routed" not in text and all(f"{name}(" in text for name in names)
    assert checks.eigen_residual(a, *pairs) < 1e-14
    checks.assert_schur(a, *tz)
    assert_close((hq, (q, r, order), functions), [jax.jit(job)(a)[i] for i in (1, 3, 4)])


@pytest.mark.slow
def test_lapacks_packed_forms_are_routed():
    def job(a):
        packed, tau = jax.lax.linalg.hessenberg(a)
        return packed, tau, jax.lax.linalg.householder_product(packed[1:, :-1], tau)

    n, mesh = 18, cpu_mesh((2, 2))
    dense = random((n, n), "complex128")
    with dl.options(min_size=8):
        assert "not routed" not in plans(job, dl.shard(dense, mesh))
        for a in (np.triu(dense, -1), np.roll(np.eye(n, dtype=complex), 5, 0), dense):
            packed, tau, q = jax.device_get(jax.jit(job)(dl.shard(a, mesh)))
            checks.assert_hessenberg(a, np.triu(packed, -1), scipy.linalg.block_diag(1, q))
        large = abstract((512, 512), mesh, "x", "y")
        program = Program(lambda a: job(a)[0], large, out_shardings=large.sharding)
    assert program.largest_array <= 512**2 / 4
    assert_close((packed, tau), scipy.linalg.lapack.zgehrd(dense)[:2])


def test_a_product_of_fewer_reflectors_than_columns():
    (stored, tau), _ = scipy.linalg.qr(random((40, 12)), mode="raw")
    with dl.options(min_size=8):
        q = jax.jit(jax.lax.linalg.householder_product)(dl.shard(stored, cpu_mesh((2,))), tau[:5])
    assert_close(q, scipy.linalg.lapack.dorgqr(stored, tau[:5])[0])


def test_a_transformed_stock_function_is_not_mistaken_for_itself():
    a, mesh = random((8, 8, 8)) / 4, cpu_mesh((2,))
    with dl.options(min_size=8):
        x = jax.jit(jax.vmap(sl.expm, 2, 2))(dl.shard(a, mesh, jax.P("x")))
    assert_close(x, np.moveaxis(scipy.linalg.expm(np.moveaxis(a, 2, 0)), 0, 2))


@pytest.mark.slow
def test_example():
    example = Path(__file__).parents[1] / "examples/driven_chain.py"
    done = python(example, "--cpu-devices", 4)
    assert done.returncode == 0 and "gap" in done.stdout, done.stdout + done.stderr
