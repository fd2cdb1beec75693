"""Each routine on each engine, compiled for 8 GPUs that this machine need not have.

This takes JAX's CUDA plugin, which `tools/run gpu-plans` installs. Nothing is run.
"""

import re

import jax
import jax.scipy.linalg as sl
import numpy as np
import pytest
from jax.experimental import serialize_executable, topologies
from jax.sharding import Mesh
from support import Program, abstract

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._native import devices as hardware
from jax_plugins.distlinalg._plan import blocks, methods

pytestmark = pytest.mark.gpu_plans

N = 32768
H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84978434048
  clock_rate_ghz: 1.98 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 } device_description_str: "H100"
"""

# The function of (a, b), a's shape, cuSOLVERMp's routine, and the shards that each engine holds.
ROUTINES = {
    "matmul": (lambda a, b: dl.matmul(a, a), (N, N), None, 4.1),
    "cholesky": (lambda a, b: dl.cholesky(a), (N, N), "potrf", 3.4, 3.4),
    "solve_triangular": (dl.solve_triangular, (N, N), None, 1.1),
    "solve pos": (lambda a, b: dl.solve(a, b, assume_a="pos"), (N, N), "potrs", 2.25, 2.25),
    "inv pos": (lambda a, b: dl.inv(a, assume_a="pos"), (N, N), "potrf", 3.3, 3.3),
    "solve": (dl.solve, (N, N), None, 2.3),
    "qr": (lambda a, b: dl.qr(a), (N, N), "geqrf", 4.3, 5.3),
    "tall qr": (lambda a, b: dl.qr(a), (2**22, 256), None, 3.1),
    "eigh": (lambda a, b: dl.eigh(a), (N, N), "syevd", 4.2, 7.5),
    "svd": (lambda a, b: dl.svd(a), (N, N), None, 6.2),
    "schur": (lambda a, b: dl.schur(a), (N, N), None, 12),
    "lyapunov": (lambda a, b: dl.solve_discrete_lyapunov(a, a), (N, N), None, 12),
}


class GpuProgram(Program):
    # Buffers and collectives are settled before these steps, which take most of the time.
    options = (
        ("xla_gpu_autotune_level", 0),
        ("xla_gpu_enable_triton_gemm", False),
        ("xla_backend_optimization_level", 0),
        ("xla_gpu_disable_gpuasm_optimizations", True),
    )


@pytest.fixture(scope="module")
def mesh():
    jax.devices()  # which has JAX load its plugins
    topology = topologies.get_topology_desc("", "cuda", target_config=H100, topology="1x1x8")
    return Mesh(np.reshape(topology.devices, (2, 4)), ("x", "y"))


@pytest.mark.parametrize(
    ("engine", "name"),
    [
        (e, name)
        for name, row in ROUTINES.items()
        for e in ("xla", "cusolvermp")[: 1 + bool(row[2])]
    ],
)
def test_nothing_is_gathered(monkeypatch, mesh, engine, name):
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    f, (m, n), routine, *shards = ROUTINES[name]
    a = abstract((m, n), mesh, *(("x", "y") if m == n else [("x", "y")]))
    with dl.options(engine=engine):
        program = GpuProgram(lambda a, b: f(a, b), a, abstract((m,), mesh))
    assert program.largest_array <= 1.01 * m * n / 8
    assert program.bytes_per_device <= shards[engine == "cusolvermp"] * m * n
    assert 0 < len(program.collectives) < 300
    assert (f"distlinalg_mp_{routine}_v1" in program.text) == (engine == "cusolvermp")


@pytest.mark.parametrize(("f", "operands"), [(dl.expm, 1), (dl.solve_sylvester, 3)])
def test_twelve_shards_where_an_index_is_as_large_as_an_entry(mesh, f, operands):
    with dl.options(engine="xla"):
        program = GpuProgram(f, *[abstract((N, N), mesh, "x", "y", dtype="float32")] * operands)
    assert program.largest_array <= 1.01 * N * N / 8
    assert program.bytes_per_device <= 12 * 4 * N * N / 8


@pytest.mark.parametrize("name", ["solve", "tall qr"])
def test_no_scatter_in_complex128_becomes_a_loop(monkeypatch, mesh, name):
    monkeypatch.setattr(methods, "fits", lambda *_: True)
    f, (m, n), *_ = ROUTINES[name]
    a = abstract((m, n), mesh, *(("x", "y") if m == n else [("x", "y")]), dtype="complex128")
    with dl.options(engine="xla"):
        program = GpuProgram(lambda a, b: f(a, b), a, abstract((m,), mesh, dtype="complex128"))
    loops = re.findall(r' while\(.*op_name="([^"]*)"', program.text)
    assert loops and not any(loop.endswith("/scatter") for loop in loops)


def test_a_sharded_batch_has_no_collective(mesh):
    def job(a):
        systems = dl.solve(a, a, assume_a="pos"), dl.inv(a), dl.matmul(a, a)
        return systems, dl.qr(a), dl.eigh(a, b=a), dl.svd(a)

    program = GpuProgram(job, abstract((16, 64, 64), mesh, ("x", "y")))
    assert program.collectives == [] and "[16,64,64]" not in program.text


@pytest.mark.parametrize(("engine", "devices"), [("auto", 1), ("cusolvermp", 8)])
def test_no_large_lu_goes_to_a_library_that_can_hang(monkeypatch, mesh, engine, devices):
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    a = abstract((4096, 4096), Mesh(mesh.devices.ravel()[:devices], ("x",)), "x")
    with dl.options(engine=engine):
        text = jax.jit(lambda a: (dl.lu_factor(a), dl.inv(a))).lower(a).as_text()
    assert set(re.findall(r"@(\w*getrf)", text)) == {"distlinalg_window_getrf"}


@pytest.mark.parametrize(("devices", "n"), [(8, 4096), (8, 64), (1, 4096)])
def test_stock_calls_that_jax_has_only_on_cpus(mesh, devices, n):
    a = abstract((n, n), Mesh(mesh.devices.ravel()[:devices], ("x",)), "x")
    with dl.options(engine="xla" if devices > 1 else "auto"):
        mapped = (lambda a, f=f: jax.vmap(f)(a[None]) for f in (sl.schur, sl.hessenberg))
        for f in (sl.schur, sl.sqrtm, sl.hessenberg, jax.lax.linalg.hessenberg, *mapped):
            text = jax.jit(f).lower(a).as_text()
            assert "distlinalg" in text and "lapack" not in text
        assert "distlinalg" in sl.hessenberg.lower(a).as_text()  # as when it is called eagerly
    for f in (sl.schur, sl.hessenberg):
        with dl.options(intercept="off"), pytest.raises(NotImplementedError, match="intercept"):
            jax.jit(f).lower(a)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_general_matrices_where_one_gpu_takes_to_windows(monkeypatch, mesh, batch):
    monkeypatch.setattr(hardware, "memory_per_device", lambda platform: 2**36)

    def losses(a):
        results = dl.eig(a, left=True), dl.schur(a), dl.hessenberg(a), dl.qr(a, pivoting=True)[1]
        results += dl.logm(a), dl.expm(a), dl.solve_sylvester(a, a[..., :9, :9], a[..., :9])
        return sum(x.real.sum() for x in jax.tree.leaves(results))

    a = abstract((*batch, 1027, 1027), Mesh(mesh.devices.ravel()[:1], ("x",)))
    assert "chase_chain" in jax.jit(jax.grad(losses)).lower(a).as_text()


@pytest.mark.parametrize(
    ("m", "n", "dtype", "method"),
    [
        (2**17, 128, "complex64", "CholeskyQR"),
        (2**17, 256, "complex64", "jaxlib"),
        (4096, 512, "complex64", "Householder"),
        (2**17, 512, "float32", "CholeskyQR"),
        (2**17, 1024, "float32", "Householder"),
        (8192, 768, "float64", "CholeskyQR"),
        (8192, 1024, "float64", "jaxlib"),
    ],
)
def test_the_method_for_a_tall_qr_on_one_gpu(monkeypatch, mesh, m, n, dtype, method):
    monkeypatch.setattr(hardware, "memory_per_device", lambda platform: 2**36)
    monkeypatch.setattr(hardware, "on_hopper", lambda _: True)
    a = abstract((m, n), Mesh(mesh.devices.ravel()[:1], ("x",)), dtype=dtype)
    text = jax.jit(lambda a: dl.qr(a)).lower(a).as_text(debug_info=True)
    marks = {"CholeskyQR": "cholesky_qr", "Householder": "window_geqrf", "jaxlib": "cusolver_geqrf"}
    assert (
        next(name for name, mark in marks.items() if f"/{mark}" in text or f"{mark}_" in text)
        == method
    )


@pytest.mark.parametrize(
    ("shape", "own"), [((512, 512), True), ((500, 500), False), ((8, 512, 512), False)]
)
def test_the_method_for_substitution_on_one_gpu(monkeypatch, mesh, shape, own):
    monkeypatch.setattr(hardware, "on_hopper", lambda _: True)
    one = Mesh(mesh.devices.ravel()[:1], ("x",))
    t, b = abstract(shape, one), abstract((*shape[:-1], 1), one)
    text = jax.jit(lambda t, b: dl.solve_triangular(t, b)).lower(t, b).as_text()
    assert ("window_trsm" in text) == own


def test_no_scatter_becomes_a_loop_over_the_pivots(monkeypatch, mesh):
    monkeypatch.setattr(blocks, "_INTERCHANGE_COST", 1)
    with dl.options(engine="xla"):
        text = (
            jax.jit(dl.lu_factor)
            .lower(abstract((1024, 1024), mesh, "x", "y", dtype="complex128"))
            .as_text()
        )
    assert "scatter_rows" in text and not re.search(r"stablehlo.scatter.*\n.*complex<f64>", text)


def test_the_local_engine_in_a_loop(mesh):
    """A second spectral method runs in shard_map, where XLA:GPU crashes on an empty operand."""
    a = abstract((3, 16, 16), mesh, None, "x", "y")
    with dl.options(engine="local"):
        program = GpuProgram(lambda a: jax.lax.map(lambda x: (dl.svd(x), dl.eigh(x)), a), a)
    assert "all-gather" in " ".join(program.collectives)


def test_kernels_are_told_their_steps_and_the_program_can_be_cached(mesh):
    with dl.options(engine="xla"):
        program = GpuProgram(dl.lu_factor, abstract((N, N), mesh, "x", "y"))
    calls = [line for line in program.text.splitlines() if '"distlinalg_window_' in line]
    assert calls and all("steps = 16 " in line for line in calls)
    assert serialize_executable.serialize(program.compiled)[0]


def test_explain_compiles_for_the_gpus_of_its_arguments(mesh):
    def job(a):
        b = a @ a.T
        return dl.cho_factor(b)[0]

    a = abstract((N, N), mesh, "x", "y")
    with dl.options(engine="xla"):
        report, program = dl.explain(job, a), GpuProgram(job, a)
    assert "on 8 cuda devices" in report and report.fits is None
    assert report.peak_bytes - report.workspace_bytes == program.bytes_per_device
    assert {x.line for x in report.findings} == {job.__code__.co_firstlineno + 1}
