"""`explain` against the really compiled program, and the lines that it names."""

import copy
import doctest
import functools
import importlib
import linecache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import Program, abstract, command, cpu_mesh, with_extras

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _explanation
from jax_plugins.distlinalg._native import devices

N = 1024
WHOLE = 8 * N * N
MESH, EXPLICIT = cpu_mesh((2, 4)), cpu_mesh((2, 4), explicit="xy")
A = abstract((N, N), MESH, "x", "y")


def named(report):
    """Each finding's line of source, with the finding."""
    assert all(x.file == __file__ and f"{x.file}:{x.line}: " in report for x in report.findings)
    return {linecache.getline(x.file, x.line).strip(): x for x in report.findings}


def products(a):
    b = a @ a.T
    return dl.cholesky(b + b.T) @ a


def likelihood(a):
    return dl.gaussian_logpdf(jnp.ones(N), 0, a @ a.T)


def uneven(a):
    corner = a[1:, 1:]
    return dl.cholesky(corner)


def typed(a):
    return dl.cholesky(jnp.matmul(a, a.T, out_sharding=NamedSharding(EXPLICIT, P("x", "y"))))


PROGRAMS = {
    "products": (products, A),
    "gradient": (jax.grad(likelihood), A),
    "uneven": (uneven, A),
    "explicit": (typed, abstract((N, N), EXPLICIT, "x", "y")),
    "routed": (jnp.linalg.cholesky, A),  # whose result is replicated, as stock JAX's is
    "eigh": (lambda a: dl.eigh(a @ a.T), A),
    "one device": (products, jax.ShapeDtypeStruct((N, N), "float64")),
}


@pytest.mark.parametrize("name", with_extras(PROGRAMS, "eigh"))
def test_the_peak_is_the_compiled_programs(name):
    f, a = PROGRAMS[name]
    with dl.options(min_size=N):
        report, program = dl.explain(f, a), Program(f, a)
    assert report.compiled and report.fits is True and "fits:             yes" in report
    buffers = report.peak_bytes - report.workspace_bytes
    assert buffers == pytest.approx(program.bytes_per_device, rel=0.01)
    assert report.workspace_bytes <= 0.2 * buffers
    if name == "products":
        assert 'intercept="all"' in named(report)["b = a @ a.T"].remedy
        with dl.options(min_size=N):
            assert dl.explain(f, abstract(a.shape, MESH.abstract_mesh, "x", "y")) == report
        assert f"min_size={N}" in dl.explain(f, a)
    if name == "uneven":
        ((line, finding),) = named(report).items()
        assert line == "return dl.cholesky(corner)" and finding.kind == "result"
        assert "Pad" in finding.remedy and "dl.factorize" in finding.remedy


def test_the_remedy_for_a_product_works():
    with dl.options(intercept="all", min_size=N):
        report, program = dl.explain(products, A), Program(products, A)
    assert report.peak_bytes == pytest.approx(program.bytes_per_device, rel=0.01)
    assert not report.findings


def test_a_jitted_function_is_explained_as_it_would_run(monkeypatch):
    def job(a, scale):
        return dl.matmul(scale * a, a)

    f = jax.jit(job, donate_argnums=0, static_argnames="scale", out_shardings=A.sharding)
    f.lower(A, scale=2)  # JAX's cache must not answer for it,
    report = dl.explain(functools.partial(f, scale=2), A)
    assert [x.name for x in report.operations] == ["matmul"] and not report.findings
    program = Program(lambda a: job(a, 2), A, donate_argnums=0)
    assert report.peak_bytes == pytest.approx(program.bytes_per_device, rel=0.01)
    assert "results 0 B" in report

    g, loaded = jax.jit(lambda a: dl.matmul(a, a), out_shardings=NamedSharding(MESH, P())), []
    monkeypatch.setattr(devices, "load_libraries", lambda *x: loaded.append(x))
    assert [x.kind for x in dl.explain(g, A).findings] == ["result"] and not loaded
    g.lower(A)  # and nor must it answer for the real program.
    assert loaded


def test_a_mesh_that_is_not_there():
    n, mesh = 2**19, AbstractMesh((8, 8), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
    a, b = abstract((n, n), mesh, "x", "y"), jax.ShapeDtypeStruct((n, 8), "float64")
    report = dl.explain(dl.solve, a, b, assume_a="pos")
    assert report.compiled and "on 64 cpu devices" in report and not report.findings
    assert 2 < report.peak_bytes / (8 * n * n / 64) < 2.5
    assert report.fits is False and "fits:             no" in report
    (solve,) = report.operations
    assert (solve.engine, solve.grid, solve.operands[0].shape) == ("xla", (8, 8), (n, n))
    assert solve.steps[0].name == "potrf" and solve.bytes_exchanged and str(solve) in report


def test_planted_gathers():
    def helper(x):
        return jnp.sort(x.ravel())[7]

    def job(a, replicated):
        b = a + 1
        c = jax.lax.with_sharding_constraint(jnp.cos(a), NamedSharding(MESH, P()))
        d = jax.lax.fori_loop(0, 3, lambda _, x: x @ a, b)
        e = replicated.max(0)
        with dl.options(engine="local"):
            f = dl.cholesky(a * 2)
        return jax.jit(helper)(b), jnp.fft.fft2(c)[1, 1], d, e, f.sum()

    found = named(dl.explain(job, A, abstract((N, N), MESH)))
    expected = {
        "return jnp.sort": ("gathered", "with_sharding_constraint"),
        "c = ": ("gathered", "asks for it"),
        "d = ": ("gathered", "dl.matmul"),
        "e = ": ("argument", "dl.shard"),
        "f = ": ("gathered", 'engine="auto"'),
    }
    for start, (kind, remedy) in expected.items():
        (finding,) = (x for line, x in found.items() if line.startswith(start))
        assert (finding.kind, finding.shape) == (kind, (N, N)) and remedy in finding.remedy
        assert WHOLE / 4 <= finding.bytes_per_device <= WHOLE
    assert not any(line.startswith("b = ") for line in found)


@pytest.mark.parametrize(
    ("mesh", "constrain"),
    [(MESH, jax.lax.with_sharding_constraint), (EXPLICIT, jax.sharding.reshard)],
)
def test_a_constraint_is_named_and_not_its_neighbours(mesh, constrain):
    def job(a):
        b = jnp.cos(a)
        b = b + 1
        c = constrain(b, NamedSharding(mesh, P()))
        return jnp.sin(c).sum()

    (line,) = named(dl.explain(job, abstract((N, N), mesh, "x", "y")))
    assert line.startswith("c = ")


def test_an_array_that_nothing_shards():
    def job(x):
        k = jnp.exp(x[:, None] - x)
        return jnp.linalg.cholesky(k)[-1]

    ((line, finding),) = named(dl.explain(job, abstract((N,), MESH))).items()
    assert line.startswith(("k = ", "return")) and finding.bytes_per_device == WHOLE


CLEAN = {
    "solve": lambda a, b: dl.solve(dl.matmul(a, a), b, assume_a="pos"),
    "lu": lambda a, b: dl.solve(a, b),
    "gradient": lambda a, b: jax.grad(lambda a: dl.gaussian_logpdf(b[:, 0], 0, a))(a),
    "qr": lambda a, b: dl.lstsq(a, b)[0],
    "eigh": lambda a, b: dl.eigh(a),
    "svd": lambda a, b: dl.svd(a),
}


@pytest.mark.parametrize("name", with_extras(CLEAN, "lu", "gradient", "qr", "eigh", "svd"))
def test_a_clean_program_has_no_finding(name):
    n = 8192
    report = dl.explain(CLEAN[name], abstract((n, n), MESH, "x", "y"), abstract((n, 64), MESH))
    assert report.compiled and report.findings == ()


@pytest.mark.parametrize("n", [16, N])
def test_a_sharded_call_that_is_too_small_to_be_routed(n):
    def job(a):
        b = a + 1
        return jnp.linalg.eigh(b)[0]

    report = dl.explain(job, abstract((n, n), MESH, "x", "y"))
    ((line, finding),) = named(report).items()
    assert "eigh(b)" in line and "too small to be routed" in finding.remedy
    assert f"min_size={n})" in finding.remedy and report.operations[0].engine is None
    assert report.workspace_bytes == 2 * 8 * n * n  # LAPACK's, for syevd


def test_workspace_is_the_largest_operations_and_counts_against_the_memory(monkeypatch):
    a = jax.ShapeDtypeStruct((N, N), "float64")
    report = dl.explain(lambda a: (dl.eigh(a), dl.svd(a)), a)
    assert sorted(x.workspace_bytes for x in report.operations) == [2 * WHOLE, 4 * WHOLE]
    assert report.workspace_bytes == 4 * WHOLE and "native workspace: about 32 MiB" in report
    peak = dl.explain(jnp.linalg.eigh, a).peak_bytes
    for memory, fits in (peak, True), (peak - 1, False), (0, None):
        monkeypatch.setattr(devices, "memory_per_device", lambda _, memory=memory: memory)
        assert dl.explain(jnp.linalg.eigh, a).fits is fits


@pytest.mark.parametrize(("n", "taken"), [(4096, 1.5 * 2 * 4 * 4096**2), (2**15, 768 * 2**20)])
def test_a_tensor_core_products_workspace(monkeypatch, n, taken):
    monkeypatch.setattr(devices, "on_hopper", lambda _: True)
    a = jax.ShapeDtypeStruct((n, n), "float32")
    with _explanation.collect() as operations:
        jax.jit(lambda a: dl.matmul(a, a)).trace(a).lower(lowering_platforms=("cuda",))
    assert [x.workspace_bytes for x in operations] == [taken]


def test_what_cannot_be_compiled_gets_an_estimate():
    unknown = jax.ffi.ffi_call("no_such_target", jax.ShapeDtypeStruct((), "float64"))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 8, 8"), "float64")
    for f, a, reason in (unknown, A, "no_such_target"), (dl.cholesky, symbolic, "symbolic"):
        report = dl.explain(f, a)
        assert not report.compiled and report.fits is None and report.peak_bytes > 0
        assert "only an estimate" in report and reason in report


def test_callbacks_keys_and_copies():
    def job(key, a):
        jax.debug.callback(pytest.fail, a[0, 0])
        return jax.random.split(key), a + jax.random.normal(key, a.shape)

    report = copy.deepcopy(dl.explain(job, jax.random.key(0), A))
    assert report.compiled and report.startswith("No operation") and not report.findings
    with pytest.raises(TypeError, match="needs a function"):
        dl.explain(np.eye(2))


def test_the_docstrings_examples():
    module = importlib.import_module("jax_plugins.distlinalg._api.explain")
    failed, tried = doctest.testmod(module, extraglobs={"dl": dl, "jnp": jnp, "np": np})
    assert tried and not failed


def test_one_process_of_two_explains_alone():
    done = command(
        "launch", "-n", 2, "--cpu", Path(__file__).parent / "ranks/alone.py", timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("explained") == 1 and done.stdout.count("agreed") == 2
    assert "have not come to" not in done.stderr
