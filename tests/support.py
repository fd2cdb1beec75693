"""Meshes of CPU devices, looks inside compiled programs, fresh interpreters, and test marks."""

import math
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec


def cpu_mesh(shape, names="xyz", explicit="", order=None):
    devices = np.array(jax.devices("cpu"))
    devices = devices[: math.prod(shape)] if order is None else devices[order]
    names = tuple(names[: len(shape)])
    types = tuple(AxisType.Explicit if name in explicit else AxisType.Auto for name in names)
    return Mesh(devices.reshape(shape), names, axis_types=types)


def abstract(shape, mesh, *spec, dtype="float64"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, PartitionSpec(*spec)))


class Program:
    """A function compiled as a user would compile it."""

    options = (("xla_backend_optimization_level", 1),)

    def __init__(self, f, *args, **keywords):
        self.compiled = jax.jit(f, **keywords).lower(*args).compile(dict(self.options))
        self.text = self.compiled.as_text()

    @property
    def collectives(self):
        pattern = r" ((?:all-\w+|all-to-all|collective-\w+|reduce-scatter)(?:-start)?)\("
        return re.findall(pattern, self.text)

    @property
    def largest_array(self):
        """In entries, over every value of the program on one device, fused ones included."""
        shapes = re.findall(r"\b(?:[fcsu]\d+|pred)\[([\d,]+)\]", self.text)
        return max(math.prod(map(int, shape.split(","))) for shape in shapes)

    @property
    def bytes_per_device(self):
        m = self.compiled.memory_analysis()
        held = m.argument_size_in_bytes + m.output_size_in_bytes + m.temp_size_in_bytes
        return held - m.alias_size_in_bytes


def python(*arguments, timeout=240, **environment):
    """Runs a fresh interpreter on the CPU."""
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
    return subprocess.run(
        [sys.executable, "-P", *map(str, arguments)],
        env=env | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def command(*arguments, **keywords):
    return python("-m", "jax_plugins.distlinalg", *arguments, **keywords)


def with_extras(values, *extras):
    """Parameters for a test, of which CI leaves out `extras`."""
    return [pytest.param(x, marks=[pytest.mark.extra] if x in extras else []) for x in values]


_DOCTEST = """
import doctest, operator, sys
import jax, jax.numpy as jnp, numpy as np
from jax_plugins import distlinalg as dl

runner, names = doctest.DocTestRunner(), {"dl": dl, "jax": jax, "jnp": jnp, "np": np}
for name in sys.argv[1:]:
    for test in doctest.DocTestFinder().find(operator.attrgetter(name)(dl), name, globs=names):
        runner.run(test)
sys.exit(runner.failures > 0 or runner.tries < len(sys.argv[1:]))
"""


def run_examples(names, devices):
    """Runs the examples in the docstrings of these public names, in one fresh interpreter."""
    done = python("-c", _DOCTEST, *names, JAX_NUM_CPU_DEVICES=str(devices), JAX_ENABLE_X64="0")
    assert done.returncode == 0, done.stdout + done.stderr
