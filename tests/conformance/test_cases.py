"""The cases that `jax-distlinalg conformance` runs."""

import pytest

from jax_plugins.distlinalg._conformance import CASES

# The differential cases that CI runs: one or more for each kernel and each kind of derivative rule.
QUICK = {
    "values": ("solve_triangular", "solve", "solve pos", "inv", "slogdet", "qr", "eigh", "svd"),
    "gradient": ("cholesky", "det", "qr", "svd"),
    "hessian": ("solve", "eigvalsh", "inverse_root"),
}

# Faults that the first seed shows on 8 CPU devices, and that are not yet mended.
KNOWN = {
    "xla-2x4-differential.gradient(solve_triangular)": "the cotangent is near underflow",
}


def parameter(case):
    marks = [name for name in ("composite", "distributed") if getattr(case, name)]
    marks += ["large"] * (case.level == "large")
    marks += ["extra"] * (case.repeated and case.arguments[0] not in QUICK[case.function.__name__])
    return pytest.param(case, id=case.name, marks=[getattr(pytest.mark, name) for name in marks])


@pytest.mark.parametrize("case", list(map(parameter, CASES)))
def test_case(request, on, case):
    for name, reason in KNOWN.items():
        if name in request.node.name and on.mesh.size == 8 and not on.on_gpu:
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    case(on)
