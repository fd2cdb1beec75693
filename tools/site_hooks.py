"""What mkdocs.yml needs beyond settings. The package is read as source, and never imported."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PACKAGE = "jax_plugins.distlinalg"


class LazyNames(griffe.Extension):
    """Points each name that the package loads on first use at its definition.

    Left alone, griffe would take `cholesky` and `explain` for the modules of those names.
    """

    def on_package(self, *, pkg: Any, **_: Any) -> None:
        package = pkg.modules_collection[PACKAGE]
        for name in package.exports:
            package.set_member(name, griffe.Alias(name, package["_api"].imports[name]))


def on_config(config: Any) -> None:
    """Orders the pages as the README's table does, and then any others."""
    table = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.M)
    others = {path.name for path in ROOT.glob("docs/*.md")} - {*table}
    config.nav = ["README.md", *table, *sorted(others)]


def on_files(files: Any, config: Any) -> None:
    """Adds the README as the front page, and the other files that pages link to."""
    for pattern in ("README.md", "LICENSE", "examples/**/*.py", "examples/**/*.cc"):
        for path in ROOT.glob(pattern):
            name = str(path.relative_to(ROOT))
            files.append(File.generated(config, name, abs_src_path=str(path)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """In the site, the pages of docs/ lie beside the README and examples/."""
    return re.sub(r"\]\((docs|\.\.)/", "](", markdown)


def _public_names(module: str) -> Iterator[str]:
    path = ROOT / module.replace(".", "/")
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    listed = re.search(r"^__all__ = (\[.*?\])$", source.read_text(), re.M | re.S)
    assert listed, f"{source} has no __all__"
    for name in ast.literal_eval(listed[1]):
        is_module = (path / f"{name}.py").exists()
        yield from _public_names(f"{module}.{name}") if is_module else [f"{module}.{name}"]


def on_post_build(config: Any) -> None:
    """Fails the build unless each public name is in the reference, as a function or a class."""
    page = Path(config.site_dir, "reference.html").read_text()
    shown = re.findall(r'doc-(?:function|class)">\s*<h\d id="([\w.]+)"', page)
    modules = PACKAGE, f"{PACKAGE}.interop", f"{PACKAGE}.ffi"
    if missing := [name for x in modules for name in _public_names(x) if name not in shown]:
        raise PluginError(f"The reference lacks {', '.join(missing)}.")
