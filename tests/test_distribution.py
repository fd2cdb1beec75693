"""Proofs, from compiled programs, that nothing is gathered."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from support import Program, abstract, cpu_mesh, with_extras

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import hermitian, minij

N = 1024
FUNCTIONS = {
    "cholesky": lambda a: dl.cholesky(a),
    "cho_solve": lambda a: dl.cho_solve(dl.cho_factor(a), np.ones(N)),
    "solve_triangular": lambda a: dl.solve_triangular(a, 2 * a, "T"),
    "solve": lambda a: dl.solve(a, np.ones((N, 3)), assume_a="pos"),
    "inv": lambda a: dl.inv(a, assume_a="pos"),
    "slogdet": lambda a: dl.slogdet(a, assume_a="pos").logabsdet,
    "gaussian_logpdf": lambda a: dl.gaussian_logpdf(np.ones((5, N)), 0, a),
}


def test_row_sharded_factor_is_the_triangle_of_ones():
    assert_close(dl.cholesky(dl.shard(minij(N), cpu_mesh((8,)))), np.tri(N), 1e-13)


@pytest.mark.parametrize("name", with_extras(FUNCTIONS, "cho_solve", "inv", "slogdet"))
@pytest.mark.slow
def test_no_array_is_much_larger_than_a_shard_up_to_second_derivatives(name):
    gradient = jax.value_and_grad(lambda a: (FUNCTIONS[name](a) ** 2).sum())
    a = abstract((N, N), cpu_mesh((8,)), "x")
    program = Program(lambda a, da: jax.jvp(gradient, (a,), (da,)), a, a)
    assert program.largest_array <= N * N // 8


@pytest.mark.parametrize("n", [1000, 1021])
def test_matrix_built_inside_jit_is_never_whole(n):
    def loss(length, x):
        kernel = jnp.exp(-((x[:, None] - x) ** 2) / length) + jnp.eye(n)
        return dl.gaussian_logpdf(x, 0, kernel)

    program = Program(jax.value_and_grad(loss), 1.0, abstract((n,), cpu_mesh((2, 4))))
    assert program.largest_array <= 1.2 * n * n / 8


def test_shared_matrix_is_not_copied_along_a_batch():
    def loss(a, b):
        return jax.vmap(lambda b: dl.solve(a, b, assume_a="pos"))(b).sum()

    mesh = cpu_mesh((2, 4))
    program = Program(jax.grad(loss), abstract((N, N), mesh, "x", "y"), abstract((20, N), mesh))
    assert program.largest_array <= N * N // 8


@pytest.mark.parametrize(
    ("shape", "spec"), [((2, 4), ("x", "y")), ((8,), ("x",)), ((2, 4), (("x", "y"),))]
)
def test_memory_per_device(shape, spec):
    a, shard = abstract((4096, 4096), cpu_mesh(shape), *spec), 4096 * 4096
    assert Program(dl.cholesky, a).bytes_per_device <= 4 * shard
    gradient = jax.grad(lambda a: dl.gaussian_logpdf(np.ones(4096), 0, a))
    assert Program(gradient, a).bytes_per_device <= 6 * shard


def test_program_does_not_grow_with_the_order():
    mesh = cpu_mesh((2, 4))
    small, large = (Program(dl.cholesky, abstract((n, n), mesh, "x", "y")) for n in (4096, 32768))
    assert large.text.count(" = ") <= 1.05 * small.text.count(" = ")


def batch_job(a):
    def loss(a):
        x = dl.solve(a, a[..., :1], assume_a="pos")
        logdet = dl.slogdet(a, assume_a="pos").logabsdet
        return x.sum() + logdet.sum() + dl.inv(a, assume_a="pos").sum() + dl.cholesky(a).sum()

    return dl.slogdet(a, assume_a="pos"), jax.grad(loss)(a)


@pytest.mark.parametrize(
    ("shape", "explicit", "spec", "n"),
    [
        ((8,), "", "x", 24),
        ((8,), "x", "x", 24),
        ((2, 4), "", "y", 24),
        ((2, 4), "xy", "y", 300),
        ((2, 4), "", ("x", "y"), 300),
    ],
)
def test_sharded_batch_needs_no_collective(shape, explicit, spec, n):
    program = Program(batch_job, abstract((16, n, n), cpu_mesh(shape, explicit=explicit), spec))
    assert program.collectives == []
    assert "distlinalg_batched_posv_v1" in program.text
    assert f"[16,{n},{n}]" not in program.text


@pytest.mark.parametrize("explicit", ["", "xy"])
@pytest.mark.parametrize("count", [16, 10])
def test_batch_of_known_determinants(count, explicit):
    mesh, host = cpu_mesh((2, 4), explicit=explicit), np.stack([minij(24)] * count)
    (sign, logdet), gradient = jax.jit(batch_job)(dl.shard(host, mesh))
    np.testing.assert_allclose(sign * np.exp(logdet), np.ones(count), rtol=1e-12)

    def stock(a):
        terms = jnp.linalg.solve(a, a[:, :1]), jnp.linalg.inv(a), jnp.linalg.cholesky(a)
        return sum(term.sum() for term in terms) + jnp.linalg.slogdet(a)[1]

    assert_close(gradient, np.stack([jax.grad(stock)(minij(24))] * count))


def general_batch_job(a):
    def loss(a):
        results = dl.inv(a), dl.solve(a, a[..., :1]), dl.slogdet(a).logabsdet, dl.polar(a)[0]
        return sum(x.sum() for x in results)

    return dl.det(a), jax.grad(loss)(a)


@pytest.mark.parametrize("explicit", with_extras(["", "xy"], ""))
@pytest.mark.parametrize("count", [16, 10])
@pytest.mark.slow
def test_batch_of_general_matrices(count, explicit):
    a = dl.shard(np.stack([minij(24)] * count), cpu_mesh((2, 4), explicit=explicit))
    det, gradient = jax.jit(general_batch_job)(a)
    assert_close(det, np.ones(count))
    assert_close(gradient, np.stack([jax.jit(general_batch_job)(minij(24))[1]] * count))
    if count == 16:
        assert Program(general_batch_job, a).collectives == []


def test_batched_factorizations_need_no_collective():
    def job(a):
        spectra = dl.eigh(a, b=a), dl.eigvalsh(a, subset_by_index=(1, 3)), dl.inverse_root(a, 2)
        return spectra, dl.lu_solve(dl.lu_factor(a), a), dl.qr(a), dl.lstsq(a, a), dl.pinv(a)

    program = Program(job, abstract((16, 24, 24), cpu_mesh((8,)), "x"))
    assert program.collectives == [] and "distlinalg_batched_hegvx_v1" in program.text


@pytest.mark.parametrize("count", [3, 8])
def test_batch_of_sharded_matrices_is_not_gathered(count):
    def loss(a):
        x = jax.jit(lambda a: dl.cho_solve(dl.cho_factor(a), np.ones(512)))(a)
        return x.sum() + dl.gaussian_logpdf(np.ones(512), 0, a).sum()

    a = abstract((count, 512, 512), cpu_mesh((2, 4)), None, "x", "y")
    assert Program(jax.grad(loss), a).largest_array <= count * 512 * 513 // 8


@pytest.mark.parametrize(
    ("name", "shards"), [("lu_factor", 3.07), ("qr", 4.14), ("eigh", 4.26), ("svd", 6.26)]
)
@pytest.mark.slow
def test_memory_of_the_factorizations(name, shards):
    program = Program(getattr(dl, name), abstract((4096, 4096), cpu_mesh((2, 4)), "x", "y"))
    assert program.bytes_per_device <= shards * 4096 * 4096
    assert program.largest_array <= 2 * 4096 * 4096 // 8


GRADIENTS = {
    "solve": (lambda a: dl.solve(a, np.ones(N))[0] + dl.slogdet(a)[1], (N, N)),
    "lu_factor": (lambda a: dl.lu_factor(a)[0], (N, N)),
    "qr": (lambda a: dl.qr(a).Q, (N, N // 2)),
    "tall qr": (lambda a: dl.qr(a).Q, (16 * N, 64)),
    "wide qr": (lambda a: dl.qr(a).R, (64, 16 * N)),
    "tall lu_factor": (lambda a: dl.lu_factor(a)[0], (16 * N, 64)),
    "tall lstsq": (lambda a: dl.lstsq(a, a[:, :2])[0], (16 * N, 64)),
    "wide pinv": (dl.pinv, (64, 16 * N)),
    "inverse_root": (lambda a: dl.inverse_root(a, 2), (N, N)),
}


@pytest.mark.parametrize(
    "name", with_extras(GRADIENTS, "lu_factor", "tall qr", "wide qr", "tall lu_factor", "wide pinv")
)
@pytest.mark.slow
def test_gradients_of_the_factorizations_stay_sharded(name):
    f, (m, n) = GRADIENTS[name]
    shards = 2 if name == "wide qr" else 1.3
    a = abstract((m, n), cpu_mesh((8,)), *(("x",) if m >= n else (None, "x")))
    assert Program(jax.grad(lambda a: (f(a) ** 2).sum()), a).largest_array <= shards * m * n / 8


@pytest.mark.parametrize(("precision", "most"), [("native", 6), ("auto", 15)])
def test_tall_skinny_qr_takes_a_few_small_collectives(precision, most):
    with dl.options(precision=precision):
        program = Program(dl.qr, abstract((2**20, 256), cpu_mesh((2, 4)), ("x", "y")))
    assert 0 < len(program.collectives) <= most and "all-to-all" not in program.collectives


def count_collectives(f, n):
    a = abstract((n, n), cpu_mesh((2, 4)), "x", "y")
    return int(plans(f, a).split(" collectives")[0].split()[-1])


def test_collectives_go_by_the_panel():
    with dl.options(block_size=256):
        # Three to a panel, three moves of 16 rounds, and info
        assert count_collectives(dl.cholesky, 4096) <= 3 * 16 + 3 * 16 + 2
    assert count_collectives(dl.eigh, 4096) <= 4096 / 8


def test_hessian_of_a_likelihood():
    da, x = hermitian((16, 16)), np.arange(16.0)
    a = dl.shard(minij(16), cpu_mesh((2, 2)), P("x", "y"))
    stock = jax.scipy.stats.multivariate_normal.logpdf

    def hessian(logpdf, a):
        f = lambda t, a: logpdf(x, t[0] * np.ones(16), t[1] * a + t[2] * da)
        both = lambda t, a: (jax.hessian(f)(t, a), jax.jacrev(jax.grad(f))(t, a))
        return jax.jit(both)(np.array([0.5, 2.0, 0.01]), a)

    assert_close(hessian(dl.gaussian_logpdf, a), hessian(stock, minij(16)))
