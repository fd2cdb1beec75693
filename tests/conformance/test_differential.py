"""The differential test where its quick draws do not reach: faster methods, and more of `det`."""

import jax
import numpy as np
import pytest

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _plan
from jax_plugins.distlinalg._conformance import Configuration
from jax_plugins.distlinalg._conformance.differential import trial
from jax_plugins.distlinalg._conformance.differential.families import Source
from jax_plugins.distlinalg._conformance.differential.subjects import SUBJECTS
from jax_plugins.distlinalg._conformance.matrices import random


@pytest.mark.parametrize(("n", "seed"), [(17, 0), (32, 1)])
def test_hessian_of_det_on_triangular_graded_and_tiny_problems(n, seed):
    on = Configuration("local", dl.make_mesh(devices=jax.devices()[:1]))
    subject = SUBJECTS["det"].given(assume_a="gen")
    source = Source(np.random.default_rng(seed), subject.form, n, n, np.dtype("complex64"))
    faults = trial.faults(on, subject, dl, source, k=1, order=2)
    assert not faults, "\n".join(faults)


@pytest.mark.composite
@pytest.mark.distributed
@pytest.mark.parametrize(
    ("name", "options", "shape", "dtype"),
    [
        ("solve pos", {"assume_a": "pos"}, (32, 32), "float64"),
        ("solve", {"assume_a": "gen"}, (32, 32), "float64"),
        ("qr", {"mode": "reduced"}, (128, 8), "float32"),
    ],
    ids=["refined Cholesky", "refined LU", "CholeskyQR"],
)
def test_faster_methods(on, monkeypatch, name, options, shape, dtype):
    monkeypatch.setattr(_plan.methods, "REFINED_ORDERS", {"cpu": 1, "cuda": 1})
    monkeypatch.setattr(_plan.methods, "CHOLESKY_QR_ENTRIES", 1)
    subject = SUBJECTS[name].given(**options)
    source = Source(np.random.default_rng(0), subject.form, *shape, np.dtype(dtype))
    faults = trial.faults(on, subject, dl, source, k=1, order=0)
    assert not faults, "\n".join(faults)


@pytest.mark.composite
@pytest.mark.distributed
@pytest.mark.parametrize("shape", [(30, 24), (24, 30)])
def test_qr_keeps_each_row_of_a_steeply_graded_matrix(on, shape):
    a = random(shape) * np.geomspace(1e-15, 1e15, shape[0])[:, None]
    with dl.options(block_size=13):
        q, r = on.run(dl.qr, a)
    assert (abs(q @ r - a).max(1) < 1e-12 * abs(a).max(1)).all()
