"""A save's folder: its manifest, and the replacement of one set of arrays by the next.

A save writes a new set beside the old one, and takes effect as its manifest is renamed into place.
"""

import contextlib
import fcntl
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FORMAT, VERSION = "jax-distlinalg-factorization", 1
MANIFEST, _LOCK = "factorization.json", "factorization.lock"
_ARRAYS = re.compile(r"factorization-arrays-([0-9]+)")


def damaged(path: Path, cause: str) -> ValueError:
    return ValueError(
        f"The saved factorization at {path} is damaged: {cause}. Restore it from a copy, or factor "
        "the matrix again."
    )


def _crc(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())


def _recognized(path: Path) -> dict[str, Any]:
    """The manifest, if it names this format and this version."""
    try:
        fields = json.loads((path / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(
            f"There is no saved factorization at {path}: it has no {MANIFEST}. Check the path, and "
            "that a save to it has finished."
        ) from None
    except ValueError as error:
        raise damaged(path, f"{MANIFEST} is not JSON ({error})") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise damaged(path, f"{MANIFEST} does not name the format {FORMAT!r}")
    version = fields.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"The factorization at {path} has version {version} of the format, which is newer than "
            f"this release's, {VERSION}. Upgrade jax-distlinalg-plugin."
        )
    return fields


def read_manifest(path: Path) -> dict[str, Any]:
    fields = _recognized(path)
    if fields.pop("crc32", None) != _crc(fields):
        raise damaged(path, f"{MANIFEST} does not match its checksum")
    match fields:
        case {
            "version": 1,
            "assume_a": "gen" | "pos",
            "dtype": "float32" | "float64" | "complex64" | "complex128",
            "shape": [*_, int(m), int(n)],
            "arrays": str(name),
            "checksums": dict(),
        } if m == n and _ARRAYS.fullmatch(name):
            return fields
    raise damaged(path, f"{MANIFEST} has a field that is missing or not valid")


def _sets(path: Path) -> dict[str, int]:
    """The number of each set of arrays, by its name."""
    found = (_ARRAYS.fullmatch(x.name) for x in os.scandir(path) if x.is_dir(follow_symlinks=False))
    return {match[0]: int(match[1]) for match in found if match}


def _require_ours(path: Path) -> None:
    """It must hold a save, or nothing but what unfinished ones have left."""
    refusal = f"save will not replace {path}. Choose another path, or remove it yourself."
    names = os.listdir(path) if path.is_dir() else None
    if names and MANIFEST in names:
        try:
            _recognized(path)
        except (FileNotFoundError, ValueError) as error:
            raise FileExistsError(f"{refusal} {error}") from None
    elif names is None or not all(x == _LOCK or _ARRAYS.fullmatch(x) for x in names):
        raise FileExistsError(f"{refusal} It is neither a saved factorization nor an empty folder.")


@contextlib.contextmanager
def new_set(path: Path) -> Iterator[str]:
    """The name of a new folder for arrays. Other saves to this path wait until the block ends."""
    if os.path.lexists(path):
        _require_ours(path)
    path.mkdir(parents=True, exist_ok=True)
    with (path / _LOCK).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        name = f"factorization-arrays-{max(_sets(path).values(), default=0) + 1}"
        (path / name).mkdir()
        try:
            yield name
        finally:
            saved = _recognized(path).get("arrays") if (path / MANIFEST).exists() else None
            # What cannot be removed now does no harm, and the next save tries again.
            for other in _sets(path).keys() - {saved}:
                shutil.rmtree(path / other, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def commit(path: Path, fields: dict[str, Any]) -> None:
    """Makes the set that `fields` names the saved one."""
    fields = {"format": FORMAT, "version": VERSION, **fields}
    draft = path / fields["arrays"] / MANIFEST
    draft.write_text(json.dumps(fields | {"crc32": _crc(fields)}, indent=2) + "\n")
    # TensorStore has synchronized its own files.
    for name in (draft, *(folder for folder, _, _ in draft.parent.walk()), path):
        _sync(name)
    draft.replace(path / MANIFEST)
    _sync(path)
