"""Any mesh, any PartitionSpec, any shape."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from support import Program, cpu_mesh

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.checks import (
    assert_close,
    assert_factors,
    assert_lu,
    assert_orthonormal,
    assert_product,
    assert_solves,
)
from jax_plugins.distlinalg._conformance.matrices import adjoint, minij, positive, random

CASES = {
    "rows of a 1-D mesh": ((8,), "", None, P("x")),
    "columns of a 1-D mesh": ((3,), "", None, P(None, "x")),
    "swapped axes": ((2, 4), "", None, P("y", "x")),
    "partly replicated": ((2, 4), "", None, P("y")),
    "three axes": ((2, 2, 2), "", None, P(("z", "x"), "y")),
    "a shuffled subset": ((2, 3), "", [6, 1, 4, 0, 7, 2], P("x", "y")),
    "explicit": ((2, 4), "xy", None, P("x", "y")),
    "explicit, partly replicated": ((4, 2), "xy", None, P(None, "x")),
    "mixed": ((2, 2, 2), "y", None, P("x", ("y", "z"))),
}


def same_sharding(x, y):
    return x.sharding.is_equivalent_to(y.sharding, x.ndim)


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_are_sharded_like_the_input(case):
    shape, explicit, order, spec = CASES[case]
    mesh = cpu_mesh(shape, explicit=explicit, order=order)
    host, sides = positive(24), random((24, 24))
    a, b = dl.shard(host, mesh, spec), dl.shard(sides, mesh, spec)

    def f(a, b):
        results = dl.cholesky(a), dl.solve(a, b, assume_a="pos"), dl.inv(a, assume_a="pos")
        return sum(r.sum() for r in results) + dl.gaussian_logpdf(sides[0], 0, a), results

    def stock(a, b):
        results = jnp.linalg.cholesky(a), jnp.linalg.solve(a, b), jnp.linalg.inv(a)
        energy = sides[0] @ jnp.linalg.solve(a, sides[0]) + jnp.linalg.slogdet(a)[1]
        return sum(r.sum() for r in results) - energy / 2, results

    got = jax.jit(jax.grad(f, has_aux=True))(a, b)
    assert_close(got, jax.jit(jax.grad(stock, has_aux=True))(host, sides))
    assert all(same_sharding(x, a) for x in jax.tree.leaves(got))


@pytest.mark.parametrize("explicit", ["", "xy"])
def test_eager(explicit):
    mesh = cpu_mesh((2, 4), explicit=explicit)
    a, b = dl.shard(minij(16), mesh, P(("x", "y"))), np.ones(16)
    factor, lower = dl.cho_factor(a)
    assert same_sharding(factor, a) and not a.is_deleted()
    assert_close(dl.cho_solve((factor, lower), b), np.eye(16)[0])
    with jax.set_mesh(mesh):
        gradient = jax.grad(lambda a: dl.slogdet(a, assume_a="pos").logabsdet)(a)
    assert same_sharding(gradient, a)
    assert_close(gradient, np.linalg.inv(minij(16)))


def test_without_jit():
    a = dl.shard(minij(8), cpu_mesh((2,)))
    with jax.disable_jit():
        assert_close(dl.cholesky(a), np.tri(8))


@pytest.mark.parametrize(
    ("a", "b"), [((0, 0), (0,)), ((4, 4), (4, 0)), ((0, 4, 4), (4, 2)), ((4, 4), (0, 4, 2))]
)
@pytest.mark.parametrize("engine", ["xla", "local"])
def test_empty(a, b, engine):
    host, b = np.broadcast_to(np.eye(a[-1]), a), np.ones(b)

    def everything(a):
        x, info = dl.solve(a, b, assume_a="pos", with_info=True)
        gradient = jax.grad(lambda a: dl.solve(a, b, assume_a="pos").sum())(a)
        other = dl.cho_solve(dl.cho_factor(a), b)
        return x, other, dl.inv(a, assume_a="pos"), dl.slogdet(a, assume_a="pos"), info, gradient

    x = np.linalg.solve(host, b)
    with dl.options(engine=engine):
        got = jax.jit(everything)(dl.shard(host, cpu_mesh((2, 4))))
    assert_close(got, (x, x, host, np.linalg.slogdet(host), np.zeros(a[:-2]), 0 * host))


@pytest.mark.parametrize(
    ("shape", "m", "n", "block"),
    [
        ((3,), 10, 31, 4),
        ((3, 2), 2, 2, 1),
        pytest.param((7,), 23, 17, 3, marks=pytest.mark.extra),
        pytest.param((5,), 103, 3, 2, marks=pytest.mark.extra),
    ],
)
@pytest.mark.slow
def test_factorizations_on_odd_meshes(shape, m, n, block):
    host = random((m, n), "complex128")
    gram = host @ adjoint(host) if m < n else adjoint(host) @ host

    def everything(a, gram):
        return dl.lu_factor(a), dl.qr(a), dl.polar(a), dl.eigh(gram)

    with dl.options(block_size=block), jax.set_mesh(cpu_mesh(shape)):
        lu, (q, r), polar, (w, v) = jax.device_get(jax.jit(everything)(host, gram))
    assert_lu(host, *lu)
    assert_close(polar, scipy.linalg.polar(host))
    assert_product(host, q, r)
    assert_product(gram, v, np.diag(w), adjoint(v))
    assert_orthonormal(q)
    assert_orthonormal(v)


@pytest.mark.parametrize(("explicit", "spec"), [("", P("y", "x")), ("xy", P(None, ("x", "y")))])
@pytest.mark.slow
def test_factors_are_sharded_like_the_input(explicit, spec):
    a = dl.shard(random((8, 8)), cpu_mesh((2, 4), explicit=explicit), spec)

    def factors(a):
        return dl.lu_factor(a)[0], dl.inv(a), *dl.qr(a), dl.eigh(a)[1], dl.pinv(a, hermitian=True)

    shardings = jax.jit(factors).lower(a).compile().output_shardings
    assert all(sharding.is_equivalent_to(a.sharding, 2) for sharding in shardings)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (0, 2, 2)])
def test_empty_factorizations(shape):
    def everything(module, a):
        square = (
            [module.eigh(a), module.slogdet(a), module.inv(a)] if shape[-1] == shape[-2] else []
        )
        return *square, module.qr(a, "complete"), module.svd(a), module.pinv(a)

    got = jax.jit(lambda a: everything(dl, a))(dl.shard(np.ones(shape), cpu_mesh((2, 4))))
    assert_close(got, everything(np.linalg, np.ones(shape)))


def test_batch_that_is_constrained_unevenly():
    sharding, a = NamedSharding(cpu_mesh((2, 2)), P("x", "y")), positive(8, batch=(3,))
    f = jax.jit(lambda a: dl.cholesky(jax.lax.with_sharding_constraint(a, sharding)))
    assert_factors(a, np.asarray(f(a)))


@pytest.mark.slow
def test_zero_tiny_and_infinite_problems_on_8_devices():
    mesh, spoiled = cpu_mesh((2, 4)), np.ones((3, 3))
    w, v = jax.device_get(dl.eigh(dl.shard(np.zeros((64, 64)), mesh)))
    assert not w.any()
    assert_orthonormal(v)
    shards = dl.eigvalsh(dl.shard(np.array([[3.0]]), mesh)).addressable_shards
    assert [shard.data.tolist() for shard in shards] == [[3]] * 8
    spoiled[0, 0] = np.inf
    for a in (spoiled, dl.shard(spoiled, mesh)):
        assert all(np.isnan(x).all() for x in dl.svd(a))


def test_vector_solution_is_sharded_like_b():
    mesh = cpu_mesh((2, 4))
    b = dl.shard(np.ones(8), mesh, P("x"))
    assert same_sharding(dl.solve_triangular(dl.shard(minij(8), mesh), b), b)


def test_strict_promotion_and_reduced_axes():
    mesh = cpu_mesh((2, 2), explicit="xy")
    a = jax.device_put(minij(10), NamedSharding(mesh, P("y", None, reduced={"x"})))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"), jax.set_mesh(mesh):
        inverse = dl.inv(a)
    assert_close(inverse, np.linalg.inv(minij(10)))


def test_context_mesh_serves_arrays_that_have_none():
    with jax.set_mesh(cpu_mesh((2, 4))):
        assert "2x4" in plans(lambda: dl.cholesky(jnp.eye(64)))
        assert_close(dl.cholesky(minij(16)), np.tri(16))
    assert "one device" in plans(lambda: dl.cholesky(jnp.eye(64)))


def test_shardings_that_only_jit_knows():
    sharding = NamedSharding(cpu_mesh((2, 4)), P("x", "y"))
    f = jax.jit(lambda a: dl.cho_solve(dl.cho_factor(a.T), np.ones(64)), in_shardings=sharding)
    assert_close(f(minij(64)), np.eye(64)[0])
    assert "[64,64]" not in f.lower(minij(64)).compile().as_text()


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("engine", ["auto", "xla"])
def test_inside_a_fully_manual_shard_map(check_vma, engine):
    mesh, a, b = cpu_mesh((2, 4)), positive(6, batch=(2,)), random((4, 6))

    def loss(solve):
        def body(a, b):
            return jax.lax.psum((solve(a[0], b[0]) ** 2).sum(), ("x", "y"))

        mapped = jax.shard_map(
            body, mesh=mesh, in_specs=(P("x"), P("y")), out_specs=P(), check_vma=check_vma
        )
        return jax.jit(jax.value_and_grad(mapped, (0, 1)))(a, b)

    with dl.options(engine=engine):
        assert_close(loss(lambda a, b: dl.solve(a, b, assume_a="pos")), loss(jnp.linalg.solve))


@pytest.mark.parametrize("explicit", ["", "xyz"])
def test_mesh_that_splits_batch_and_matrix(explicit):
    mesh, host, b = cpu_mesh((2, 2, 2), explicit=explicit), positive(16, batch=(4,)), random((16,))
    a = dl.shard(host, mesh, P("x", "y", "z"))
    f = jax.vmap(jax.value_and_grad(lambda a: dl.gaussian_logpdf(b, 0, a) + dl.cholesky(a).sum()))
    stock = jax.scipy.stats.multivariate_normal.logpdf
    g = jax.vmap(jax.value_and_grad(lambda a: stock(b, 0 * b, a) + jnp.linalg.cholesky(a).sum()))
    assert_close(jax.jit(f)(a), jax.jit(g)(host))
    text = plans(jax.vmap(dl.cholesky), a)
    assert "2x2 over y, z" in text and "2 groups over x" in text


def test_gradient_for_a_matrix_that_a_sharded_batch_shares():
    mesh, host, sides = cpu_mesh((2, 4), explicit="xy"), positive(16), random((6, 16, 2))
    a, b = dl.shard(host, mesh), dl.shard(sides, mesh, P("x"))
    loss = lambda a, b: (dl.solve(a, b, assume_a="pos") ** 2).sum()
    got = jax.jit(jax.grad(loss, (0, 1)))(a, b)
    assert_close(
        got, jax.grad(lambda a, b: (jnp.linalg.solve(a, b) ** 2).sum(), (0, 1))(host, sides)
    )


def test_meshes_alternate_100_times():
    solve = jax.jit(lambda a: dl.solve(a, np.ones(64)))
    matrices = [dl.shard(minij(64)[::-1], cpu_mesh(shape)) for shape in ((4, 1), (2, 2))]
    for a in matrices * 50:
        assert_close(solve(a), np.eye(64)[0])


def test_make_mesh():
    assert dl.make_mesh(devices=jax.devices("cpu")).shape == {"x": 2, "y": 4}
    assert dl.make_mesh((3, 1), devices=jax.devices("cpu")[:3]).auto_axes == ("x", "y")
    with pytest.raises(ValueError, match="product is the number of devices, 8"):
        dl.make_mesh((3, 3), devices=jax.devices("cpu"))


@pytest.mark.parametrize(
    ("shape", "spec"),
    [
        ((8, 8), P("x", "y")),
        ((6, 6), P("x", None)),
        ((7, 7), P(None, None)),
        ((16, 3), P(("x", "y"), None)),
        ((8,), P(("x", "y"))),
        ((16, 5, 5), P(("x", "y"), None, None)),
        ((10, 8, 8), P("x", "y", None)),
        ((), P()),
    ],
)
def test_shard_uses_the_axes_that_divide(shape, spec):
    host = np.asarray(random(shape))
    a = dl.shard(host, cpu_mesh((2, 4)))
    assert a.sharding.spec == spec
    np.testing.assert_array_equal(a, host)


def test_shard_reads_a_memmap_shard_by_shard(tmp_path):
    reads = []

    class Spy(np.memmap):
        def __getitem__(self, index):
            reads.append(super().__getitem__(index).shape)
            return super().__getitem__(index)

    minij(16).tofile(tmp_path / "a")
    a = dl.shard(Spy(tmp_path / "a", "float64", "r", shape=(16, 16)), cpu_mesh((2, 4)))
    np.testing.assert_array_equal(a, minij(16))
    assert reads == [(8, 4)] * 8


def test_shard_warns_of_a_large_replicated_array():
    with pytest.warns(UserWarning, match="does not divide"):
        dl.shard(np.zeros((1499, 1499)), cpu_mesh((2,)))


@pytest.mark.parametrize("explicit", ["", "xy"])
def test_reshardings_on_which_xla_would_abort(explicit):
    mesh, host, wide = cpu_mesh((2, 3), explicit=explicit), minij(12), random((12, 72))
    sides = [dl.shard(wide, mesh), dl.shard(wide[:, :18], mesh, P(None, ("x", "y")))]
    sides.append(dl.shard(wide[:, :12], mesh, P(("y", "x"))))
    solutions = jax.jit(lambda a, sides: [dl.solve_triangular(a, b) for b in sides])(
        dl.shard(host, mesh), sides
    )
    for x, b in zip(solutions, sides, strict=True):
        assert_solves(np.triu(host), np.asarray(x), np.asarray(b))
        assert same_sharding(x, b)


def test_function_of_a_batch_on_explicit_axes_with_no_mesh_in_context():
    a = dl.shard(np.stack([4 * np.eye(2)] * 2), cpu_mesh((2,), explicit="x"))
    root, slope = jax.jvp(lambda a: dl.inverse_root(a, 2), (a,), (a,))
    assert_close((root, slope), (np.asarray(a) / 8, np.asarray(a) / -16))


@pytest.mark.parametrize("engine", ["auto", "xla"])
def test_explicit_axes_on_one_device(engine):
    host, mesh = positive(4, batch=(3,)), cpu_mesh((1, 1), explicit="xy")
    with dl.options(engine=engine):
        assert_close(dl.inv(dl.shard(host, mesh, P("x", "y"))), np.linalg.inv(host))


@pytest.mark.parametrize(
    ("f", "shape"),
    [
        (dl.pinv, (192, 96)),
        (dl.pinv, (194, 99)),
        (lambda a: dl.matmul(a.T, a), (194, 96)),
        (lambda a: dl.qr(a, "raw")[0], (198, 99)),
    ],
)
def test_axes_that_change_places_gather_nothing(f, shape):
    host = random(shape)
    a = dl.shard(host, cpu_mesh((2, 3), explicit="xy"), P("x", "y"))
    program = Program(f, a)
    assert program.largest_array < host.size / 2
    assert_close(program.compiled(a), f(host))
