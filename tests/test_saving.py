"""Saved factorizations: the documented format, other meshes, damage, and saves that do not end."""

import json
import shutil
import signal
import sys
import zlib
from pathlib import Path

import jax
import numpy as np
import pytest
import tensorstore
from support import command, cpu_mesh, python

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._conformance.cases.factorize import lapack_rcond, matrix
from jax_plugins.distlinalg._conformance.checks import assert_close, assert_product, assert_solves
from jax_plugins.distlinalg._conformance.matrices import adjoint, positive, random
from jax_plugins.distlinalg._storage import bands

TESTS = Path(__file__).parent
MANIFEST, ARRAYS = "factorization.json", "factorization-arrays-1"


def extra(*row):
    return pytest.param(*row, marks=pytest.mark.extra)


def files(path):
    return {x.relative_to(path): x.read_bytes() for x in path.rglob("*") if x.is_file()}


def stored(path, name):
    store = {"driver": "file", "path": str(path / ARRAYS / name)}
    return tensorstore.open({"driver": "zarr3", "kvstore": store}).result()


def crc(fields):
    return zlib.crc32(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())


def checksum(array):
    words = np.frombuffer(np.asarray(array).tobytes(), "<u4").tolist()
    return f"{sum((2 * k + 1) * word for k, word in enumerate(words)) % 2**64:016x}"


def edit(path, *, seal=False, **changes):
    fields = json.loads((path / MANIFEST).read_text()) | changes
    if seal:
        del fields["crc32"]
        fields["crc32"] = crc(fields)
    (path / MANIFEST).write_text(json.dumps(fields))


@pytest.fixture(scope="module")
def factors():
    return dl.factorize(random((67, 67)))


@pytest.fixture(scope="module")
def original(factors, tmp_path_factory):
    path = tmp_path_factory.mktemp("original")
    dl.save(path, factors)
    return path


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "saved")


@pytest.mark.parametrize(
    ("assume_a", "dtype", "n", "batch", "first", "second"),
    [
        ("pos", "complex64", 67, (), ((2, 2), ""), ((3,), "x")),
        extra("gen", "float64", 67, (), ((2, 4), "xy"), ((2, 3), "")),
        extra("gen", "float32", 37, (2,), ((2, 2), ""), ((2, 2, 2), "y")),
        extra("pos", "complex128", 5, (2, 4), ((2, 2), "xy"), ((3,), "")),
        extra("gen", "float64", 1, (), ((2, 2), ""), ((1,), "")),
        extra("gen", "float64", 0, (), ((2,), ""), ((2,), "")),
        extra("pos", "float64", 3, (0,), ((2,), ""), ((2,), "")),
    ],
)
def test_the_format_is_as_documented_and_the_same_from_any_mesh(
    assume_a, dtype, n, batch, first, second, tmp_path, monkeypatch
):
    monkeypatch.setattr(bands, "_SMALLEST_BAND", 300)
    a, path = matrix(assume_a, n, dtype, batch), tmp_path / "first"
    first, second = (cpu_mesh(shape, explicit=explicit) for shape, explicit in (first, second))
    dl.save(path, dl.factorize(dl.shard(a, first), assume_a=assume_a))
    with dl.options(block_size=5):
        loaded = dl.load(path, second)
    dl.save(tmp_path / "second", loaded)
    assert files(path) == files(tmp_path / "second")

    fields = json.loads((path / MANIFEST).read_text())
    assert fields.pop("crc32") == crc(fields)
    arrays = {name: stored(path, name).read().result() for name in fields["checksums"]}
    assert fields == {
        "format": "jax-distlinalg-factorization",
        "version": 1,
        "assume_a": assume_a,
        "dtype": dtype,
        "shape": [*batch, n, n],
        "arrays": ARRAYS,
        "checksums": {name: checksum(x) for name, x in arrays.items()},
    }
    if a.size == 0:
        return
    f = arrays["factors"]
    if assume_a == "pos":
        assert_product(a, adjoint(f), f)
    else:
        permuted = np.take_along_axis(a, arrays["permutation"][..., None], -2)
        assert_product(permuted, np.tril(f, -1) + np.eye(n), np.triu(f))
    expected = *np.linalg.slogdet(a), np.linalg.norm(a, 1, (-2, -1)), np.zeros(batch)
    assert_close([arrays[x] for x in ("sign", "logabsdet", "norm", "info")], expected, 1e-4)
    b = random((*batch, n, 1), dtype)
    assert_solves(a, np.asarray(loaded.solve(b)), b)


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_files_of_the_first_version_still_open(assume_a):
    """They are never to be written again."""
    a = np.arange(25.0).reshape(5, 5) ** 3 % 17
    if assume_a == "pos":
        a = (a + a.T + 1j * (a - a.T) + 64 * np.eye(5)).astype("complex64")
    f = dl.load(TESTS / f"data/factorization-v1-{assume_a}", None)
    b = np.arange(5).astype(a.dtype)
    found = jax.jit(lambda f: (f.solve(b), *f.slogdet(), f.rcond(), f.info))(f)
    expected = np.linalg.solve(a, b), *np.linalg.slogdet(a), lapack_rcond(a, assume_a), 0
    assert_close([x + 1 for x in found], [x + 1 for x in expected], 1e-5)


def test_a_failed_factorization_stays_failed(tmp_path):
    dl.save(tmp_path, dl.factorize(np.zeros((67, 67))))
    loaded = dl.load(tmp_path, None)
    assert loaded.info == 1 and np.isnan(loaded.solve(np.ones(67))).all()
    assert jax.tree.structure(loaded) == jax.tree.structure(dl.factorize(np.zeros((67, 67))))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[40] ^= 1
    path.write_bytes(data)


def repeat_a_row(path):
    stored(path, "permutation")[:2].write(0).result()
    sums = json.loads((path / MANIFEST).read_text())["checksums"]
    sums["permutation"] = checksum(stored(path, "permutation").read().result())
    edit(path, seal=True, checksums=sums)


CHUNK = f"{ARRAYS}/factors/c/1/1"
DAMAGE = {
    "a missing chunk": lambda path: (path / CHUNK).unlink(),
    "a missing chunk of zeros": lambda path: (path / ARRAYS / "info/c").unlink(),
    "an empty chunk": lambda path: (path / CHUNK).write_bytes(b""),
    "a short chunk": lambda path: (path / CHUNK).write_bytes((path / CHUNK).read_bytes()[:-9]),
    "a flipped bit": lambda path: flip_a_bit(path / CHUNK),
    "a misplaced chunk": lambda path: shutil.copy((path / CHUNK).with_name("0"), path / CHUNK),
    "a missing array": lambda path: shutil.rmtree(path / ARRAYS / "permutation"),
    "bad metadata": lambda path: (path / ARRAYS / "factors/zarr.json").write_text("{"),
    "a short manifest": lambda path: (path / MANIFEST).write_text('{"format'),
    "a changed manifest": lambda path: edit(path, assume_a="pos"),
    "another shape": lambda path: edit(path, seal=True, shape=[66, 66]),
    "arrays elsewhere": lambda path: edit(path, seal=True, arrays=".."),
    "no permutation": repeat_a_row,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_noticed(saved, damage):
    DAMAGE[damage](saved)
    with pytest.raises(ValueError, match=r"is damaged: .*Restore it"):
        dl.load(saved, None)


def test_a_newer_version_is_neither_read_nor_replaced(saved, factors):
    edit(saved, version=2)
    with pytest.raises(ValueError, match=r"version 2 .* newer .* Upgrade"):
        dl.load(saved, None)
    with pytest.raises(FileExistsError, match="newer"):
        dl.save(saved, factors)


@pytest.mark.parametrize("name", ["there", "there/notes", f"there/{MANIFEST}"])
def test_nothing_else_is_replaced(name, factors, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(FileExistsError, match="will not replace"):
        dl.save(tmp_path / "there", factors)
    assert files(tmp_path) == {Path(name): b"{}"}


def test_a_second_save_replaces_the_first_and_nothing_beside_it(saved):
    (saved / "notes").write_text("mine")
    dl.save(saved, dl.factorize(2 * np.eye(67)))
    names = {"notes", MANIFEST, "factorization.lock", "factorization-arrays-2"}
    assert {x.name for x in saved.iterdir()} == names
    assert_close(dl.load(saved, None).solve(np.ones(67)), np.full(67, 0.5))


KILLED = """
import os, signal, sys, numpy as np
from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._storage import folder, zarr
die = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
if sys.argv[2] == "writing":
    checksum = zarr.checksum
    zarr.checksum = lambda x, *rest: die() if x.ndim == 2 else checksum(x, *rest)
elif sys.argv[2] == "renaming":
    folder.Path.replace = die
else:
    folder.shutil.rmtree = die
dl.save(sys.argv[1], dl.factorize(2 * np.eye(67, dtype="float32")))
"""


@pytest.mark.parametrize(
    ("when", "first"),
    [("writing", False), extra("writing", True), extra("renaming", False), extra("ending", False)],
)
def test_a_killed_save_leaves_a_whole_one(when, first, saved, factors):
    path, b = saved.with_name("new") if first else saved, np.ones(67)
    done = python("-c", KILLED, path, when)
    assert done.returncode == -signal.SIGKILL, done.stderr
    if first:
        with pytest.raises(FileNotFoundError, match="no saved factorization"):
            dl.load(path, None)
    else:
        assert_close(dl.load(path, None).solve(b), b / 2 if when == "ending" else factors.solve(b))
    dl.save(path, factors)
    assert len(list(path.glob("factorization-arrays-*"))) == 1


def test_bad_arguments(saved, factors, monkeypatch):
    with pytest.raises(TypeError, match=r"\(path, factorization\)"):
        dl.save(factors, saved)
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda f: dl.save(saved, f))(factors)
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda: dl.load(saved, None))()
    with pytest.raises(ValueError, match="fetched to the host"):
        dl.save(saved, jax.device_get(factors))
    with pytest.raises(ValueError, match="mounted file system"):
        dl.save("scheme://bucket/factors", factors)
    with pytest.raises(TypeError, match=r"needs a jax\.sharding\.Mesh"):
        dl.load(saved, (2, 2))
    with pytest.raises(FileNotFoundError, match="no saved factorization"):
        dl.load(saved / "nothing", None)
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        dl.load(saved, None)
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[tensorstore\] extra"):
        dl.save(saved, factors)


@pytest.mark.slow
def test_two_processes(tmp_path):
    program = TESTS / "ranks/saving.py", tmp_path / "saved"
    done = command("launch", "-n", 2, "--cpu", *program, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = done.stdout.splitlines()
    for rank, start in [
        (0, f"wrote {67 * 64}"),
        (1, f"wrote {67 * 3}"),
        (0, "write: RuntimeError: jax-distlinalg: in save, process 1 failed: OSError('no space')"),
        (1, "write: OSError"),
        (0, "commit: OSError"),
        (1, "commit: RuntimeError"),
        (0, "read: RuntimeError"),
        (1, "read: OSError"),
        (0, "type: RuntimeError"),
        (1, "type: TypeError"),
        *((r, x) for r in (0, 1) for x in ("path: Disagr", "options: Disagr", "solved")),
        *((r, "tiles: Disagreement") for r in (0, 1)),
        (0, "absent: TimeoutError"),
        (1, "late: RuntimeError"),
    ]:
        assert any(line.startswith(f"[{rank}] {start}") for line in lines), done.stdout
    assert [x.name for x in (tmp_path / "saved").glob("*arrays*")] == [ARRAYS]
    assert_close(positive(67) @ dl.load(tmp_path / "saved", None).solve(np.ones(67)), np.ones(67))
    assert dl.load(tmp_path / "own", None).info == 0
