import logging
import os
import threading

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh
from support import abstract, cpu_mesh, python

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _options, _plan
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.matrices import minij

FLAG = "--xla_backend_extra_options="


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"engin": "xla"}, "Valid: engine, block_size, precision, intercept, min_size, log"),
        ({"engine": "magma"}, "Valid: auto, cusolvermp, xla, local"),
        ({"block_size": 0}, "Valid: auto, a positive integer"),
        ({"block_size": 2.5}, "block_size=2.5"),
        ({"block_size": True}, "Invalid block_size"),
        ({"min_size": "auto"}, "Valid: a positive integer"),
        ({"log": None}, "Valid: on, off"),
    ],
)
def test_invalid_options(settings, message):
    with pytest.raises(ValueError, match=message):
        dl.options(**settings)


def test_blocks_nest_and_stay_on_their_thread():
    seen = []
    with dl.options(engine="xla", block_size=np.int64(4)), dl.options(block_size=8):
        thread = threading.Thread(target=lambda: seen.append(_options.current()))
        thread.start()
        thread.join()
        assert _options.current() == _options.Options(engine="xla", block_size=8)
    assert seen == [_options.current()] == [_options.Options()]


def test_flags(tmp_path):
    flags = (
        f"--xla_dump_to='a b' {FLAG}xla_other=1,xla_distlinalg_engine=xla,xla_distlinalg_min_size=7"
    )
    (tmp_path / "flags").write_text(flags.replace(" --", "\n--"))
    for value in (flags, str(tmp_path / "flags")):
        assert _options.parse_flags(value) == _options.Options(engine="xla", min_size=7)


OURS = FLAG + "xla_distlinalg_min_size=7"


@pytest.mark.parametrize(
    ("flags", "found"),
    [
        (f"--xla_dump_to=/tmp/it's {OURS}", True),
        (f'--xla_dump_to=a"b {OURS} --xla_dump_hlo_module_re=c"d', True),
        (f"--xla_dump_to=a\\ {OURS}", True),
        (f"--xla_dump_to='a\\' {OURS}", True),
        (f'--xla_dump_to="a\\" \\\\"{OURS}', True),
        (f"\n\t{OURS} --xla_dump_to='never closed", True),
        (f"{OURS},xla_other=it's --xla_dump_to=\\", True),
        (f'{FLAG}"xla_other=a b,xla_distlinalg_min_size=\\7"', True),
        (f"{FLAG}xla_distlinalg_min_size=seven {OURS}", True),
        (f"--xla_dump_to=\udcff\xa0x {OURS}", True),
        (f"--xla_dump_to='a {OURS}'", False),
        (f'--xla_dump_to="a\\" {OURS}', False),
        (f"--xla_dump_to=a stray {OURS}", False),
        ("", False),
        (" ", False),
        ("/no/such/file", False),
        ("/", False),
    ],
)
def test_flags_are_split_as_xla_splits_them(tmp_path, flags, found):
    (tmp_path / "it's").write_bytes(os.fsencode(flags))
    for value in (flags, str(tmp_path / "it's")):
        assert _options.parse_flags(value).min_size == (7 if found else 4096)


def test_flags_reach_the_plan():
    code = "import numpy; from jax_plugins import distlinalg as dl; dl.cholesky(numpy.eye(9))"
    settings = "xla_distlinalg_engine=xla,xla_distlinalg_block_size=3,xla_distlinalg_log=on"
    done = python("-c", code, XLA_FLAGS=f"--xla_dump_hlo_module_re=it's {FLAG}{settings}")
    assert done.returncode == 0, done.stderr
    assert "engine: xla" in " ".join(done.stderr.split())
    assert "block size: 3 " in " ".join(done.stderr.split())


def test_bad_flag_stops_the_plugin_but_not_jax():
    code = """
import jax, jax.numpy as jnp
a = jax.device_put(jnp.eye(2), jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x")))
print(jnp.linalg.inv(a).sum())
from jax_plugins import distlinalg as dl
print(dl.explain(jnp.linalg.cholesky, a))
dl.cholesky(jnp.eye(2))
"""
    done = python("-c", code, XLA_FLAGS=FLAG + "xla_distlinalg_engin=xla", JAX_NUM_CPU_DEVICES="2")
    message = "Unknown option 'engin' in XLA_FLAGS (as xla_distlinalg_engin)"
    assert done.stdout.startswith("2.0\n") and f"not routed:       {message}" in done.stdout
    assert f"ValueError: {message}" in done.stderr and done.stderr.count("are not routed") == 1


def test_a_change_of_option_compiles_again(caplog):
    f = jax.jit(lambda a: dl.cholesky(a))
    with caplog.at_level(logging.WARNING):
        for engine in ("xla", "local", "xla"):
            with dl.options(engine=engine, log="on"):
                f(minij(6))
    assert [record.message.split()[3] for record in caplog.records] == ["xla", "local"]


def test_backward_pass_keeps_the_options_of_the_forward_pass():
    def loss(a):
        with dl.options(engine="xla", block_size=5):
            return dl.cholesky(a).sum() + dl.gaussian_logpdf(np.ones(12), 0, a)

    text = plans(jax.grad(loss), minij(12))
    assert text.count("engine:") == text.count("block size:       5\n") > 3


def test_named_engine_that_cannot_run_raises():
    with dl.options(engine="cusolvermp"), pytest.raises(RuntimeError, match="platform is cpu"):
        jax.jit(dl.cholesky).trace(minij(4)).lower(lowering_platforms=("cpu",))


@pytest.mark.parametrize(
    ("platform", "axes", "process_devices", "batch", "n", "engine", "grid"),
    [
        ("cuda", {"x": 8, "y": 8}, 1, (), 10**5, "cusolvermp", (8, 8)),
        ("cuda", {"x": 64}, 1, (), 10**5, "cusolvermp", (8, 8)),
        ("cuda", {"x": 2, "y": 1}, 1, (), 100, "cusolvermp", (2, 1)),
        ("cuda", {"x": 1, "y": 2}, 1, (), 100, "cusolvermp", (1, 2)),
        ("cuda", {"x": 2, "y": 4}, 8, (), 10**5, "xla", (2, 4)),
        ("cuda", {"x": 2, "y": 4}, 1, (6,), 10**4, "cusolvermp", (2, 2)),
        ("cuda", {"x": 2, "y": 4}, 1, (16,), 10**4, "local", (1, 1)),
        ("cuda", {"x": 2, "y": 4}, 1, (3,), 64, "local", (1, 1)),
        ("cuda", {}, 1, (), 10**4, "local", (1, 1)),
        ("tpu", {"x": 7}, 4, (), 10**4, "xla", (7, 1)),
    ],
)
def test_automatic_plans(platform, axes, process_devices, batch, n, engine, grid):
    machine, options = _plan.Machine(platform, axes, process_devices), _options.Options()
    known = {"batch": batch, "batch_axes": ((),) * len(batch), "open_axes": tuple(axes)}
    plan = _plan.place(_plan.Problem(_plan.Request(), machine, options, ((n, n),), **known))
    assert (plan.engine, (plan.grid.rows, plan.grid.cols)) == (engine, grid)


def test_explain_plans_a_run_too_large_to_make():
    a = abstract((2**19, 2**19), AbstractMesh((8, 8), ("x", "y")), "x", "y")
    text = plans(dl.solve, a, jax.ShapeDtypeStruct((2**19,), "float64"), assume_a="pos")
    for part in ("float64[524288, 524288]", "xla (", "8x8", "block size", "GiB per"):
        assert part in text


def test_explain_lists_every_operation_every_time():
    f = jax.jit(lambda a: dl.cholesky(dl.cholesky(a)))
    a = dl.shard(np.eye(16), cpu_mesh((2, 2)))
    assert [plans(f, a).count("cholesky(") for _ in range(2)] == [2, 2]
    assert dl.explain(lambda a: a, a).startswith("No operation")


def test_other_platforms_need_no_native_code():
    a = abstract((64, 64), AbstractMesh((2, 2), ("x", "y")), "x", "y", dtype="float32")
    f = jax.jit(jax.grad(lambda a: dl.gaussian_logpdf(np.ones(64, "float32"), 0, a)))
    text = f.trace(a).lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo.cholesky" in text and "@distlinalg" not in text
