"""The cases that `jax-distlinalg conformance` runs."""

import pytest

from jax_plugins.distlinalg._conformance import CASES

# The differential cases that CI runs: one or more for each kernel and each kind of derivative rule.
QUICK = {
    "values": (
        *("solve_triangular", "solve", "solve pos", "inv", "slogdet", "qr", "eigh", "svd"),
        *("eig", "sqrtm pos"),
    ),
    "gradient": ("cholesky", "det", "qr", "svd", "expm"),
    "hessian": ("solve", "eigvalsh", "inverse_root"),
}


def parameter(case):
    marks = [name for name in ("composite", "distributed") if getattr(case, name)]
    marks += ["large"] * (case.level == "large")
    marks += ["extra"] * (case.repeated and case.arguments[0] not in QUICK[case.function.__name__])
    return pytest.param(case, id=case.name, marks=[getattr(pytest.mark, name) for name in marks])


@pytest.mark.parametrize("case", list(map(parameter, CASES)))
def test_case(on, case):
    case(on)
