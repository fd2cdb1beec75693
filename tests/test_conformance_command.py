"""`jax-distlinalg conformance`, and whether its cases notice a fault that is planted."""

import inspect
import shlex
import textwrap

import jax
import jax.numpy as jnp
import pytest
from support import command, python

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _api
from jax_plugins.distlinalg._algorithms import householder, panels
from jax_plugins.distlinalg._cli.main import main
from jax_plugins.distlinalg._conformance.cases.differential import SUBJECTS
from jax_plugins.distlinalg._conformance.routines import ROUTINES
from jax_plugins.distlinalg._kernels import failures
from jax_plugins.distlinalg._layout import Axis, LocalAxis, matrix
from jax_plugins.distlinalg._routines import masks


def test_every_public_function_has_a_routine():
    set_up = {"Explanation", "explain", "make_mesh", "options", "shard"}
    set_up |= {"Factorization", "factorize", "load", "save"}  # They have cases of their own.
    assert {name.split()[0] for name in ROUTINES} == set(dl.__all__) - set_up
    assert {name.split()[0] for name in SUBJECTS} == set(dl.__all__) - set_up


@pytest.mark.slow
def test_under_a_launcher():
    program = "-m", "jax_plugins.distlinalg", "conformance", "toggles", "solve pos"
    done = command("launch", "-n", 2, "--cpu", *program)
    assert done.returncode == 0, done.stdout + done.stderr
    words = " ".join(done.stdout.replace("[0]", "").split())
    assert "2 x cpu in 2 process(es)" in words and "xla 1x2 xla 2x1" in words
    assert "solve pos pass pass pass skip" in words and " 0 failed" in words


@pytest.mark.slow
def test_bad_input_and_other_calls_across_processes(tmp_path):
    """NaN on one rank, for every function; singular input; calls among other calls. On one grid."""
    (tmp_path / "rank.py").write_text("""
import sys
from jax_plugins.distlinalg._cli import conformance, main
conformance.grids = lambda engine: [(2, 1)]
cases = "functions.", "company.", "cholesky.failure", "lu.reversed"
sys.exit(main.main(["conformance", "--engine", "xla", *cases]))
""")
    done = command("launch", "-n", 2, "--cpu", tmp_path / "rank.py", timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    words = " ".join(done.stdout.replace("[0]", "").split())
    assert all(f" {name} pass" in words for name in ROUTINES) and " 0 failed" in words


def plant(monkeypatch, function, right, wrong):
    """Changes a function's source, wherever the function is called from."""
    function = inspect.unwrap(getattr(function, "fget", function))
    source, scope = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(right) == 1
    exec(source[source.index("def ") :].replace(right, wrong), function.__globals__, scope)
    monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)


@pytest.mark.parametrize(
    ("function", "right", "wrong", "row"),
    [
        pytest.param(
            matrix._exchange, "x.conj().T", "x.T", "cholesky", id="no conjugate in a move"
        ),
        pytest.param(householder._geqrf, ".conj()", "", "qr", id="no conjugate in a reflector"),
        pytest.param(
            LocalAxis.owns, "k // self", "(k + 1) // self", "solve", id="wrong tile owner"
        ),
        pytest.param(Axis.owner, "return index", "return ~index", "inv", id="wrong row owner"),
        pytest.param(
            panels.right_looking, "cols.tiles))", "cols.tiles) - 1)", "det", id="a tile is left out"
        ),
        pytest.param(masks.spread_nan, "~", "False & ", "solve_triangular", id="NaN stays put"),
        pytest.param(failures.unless_infinite, "isinf", "isnan", "cho_solve", id="Inf passes"),
    ],
)
def test_planted_faults_are_noticed(monkeypatch, capsys, function, right, wrong, row):
    plant(monkeypatch, function, right, wrong)
    status = main(["conformance", "--engine", "xla", row])
    report = capsys.readouterr().out
    assert status == 1 and "AssertionError" in report and "0 passed, 1 failed" in report, report


def test_a_small_part_that_is_wrong_is_noticed_and_can_be_repeated(monkeypatch, capsys):
    """This factor is backward stable in norm. Only graded matrices show what it has lost."""
    right = dl.cholesky

    def wrong(a, **options):
        factor = right(a, **options)
        return factor * (abs(factor) > jnp.finfo(a.dtype).eps * abs(factor).max())

    monkeypatch.setattr(_api, "cholesky", wrong)
    arguments = ["differential.values(cholesky)", "--engine", "local", "--seed", "3"]
    assert main(["conformance", *arguments, "--draws", "2"]) == 1
    report = capsys.readouterr().out
    assert "0 passed, 2 failed" in report and "graded" in report and "benign" not in report, report

    last = report.rpartition("FAIL local")[2].rpartition("0 passed")[0]
    again = shlex.split(last.rpartition("jax-distlinalg")[2])
    assert again[-2:] == ["--seed", "4"] and main(again) == 1
    assert last in capsys.readouterr().out


def test_a_case_that_hangs_ends_with_a_report():
    code = """
import time
from jax_plugins.distlinalg._cli.main import main
from jax_plugins.distlinalg._conformance.registry import case
case(row="sleeper")(lambda on: time.sleep(200))
main(["conformance", "sleeper", "--timeout", "1"])
"""
    done = python("-c", code, timeout=100)
    assert done.returncode == 1 and "did not end in 1 s" in done.stdout, done.stderr


def test_skips_and_an_engine_that_was_asked_for(capsys):
    assert main(["conformance", "long batch"]) == 1  # nothing passed
    assert "0 passed, 0 failed, 6 skipped" in capsys.readouterr().out
    assert main(["conformance", "det", "--engine", "cusolvermp"]) == 1
    assert "FAIL cusolvermp: functions.right_or_nan(det)" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="Rows: discovery, registration, toggles, matmul"):
        main(["conformance", "sort"])


@pytest.mark.parametrize(
    ("arguments", "variable", "joins"),
    [
        (["conformance"], "SLURM_STEP_NUM_TASKS", True),
        (["conformance"], "OMPI_COMM_WORLD_SIZE", True),
        (["conformance"], "SLURM_NTASKS", False),  # a batch script's own shell
        (["bench", "--distributed"], "NOTHING", True),
    ],
)
def test_a_clusters_launcher_is_joined(monkeypatch, arguments, variable, joins):
    calls = []
    monkeypatch.setenv(variable, "4")
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: calls.append(None))
    with pytest.raises(SystemExit, match="Unknown"):
        main([*arguments, "sort"])
    assert len(calls) == joins
