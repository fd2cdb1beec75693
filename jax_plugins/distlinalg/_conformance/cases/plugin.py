"""Discovery, registration and toggles."""

import os
import subprocess
import sys
import unittest
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ... import _api as dl
from ... import _native
from ..._api.explain import plans
from ..checks import assert_close
from ..configuration import Configuration, Skip
from ..matrices import minij
from ..registry import case


def _in_a_fresh_process(code: str, flags: str = "") -> str:
    """On one CPU device, so that it takes nothing from this process."""
    env = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags}
    command = [sys.executable, "-P", "-c", code]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return " ".join((done.stdout + done.stderr).split())


@case(level="quick", row="discovery", composite=True, distributed=True)
def jax_loads_the_plugin(on: Configuration) -> None:
    code = "import sys, jax; jax.devices(); print(*sys.modules)"
    assert _native.__name__ in _in_a_fresh_process(code).split(), "JAX did not find the entry point"


@case(level="quick", row="registration", composite=True, distributed=True)
def xla_knows_every_target(on: Configuration) -> None:
    if _native.default_platform() not in _native.PLATFORMS:
        raise Skip("this platform has no native targets")
    extension = _native.extension(_native.default_platform())
    names = extension.targets() | extension.batch_partitionable_targets()

    def call_all(x: jax.Array) -> list[Any]:
        return [jax.ffi.ffi_call(name, jax.typeof(x))(x) for name in names]

    jax.jit(call_all).lower(np.float32(0)).compile()  # This fails for an unknown one.


@case(level="quick", row="toggles", composite=True, distributed=True)
def flags_reach_the_plan(on: Configuration) -> None:
    code = "import numpy; from jax_plugins import distlinalg as dl; dl.cholesky(numpy.eye(9))"
    settings = (f"xla_distlinalg_{x}" for x in ("engine=xla", "block_size=3", "log=on"))
    log = _in_a_fresh_process(code, f"--xla_backend_extra_options={','.join(settings)}")
    assert "engine: xla" in log and "block size: 3 " in log, log


@case(level="quick", row="toggles", composite=True)
def options_reach_the_plan(on: Configuration) -> None:
    a = dl.shard(minij(8 * on.mesh.size), on.mesh)

    def plan(f: Any, **options: Any) -> str:
        with dl.options(**options):
            return " ".join(plans(f, a).split())

    distributed = on.engine != "local"
    assert f"engine: {on.engine} " in plan(dl.cholesky)
    assert ("block size: 5 " in plan(dl.cholesky, block_size=5)) == distributed
    for intercept, order in (("on", len(a)), ("on", len(a) + 1), ("off", 1)):
        routed = "engine:" in plan(jnp.linalg.cholesky, intercept=intercept, min_size=order)
        assert routed == (order == len(a) and distributed and on.mesh.size > 1)
    with dl.options(intercept="on", min_size=1):
        assert_close(on.run(jnp.linalg.cholesky, a), np.tri(len(a)))
    with unittest.TestCase().assertRaisesRegex(ValueError, "Valid: auto, native"):
        dl.options(precision="half")
