"""Where results lie: out_sharding, shard inside jit, uneven orders, stacks; and half precision."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from support import Program, abstract, cpu_mesh, with_extras

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import positive

# The matrices that each function returns.
CALLS = {
    "matmul": lambda a, **k: dl.matmul(a, a, **k),
    "solve": lambda a, **k: dl.solve(a, a, **k),
    "inv": dl.inv,
    "cholesky": dl.cholesky,
    "cho_factor": lambda a, **k: dl.cho_factor(a, **k)[0],
    "cho_solve": lambda a, **k: dl.cho_solve((a, False), a, **k),
    "solve_triangular": lambda a, **k: dl.solve_triangular(a, a, **k),
    "lu_factor": lambda a, **k: dl.lu_factor(a, **k)[0],
    "lu_solve": lambda a, **k: dl.lu_solve((a, jnp.arange(len(a))), a, **k),
    "qr": dl.qr,
    "lstsq": lambda a, **k: dl.lstsq(a, a, **k)[0],
    "pinv": dl.pinv,
    "eigh": lambda a, **k: dl.eigh(a, **k)[1],
    "svd": lambda a, **k: dl.svd(a, **k)[::2],
    "polar": dl.polar,
    "funmh": lambda a, **k: dl.funmh(a, jnp.exp, **k),
    "inverse_root": lambda a, **k: dl.inverse_root(a, 2, **k),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_matrix_takes_out_sharding_and_half_precision(name):
    a = abstract((16, 16), cpu_mesh((2, 2), explicit="xy"), "x", "y", dtype="bfloat16")

    def job(a):
        found, pull = jax.vjp(lambda a: CALLS[name](a, out_sharding=P("y", None)), a)
        return found, pull(found)[0]

    found, slope = jax.eval_shape(job, a)
    assert {(x.sharding.spec, x.dtype.name) for x in jax.tree.leaves(found)} == {
        (P("y", None), "bfloat16")
    }
    assert (slope.sharding.spec, slope.dtype) == (P("x", "y"), a.dtype)


@pytest.mark.parametrize("explicit", ["", "xy", "x"])
@pytest.mark.parametrize("shape", with_extras([(2, 4), (2, 3)], (2, 4)))
def test_out_sharding_gathers_nothing(shape, explicit):
    mesh, n = cpu_mesh(shape, explicit=explicit), 384
    specs = [P("y", "x"), P(("x", "y")), P(None, ("x", "y")), P(("y", "x"))]
    specs = specs[:1] if explicit == "x" else specs  # No dimension can have both kinds.

    def job(a):
        return [dl.cholesky(a, out_sharding=spec) for spec in specs], dl.matmul(
            a, a, out_sharding=specs[0]
        )

    large = abstract((4608, 4608), mesh, "x", "y")  # A small matrix's messages are padded.
    assert Program(job, large).largest_array <= 1.2 * large.size / mesh.size
    a = positive(n)
    factors, square = jax.jit(job)(dl.shard(a, mesh))
    for found, spec in zip([*factors, square], [*specs, specs[0]], strict=True):
        assert found.sharding.is_equivalent_to(NamedSharding(mesh, spec), 2)
    assert_close((factors, square), ([np.linalg.cholesky(a)] * len(specs), a @ a), 1e-12)


def test_out_sharding_for_each_matrix_and_from_the_host():
    mesh, a = cpu_mesh((2, 2)), positive(8)
    wanted = NamedSharding(mesh, P("x")), NamedSharding(mesh, P(None, "y"))
    q, r = dl.qr(a, out_sharding=wanted)
    assert (q.sharding, r.sharding) == wanted
    assert_close(np.asarray(q) @ np.asarray(r), a)


@pytest.mark.parametrize(("explicit", "n"), [("", 1021), ("xy", 1024)])
def test_shard_inside_jit(explicit, n):
    mesh, t = cpu_mesh((2, 4), explicit=explicit), np.linspace(0, 1, n)

    def job(t):
        a = dl.shard(jnp.exp(-abs(t[:, None] - t)) + jnp.eye(n), mesh)
        return dl.slogdet(a, assume_a="pos")[1]

    program = Program(job, x := dl.shard(t, mesh, P()))
    assert explicit or program.bytes_per_device < 2 * n * n
    assert jax.jit(lambda t: dl.shard(jnp.outer(t, t)[:8, :8], mesh))(x).sharding.spec == P(
        "x", "y"
    )
    assert_close(
        program.compiled(x), np.linalg.slogdet(np.exp(-abs(t[:, None] - t)) + np.eye(n))[1]
    )


def test_shard_of_a_constant_inside_jit():
    mesh = cpu_mesh((2, 2))
    assert jax.jit(lambda t: t * dl.shard(np.eye(4), mesh))(1.0).sharding.spec == P("x", "y")


def test_shard_under_an_eager_gradient():
    mesh = cpu_mesh((2, 2))
    assert_close(
        jax.grad(lambda a: (dl.shard(a, mesh) ** 2).sum())(np.ones((5, 6))), np.full((5, 6), 2.0)
    )


@pytest.mark.parametrize("explicit", ["", "xy"])
def test_an_uneven_result_is_not_replicated_in_silence(explicit):
    a = abstract((2053, 2053), cpu_mesh((2, 2), explicit=explicit))
    with pytest.warns(UserWarning, match=r"does not divide the shape \(2053, 2053\).*32.16 MiB"):
        jax.jit(dl.cholesky).lower(a)
    with warnings.catch_warnings(action="error"):
        jax.jit(lambda a: dl.slogdet(a, assume_a="pos")).lower(a)
        jax.jit(lambda a: 2 * a).lower(a)


@pytest.mark.parametrize(
    ("batch", "spec", "explicit"),
    [((8,), ("x", "y"), ""), ((3, 3), ("x", "y"), "xy"), ((2, 2), (("x", "y"), None), "")],
)
def test_a_stack_is_exchanged_for_whole_matrices(batch, spec, explicit):
    mesh, n = cpu_mesh((2, 2), explicit=explicit), 32
    a = positive(n) * np.arange(1, np.prod(batch) + 1).reshape(*batch, 1, 1)
    x = dl.shard(a, mesh, P(*[None] * len(batch), *spec))
    program = Program(lambda a: (dl.cholesky(a), dl.inverse_root(a, 2)), x)
    assert "distlinalg_window" not in program.text and program.largest_array <= 1.4 * a.size / 4
    factor, root = program.compiled(x)
    assert factor.sharding.is_equivalent_to(x.sharding, x.ndim)
    assert root.sharding.is_equivalent_to(x.sharding, x.ndim)
    assert_close(factor, np.linalg.cholesky(a))
    assert_close(np.asarray(root) @ a @ np.asarray(root), np.broadcast_to(np.eye(n), a.shape), 1e-9)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_computed_in_single(dtype):
    a = jnp.asarray(positive(64, condition=30), dtype)
    wide, (w, v) = a.astype("float32"), dl.eigh(a)
    assert w.dtype == v.dtype == dtype and dl.solve(a, wide).dtype == "float32"
    assert (
        dl.inverse_root(a, 4, ridge=np.float32(0.1))
        == dl.inverse_root(wide, 4, ridge=0.1).astype(dtype)
    ).all()
    assert dl.matmul(a, a, preferred_element_type="float32").dtype == "float32"
    assert dl.lu_factor(a)[1].dtype == "int32"


@pytest.mark.parametrize("explicit", ["", "xy"])
def test_kept_factors_take_out_sharding(explicit):
    mesh, a, spec = cpu_mesh((2, 2), explicit=explicit), positive(16), P("y", None)
    factors = dl.factorize(dl.shard(a, mesh), assume_a="pos")
    for found in (factors.inv(out_sharding=spec), factors.solve(np.eye(16), out_sharding=spec)):
        assert found.sharding.is_equivalent_to(NamedSharding(mesh, spec), 2)
        assert_close(found, np.linalg.inv(a))


def test_shard_inside_jit_warns_if_an_uneven_matrix_is_returned():
    mesh = cpu_mesh((2, 4))
    build = jax.jit(lambda t: dl.shard(t[:, None] - t, mesh))
    with pytest.warns(UserWarning, match="does not divide"):
        build.lower(abstract((8191,), mesh))
