"""Each public name has a whole docstring, and its examples print what they say."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from support import run_examples, with_extras

from jax_plugins import distlinalg as dl

# The adapters are read, not imported: NetKet makes a mesh as it is imported, and may not import.
ADAPTERS = [Path(dl.interop.__file__).with_name(f"{name}.py") for name in dl.interop.__all__]


def definitions():
    """The syntax tree of each public function and class, by its name within the package."""
    for prefix, module in (("", dl), ("ffi.", dl.ffi)):
        for name in module.__all__:
            yield prefix + name, ast.parse(inspect.getsource(getattr(module, name))).body[0]
    for path in ADAPTERS:
        for node in ast.parse(path.read_text()).body:
            if not getattr(node, "name", "_").startswith("_"):
                yield f"interop.{path.stem}.{node.name}", node


PUBLIC = dict(definitions())


@pytest.mark.parametrize("name", PUBLIC)
def test_sections(name):
    node = PUBLIC[name]
    sections = dict(
        re.findall(r"^(\w[\w ]*):\n((?:  .*\n|\n)+)", ast.get_docstring(node) + "\n", re.M)
    )
    assert ">>> " in sections["Examples"]
    if isinstance(node, ast.ClassDef):
        return
    parameters = [x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)]
    documented = re.findall(r"^  \**(\w+): ", sections.get("Args", ""), re.M)
    assert sorted(documented) == sorted(parameters)
    assert "Returns" in sections or ast.unparse(node.returns) == "None"
    assert "Raises" in sections or not parameters


@pytest.mark.parametrize("devices", with_extras([4, 1, 6], 1, 6))
def test_examples(devices):
    """Those of NetKet's adapter are run by test_netket.py."""
    run_examples([name for name in PUBLIC if "netket" not in name], devices)
