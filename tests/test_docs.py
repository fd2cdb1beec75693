"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from support import command, python

from jax_plugins.distlinalg import _options
from jax_plugins.distlinalg._cli import main

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def outputs(page, *, launched):
    """The text blocks that begin with a rank, or the others."""
    return [text for text in blocks(page, "text") if text.startswith("[0] ") == launched]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples(page, tmp_path, monkeypatch):
    """A page's examples are one program. Its text blocks are what that prints."""
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page, "python")))
    if "jax.distributed.initialize" in script.read_text():
        done = command("launch", "-n", 2, script)
    else:
        done = python(script, JAX_NUM_CPU_DEVICES="4")
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in outputs(page, launched=False)), done.stdout


def test_the_tutorial_on_several_processes(tmp_path, monkeypatch):
    """Its own command launches it. The ranks' lines may come in any order."""
    monkeypatch.chdir(tmp_path)
    (line,) = [text for text in blocks("tutorial.md", "sh") if "--cpu" in text]
    (expected,) = outputs("tutorial.md", launched=True)
    Path("gp.py").write_text("\n".join(blocks("tutorial.md", "python")))
    done = command(*shlex.split(line)[1:])
    assert done.returncode == 0, done.stderr
    assert {*expected.splitlines()} <= {*done.stdout.splitlines()}, done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_commands_flags_and_links(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        words = shlex.split(line, comments=True)
        for word in words:
            if word.startswith("XLA_FLAGS="):
                assert _options.parse_flags(word.removeprefix("XLA_FLAGS=")) != _options.Options()
            if word.startswith(("tools/", "tests/", "examples/")):
                assert (ROOT / word).exists()
        if "jax-distlinalg" in words:
            main._parser().parse_args(words[words.index("jax-distlinalg") + 1 :])

    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
