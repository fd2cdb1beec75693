"""The NetKet adapter, against the real library. It makes a mesh as it is imported."""

from pathlib import Path

import pytest
from support import python, run_examples


@pytest.fixture(autouse=True)
def _flax():
    """NetKet needs it, and its releases lag JAX's. CI runs these on the oldest JAX too."""
    pytest.importorskip("flax.nnx", exc_type=ImportError)


def test_example():
    done = python(Path(__file__).parents[1] / "examples/netket_ising.py", "--cpu-devices", 2)
    assert done.returncode == 0 and "exact -7.72740661" in done.stdout, done.stdout + done.stderr


def test_docstring_examples():
    run_examples(["interop.netket"], devices=2)


def test_solvers_agree_with_its_own():
    code = """
import jax, netket as nk, numpy as np
from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._api.explain import plans
ours, theirs = dl.interop.netket, nk.optimizer.solver
x = np.random.default_rng(0).normal(size=(8, 6, 2)) @ [1, 1j]
a, b = jax.numpy.asarray(x @ x.conj().T), {"u": x[:2, :3].real, "v": x[:2, 0].imag}
assert hash(ours.pinv_smooth(rtol=1e-9)) == hash(ours.pinv_smooth(rtol=1e-9))
for name, matrix, keywords in [
    ("cholesky", a + np.eye(8), {"lower": True}),
    ("pinv_smooth", a, {"rtol": 1e-9, "rtol_smooth": 0.1, "return_eigvals": True}),
]:
    solvers = [getattr(module, name)(**keywords) for module in (ours, theirs)]
    assert "engine:           xla" in plans(solvers[0], matrix, b)
    results = [jax.jit(solver)(matrix, b) for solver in solvers]
    for _, info in results:
        (info or {}).pop("cond_number", 0)  # of a singular matrix
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-10), *results)
fallback = theirs.nan_fallback(ours.cholesky, theirs.pinv_smooth)
np.testing.assert_allclose(fallback(-np.eye(8) + 0 * a, x[:, 0])[0], -x[:, 0])
"""
    done = python("-c", code, JAX_NUM_CPU_DEVICES="2")
    assert done.returncode == 0, done.stderr
