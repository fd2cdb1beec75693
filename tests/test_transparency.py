"""A program cannot tell that its stock calls are routed, but by speed and memory."""

import logging

import jax
import jax.numpy as jnp
import jax.scipy.linalg as sl
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from support import Program, abstract, command, cpu_mesh, with_extras

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import positive, random
from jax_plugins.distlinalg._native import devices

N = 8
linalg = jnp.linalg


@pytest.fixture(autouse=True)
def _routing():
    with dl.options(min_size=N):
        yield


def compare(f, *arrays, **keywords):
    """Requires that f is routed, and gives the values, types and shardings of stock JAX."""
    assert "@distlinalg_" in jax.jit(f, **keywords).lower(*arrays).as_text()
    ours = jax.jit(f, **keywords)(*arrays)
    with dl.options(intercept="off"):
        stock = jax.jit(f, **keywords)(*arrays)
    assert_close(ours, stock)
    for x, y in zip(*map(jax.tree.leaves, (ours, stock)), strict=True):
        assert (jax.typeof(x), x.sharding) == (jax.typeof(y), y.sharding)


def some_calls(a, b):
    factor = linalg.cholesky(a)
    return factor, factor + b, sl.solve_triangular(factor, b[0], lower=True), 2 * b


def all_calls(a, b):
    u, s, vh = linalg.svd(a)
    return (
        *(linalg.cholesky(a), sl.cho_solve(sl.cho_factor(a), b), sl.solve_triangular(a, b)),
        *(sl.lu_factor(a), sl.lu(a), linalg.solve(a, b), linalg.inv(a), linalg.slogdet(a)),
        *(linalg.qr(a), linalg.qr(a, "raw"), abs(linalg.eigh(a)[1]), linalg.eigvalsh(a)),
        *(abs(u), s, abs(vh), linalg.pinv(a), linalg.lstsq(a, b[0])[0]),
    )


def gradients(a, b):
    return jax.grad(lambda a, b: (linalg.cholesky(a @ a.T) * b).sum(), (0, 1))(a, b)


@pytest.mark.parametrize(
    ("f", "spec"),
    [
        (some_calls, P()),
        (some_calls, P("x", "y")),
        (gradients, P()),
        *(
            pytest.param(f, spec, marks=pytest.mark.extra)
            for f in (all_calls, gradients)
            for spec in (P(None), P("x", "y"), P(None, ("y", "x")))
        ),
    ],
)
def test_results_are_sharded_as_stock(f, spec):
    mesh = cpu_mesh((2, 2))
    compare(f, dl.shard(positive(N), mesh, spec), dl.shard(random((N, N)), mesh, P("y")))


def test_an_eager_result_suits_a_later_jit():
    whole = NamedSharding(cpu_mesh((2, 2)), P())
    inverse = linalg.inv(jax.device_put(positive(N), whole))
    assert_close(
        jax.jit(jnp.trace, in_shardings=whole)(inverse), np.linalg.inv(positive(N)).trace()
    )


def test_results_that_the_program_shards_and_donates():
    mesh = cpu_mesh((2, 2))
    a = dl.shard(positive(N), mesh)
    shardings = a.sharding, None, NamedSharding(mesh, P(None, "x"))
    compare(lambda a: (linalg.cholesky(a),) * 3, a, out_shardings=shardings)
    assert_close(jax.jit(linalg.cholesky, donate_argnums=0)(a), np.linalg.cholesky(positive(N)))


@pytest.mark.parametrize("spec", [("x", "y"), ()])
def test_a_result_too_large_to_copy_stays_sharded(monkeypatch, spec):
    """Unless its operand is whole on each device as well."""
    monkeypatch.setattr(devices, "memory_per_device", lambda _: 2 * 8 * 512**2)

    def job(a):
        factor = linalg.cholesky(a)
        return factor, factor.sum(0)

    a = abstract((512, 512), cpu_mesh((2, 2)), *spec)
    program = Program(job, a)
    factor, sums = program.compiled.output_shardings
    assert factor.is_equivalent_to(a.sharding, 2) and sums.is_fully_replicated
    assert (program.largest_array < 512**2) == bool(spec)


def logdet(a):
    return 2 * jnp.log(linalg.cholesky(a).diagonal()).sum()


@jax.custom_vjp
def own_rule(a):
    return a.trace()


own_rule.defvjp(lambda a: (a.trace(), a), lambda a, g: (g * sl.solve_triangular(a, a.T),))


def partly_manual(a):
    def body(a):
        return lax.psum(jax.grad(logdet)(a[0]), "x") + linalg.inv(lax.psum(a[0], "x"))

    mapped = jax.shard_map(
        body, mesh=cpu_mesh((2, 2)), in_specs=P("x"), out_specs=P(), axis_names={"x"}
    )
    return mapped(jnp.stack([a, a + jnp.eye(N)]))


TRANSFORMED = {
    "vmap": lambda a: jax.vmap(lambda s: logdet(a + s * jnp.eye(N)))(jnp.arange(3.0)),
    "scan": lambda a: lax.scan(lambda a, _: (a + a, linalg.cholesky(a)), a, length=2),
    "cond": lambda a: lax.cond(a[0, 0] > 0, linalg.cholesky, jnp.negative, a),
    "custom_vjp": jax.grad(own_rule),
    "checkpoint": jax.grad(jax.checkpoint(logdet)),
    "shard_map": partly_manual,
    "jvp": lambda a: jax.jvp(linalg.inv, (a,), (a,)),
    "effects": lambda a: (jax.debug.callback(len, a[0]), linalg.cholesky(a))[1],
}


@pytest.mark.parametrize("name", with_extras(TRANSFORMED, "jvp", "effects"))
def test_transformations(name):
    compare(TRANSFORMED[name], dl.shard(positive(N), cpu_mesh((2, 2))))


def test_export():
    a = dl.shard(positive(N), cpu_mesh((2, 2)))
    exported = jax.export.export(jax.jit(linalg.cholesky))(a)
    factor = exported.call(a)
    assert "@distlinalg_" in exported.mlir_module() and factor.is_fully_replicated
    assert_close(factor, np.linalg.cholesky(positive(N)))


def test_export_with_a_symbolic_shape():
    a = dl.shard(positive(N), cpu_mesh((2, 2)))
    b = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{N}, k"), a.dtype)
    x = jax.export.export(jax.jit(linalg.solve))(a, b).call(a, positive(N))
    assert x.is_fully_replicated
    assert_close(x, np.eye(N))


def test_where_every_axis_is_manual():
    a = np.stack([positive(N), 2 * positive(N)])
    mapped = jax.shard_map(linalg.inv, mesh=cpu_mesh((2,)), in_specs=P("x"), out_specs=P("x"))
    for f in (mapped, jax.pmap(linalg.inv)):
        assert "shard_map has taken every axis" in plans(f, a)
        assert_close(f(a), np.linalg.inv(a))


def test_explain_says_why_a_call_is_not_routed():
    mesh = cpu_mesh((2, 2))
    a = abstract((N, N), mesh, "x", "y")
    by_qr = lax.linalg.SvdAlgorithm.QR
    for f, x, options, reason in [
        (linalg.cholesky, positive(N), {}, "the program has one device"),
        (linalg.cholesky, a, {"min_size": 9}, "the matrix is smaller than min_size=9"),
        (linalg.cholesky, a, {"intercept": "off"}, "the intercept option is off"),
        (linalg.cholesky, a, {"engine": "local"}, "the engine option is local"),
        (linalg.cholesky, a, {"engine": "cusolvermp"}, 'engine="cusolvermp" needs one process'),
        (linalg.cholesky, abstract((4, N, N), mesh, "x"), {}, "a batch of small matrices"),
        (linalg.qr, abstract((N, N), cpu_mesh((2,), explicit="x")), {}, "the mesh has Explicit"),
        (lambda a: lax.linalg.svd(a, algorithm=by_qr), a, {}, "it names an algorithm"),
        (lax.linalg.tridiagonal, a, {}, "the plugin has no such routine"),
    ]:
        with dl.options(**options):
            _, row = plans(f, x).splitlines()
        assert row.startswith(f"  not routed:       {reason}")
    assert "engine:" in plans(lambda a: lax.linalg.eigh(a, subset_by_index=(0, N)), a)
    assert "not routed" not in plans(dl.qr, positive(N))  # though it may call JAX's routines


def test_a_program_on_which_xla_would_abort_is_not_routed():
    mesh, a = cpu_mesh((2, 3)), positive(12)

    def job(a, b):
        return linalg.cholesky(a) + b

    blocks, columns = dl.shard(a, mesh), dl.shard(a, mesh, P(None, ("x", "y")))
    assert "not routed" not in plans(job, blocks, blocks)
    assert "not routed:       XLA cannot reshard" in plans(job, blocks, columns)
    assert_close(jax.jit(job)(blocks, columns), np.linalg.cholesky(a) + a)


def test_a_missing_library_leaves_stock_calls_working(monkeypatch, caplog):
    def missing(plan, platform):
        raise RuntimeError("The library did not load. Install it.")

    monkeypatch.setattr(devices, "load_libraries", missing)
    a = dl.shard(positive(N), cpu_mesh((2, 2)))
    with caplog.at_level(logging.WARNING):
        assert_close(jax.jit(lambda a: linalg.inv(a))(a), np.linalg.inv(positive(N)))
    assert caplog.text.count("Install it") == 1
    assert "not routed:       The library did not load" in plans(linalg.inv, a)
    with pytest.raises(RuntimeError, match="Install it"):
        jax.jit(lambda a: dl.inv(linalg.cholesky(a)))(a)


def test_across_processes(tmp_path):
    (tmp_path / "rank.py").write_text("""
import time, jax, numpy as np
from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _agreement
from jax_plugins.distlinalg._native import devices
mesh, a = dl.make_mesh(), np.eye(8, dtype="float32") + 1

def factor(spec):
    with dl.options(min_size=8):
        lowered = jax.jit(lambda a: jax.numpy.linalg.cholesky(a + a)).lower(dl.shard(a, mesh, spec))
    result = np.asarray(lowered.compile()(dl.shard(a, mesh, spec)))
    np.testing.assert_allclose(result, np.linalg.cholesky(a + a), atol=1e-5)
    print("routed" if "@distlinalg_" in lowered.as_text() else "stock")

factor(jax.P())
factor(jax.P("x", "y"))
if jax.process_index() == 1:
    devices.load_libraries = lambda *_: 1 / 0
factor(jax.P("x", "y"))

# A process that fails after the other has stopped waiting must not go its own way.
_agreement.PATIENCE = 0.2
store = _agreement.private.distributed_store()[0]
try:
    if jax.process_index() == 1:
        store.blocking_key_value_get("gone ahead", 100_000)
    with dl.options(min_size=8):
        jax.jit(lambda a: jax.numpy.linalg.cholesky(a)).lower(jax.ShapeDtypeStruct(
            (12, 12), "float32", sharding=jax.NamedSharding(mesh, jax.P())))
    store.key_value_set("gone ahead", "yes")
except RuntimeError as error:
    print("raised" if "Processes [0] have gone on" in str(error) else error)
""")
    done = command("launch", "-n", 2, "--cpu", tmp_path / "rank.py")
    assert done.returncode == 0, done.stderr
    assert [done.stdout.count(word) for word in ("routed", "stock", "raised")] == [4, 2, 1]
