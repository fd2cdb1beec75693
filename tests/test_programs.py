"""Programs are small, and their plans follow from each call's own operands."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import abstract, cpu_mesh

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import minij


def mappings():
    return len(Path("/proc/self/maps").read_text().splitlines())


@pytest.mark.parametrize(("f", "most"), [(dl.eigh, 75), (dl.svd, 160)])
def test_few_kernels_and_mappings(f, most):
    lowered = jax.jit(f).lower(abstract((256, 256), cpu_mesh((2, 2)), "x", "y"))
    before = mappings()
    program = lowered.compile()
    assert program.as_text().count(" fusion(") <= most
    assert mappings() - before <= 300  # with those of any threads that the compiler starts


def test_eigh_is_hardly_longer_at_a_large_order():
    mesh = cpu_mesh((2, 2))
    small, large = (jax.jit(dl.eigh).lower(abstract((n, n), mesh, "x", "y")) for n in (2048, 2**17))
    ratio = len(large.as_text()) / len(small.as_text())
    assert ratio <= 2


@pytest.mark.parametrize("f", [dl.cholesky, jnp.linalg.cholesky, jax.jit(dl.inv)])
def test_an_unrelated_argument_changes_no_plan(f):
    mesh = cpu_mesh((2, 4))
    x = abstract((8, 512), mesh)

    def plan(*spec):
        def job(other, x):
            return f(x[:, :, None] * x[:, None] + jnp.eye(512)), other + 1

        with dl.options(min_size=8):
            return plans(job, abstract((8, 512, 512), mesh, *spec), x)

    assert plan() == plan("y") == plan(None, "y", "x")


@pytest.mark.parametrize("f", [dl.cholesky, jnp.linalg.cholesky, jax.jit(dl.inv)])
def test_an_operand_is_followed_to_its_source(f):
    a = abstract((64, 64), cpu_mesh((2, 4)), "y", "x")
    with dl.options(min_size=8):
        assert "over y, x" in plans(lambda a: f(jnp.exp(a) + jnp.eye(64)), a)


def test_explain_names_each_step_and_its_provider():
    a = abstract((64, 64), cpu_mesh((2, 2)), "x", "y")
    text = plans(dl.svd, a)
    assert "gesvd by xla (band of" in text and "bulge chasing, divide and conquer)" in text
    assert "polar by xla (QDWH)" in plans(dl.polar, a)
    assert "gemm by xla (SUMMA)" in plans(dl.matmul, a, a)
    assert "getrf by jaxlib" in plans(dl.inv, np.eye(4))


def test_steps_are_replayed_in_later_runs_and_in_a_callers_loop():
    """CPU kernels compare the steps that they replay with the true ones."""
    a = dl.shard(np.stack([minij(24), 4 * minij(24)]), cpu_mesh((2, 2)), jax.P(None, "x", "y"))
    f = jax.jit(lambda a, n: jax.lax.fori_loop(0, n, lambda i, _: dl.cholesky(a[i % 2]), a[0]))
    with dl.options(engine="xla", block_size=4):
        for count in (1, 4, 3):
            assert_close(f(a, count), (2 - count % 2) * np.tri(24))
