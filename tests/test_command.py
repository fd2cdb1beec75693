"""`jax-distlinalg`, and the example, in processes of their own."""

import ctypes.util
import json
import shutil
from pathlib import Path

import jax
import pytest
from support import command, python

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/gaussian_process.py"


def test_doctor():
    done = command("doctor", JAX_NUM_CPU_DEVICES="2")
    assert done.returncode == 0, done.stdout
    words = " ".join(done.stdout.split())
    assert "ok xla solved a system of order 32 on 2" in words and "-- cusolvermp" in words


def test_doctor_names_a_problem():
    done = command("doctor", XLA_FLAGS="--xla_backend_extra_options=xla_distlinalg_log=yes")
    assert done.returncode == 1
    assert "FAIL options" in done.stdout and "Valid: on, off" in done.stdout


def test_doctor_names_the_jaxlib_whose_cpu_collectives_hang(tmp_path):
    (tmp_path / "rank.py").write_text("""
import importlib.metadata, jax
from jax_plugins.distlinalg._cli.main import main
found = importlib.metadata.version
importlib.metadata.version = lambda name: "0.12.1" if name == "jaxlib" else found(name)
jax.config.update("jax_traceback_in_locations_limit", 10 * jax.process_index())
main(["doctor"])
""")
    done = command("launch", "-n", 2, "--cpu", tmp_path / "rank.py")
    words = " ".join(done.stdout.split())
    assert "[0] ok gloo" in words and "[1] FAIL gloo In jaxlib 0.12.1" in words, done.stdout


def test_bench(tmp_path):
    arguments = (
        "solve",
        "gaussian",
        "-n",
        63,
        "--engine",
        "xla",
        "--repeats",
        1,
        "--json",
        tmp_path / "out.json",
    )
    done = command("bench", *arguments, JAX_NUM_CPU_DEVICES="2")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "solve, n=64: stock JAX ..." in done.stderr and "vs peers" in done.stdout
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert {row["contender"] for row in results} == {"xla", "stock JAX"}
    assert all(row["seconds"] > 0 and row["error"] < 30 for row in results)


def test_bench_compares_within_each_combination(capsys, tmp_path):
    from jax_plugins.distlinalg._cli.main import main

    options = "-n 16 -n 32 --dtype float32 --dtype complex128 --engine local --repeats 1 --json"
    assert main(["bench", "matmul", *options.split(), str(tmp_path / "out.json")]) == 0
    rows = json.loads((tmp_path / "out.json").read_text())["results"]
    pairs = list(zip(rows[::2], rows[1::2], strict=True))
    assert [(x["dtype"], x["n"]) for x, _ in pairs] == [
        (dtype, n) for dtype in ("float32", "complex128") for n in (16, 32)
    ]
    least, n = min((stock["seconds"] / ours["seconds"], ours["n"]) for ours, stock in pairs)
    most = max(ours["error"] / max(1, stock["error"]) for ours, stock in pairs)
    printed = capsys.readouterr().out
    assert f"local, least speed-up: {least:.3g} times, at matmul, n={n}," in printed
    assert f"local, most error against stock JAX: {most:.3g} times" in printed


def test_bench_rejects_a_wrong_answer():
    from jax_plugins import distlinalg as dl
    from jax_plugins.distlinalg._cli.bench import jobs, timing

    for name, job in jobs.JOBS.items():
        a, b = job.make(32, "float64", dl.make_mesh(devices=jax.devices()[:1]), 1e3)
        wrong = jax.jit(job.stock)(jax.tree.map(lambda x: 1.0001 * x, a), b)
        row = timing.Row(name, 32, "wrong", ours=True)
        with pytest.raises(ArithmeticError, match="wrong answer"):
            timing._measure(row, job, [(1.0, jax.jit(job.stock)(a, b)), (1.0, wrong)], (a, b), 1)
        assert row.seconds is None


def test_example_on_8_devices():
    done = python(EXAMPLE, "--cpu-devices", 8, "--train", 601, "--steps", 3)
    assert done.returncode == 0, done.stderr
    assert "2x4" in done.stdout and "agrees with SciPy" in done.stdout


def test_example_on_2_processes():
    done = command("launch", "-n", 2, EXAMPLE, "--train", 400, "--steps", 2)
    assert done.returncode == 0, done.stderr
    assert "1x2" in done.stdout and "[0] agrees with SciPy" in done.stdout


@pytest.mark.parametrize(("name", "arguments"), [("spin_chain", ("--spins", 8)), ("pca", ())])
@pytest.mark.slow
def test_other_examples(name, arguments):
    done = python(ROOT / f"examples/{name}.py", "--cpu-devices", 4, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "largest difference" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("launch", "-n", 2, "absent.py"), "There is no script absent.py"),
        (("launch", "-n", 0, "absent.py"), "positive integer"),
        (("bench", "one-rank", "-n", 8, "-n", 16), "Run it once for each"),
        (("bench", "sort"), "Valid: matmul, solve"),
    ],
)
def test_mistakes(arguments, message):
    done = command(*arguments)
    assert done.returncode != 0 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.skipif(
    not (shutil.which("mpirun") and ctypes.util.find_library("scalapack-openmpi")),
    reason="needs Open MPI and its ScaLAPACK",
)
@pytest.mark.slow
def test_bench_against_scalapack():
    jobs = "cho_factor", "lu_factor", "qr-raw", "eigh"
    done = command(
        "bench", *jobs, "-n", 200, "--engine", "local", "--repeats", 1, JAX_NUM_CPU_DEVICES="2"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ScaLAPACK, block 64  ") == 4 and "wrong" not in done.stdout
