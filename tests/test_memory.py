"""precision="auto" needs no more memory than "native", but for some panels."""

import functools
import types

import jax
import jax.numpy as jnp
import pytest
from support import Program, abstract, cpu_mesh

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _plan
from jax_plugins.distlinalg._native import devices

solve = functools.partial(dl.solve, assume_a="pos")
SQUARE, TALL = (4096, 4096), (2**18, 64)


@pytest.fixture(autouse=True)
def _room(monkeypatch):
    monkeypatch.setattr(_plan.methods, "REFINED_ORDERS", {"cpu": 1})
    monkeypatch.setattr(_plan.methods, "fits", lambda *_: True)


def extra(*row):
    return pytest.param(*row, marks=pytest.mark.extra)


def only_r(a, b):
    return dl.qr(a, "r")


def q_and_r(a, b):
    return dl.qr(a)


@pytest.mark.parametrize(
    ("function", "shape", "mesh", "given", "tried"),
    [
        (solve, SQUARE, (1, 1), True, True),
        (solve, SQUARE, (1, 1), False, False),
        (dl.solve, SQUARE, (1, 2), True, True),
        (q_and_r, TALL, (2, 1), False, True),
        (only_r, TALL, (1, 1), True, True),
        extra(solve, SQUARE, (2, 2), True, True),
        extra(dl.solve, SQUARE, (1, 1), True, True),
        extra(q_and_r, TALL, (1, 1), True, True),
        extra(only_r, TALL, (1, 1), False, False),
        extra(dl.lstsq, TALL, (1, 1), False, True),
    ],
)
def test_the_compiled_program_is_no_larger(function, shape, mesh, given, tried):
    mesh = cpu_mesh(mesh)
    a, b = abstract(shape, mesh, "x", "y"), abstract(shape[:1], mesh)

    def built(b):
        matrix = jnp.exp(-abs(b[:, None] - b[: shape[1]]))
        return function(jax.lax.with_sharding_constraint(matrix, a.sharding), b)

    def compiled(precision):
        with dl.options(precision=precision):
            return (
                Program(lambda *xs: function(*xs), a, b)
                if given
                else Program(lambda b: built(b), b)
            )

    auto, native = compiled("auto"), compiled("native")
    assert ("refinement/" in auto.text or "cholesky_qr/" in auto.text) == tried
    excess = (auto.bytes_per_device - native.bytes_per_device) * mesh.size / (8 * a.size)
    assert excess <= 0.1


def refines(f, *arguments, **keywords):
    lowered = jax.jit(lambda *xs: f(*xs), **keywords).lower(*arguments)
    return "refinement/" in lowered.as_text(debug_info=True)


def test_refinement_is_tried_only_on_a_matrix_that_is_kept_anyway():
    mesh, n = cpu_mesh((1, 2)), 512
    a, b = abstract((n, n), mesh, "x", "y"), abstract((n,), mesh)
    assert refines(solve, a, b)
    assert not refines(lambda a, b: solve(a + 1, b), a, b)
    assert not refines(lambda a, b: jax.jit(solve)(a + 1, b), a, b)
    assert not refines(lambda a, b: (solve(a, b), 0 * a), a, b, donate_argnums=0)
    assert not refines(
        lambda a, b, other: solve(a, b), abstract((n, n), mesh), b, a, keep_unused=True
    )
    with dl.options(precision="fast"):
        assert refines(lambda a, b: solve(a + 1, b), a, b)


def test_a_batch_is_refined_only_if_no_matrix_is_cut_from_it():
    mesh, n = cpu_mesh((2,)), 512
    for count, spec, whole in ((2, ["x"], True), (4, ["x"], True), (3, [None, "x"], False)):
        a, b = abstract((count, n, n), mesh, *spec), abstract((count, n), mesh, *spec)
        assert refines(jax.vmap(solve), a, b) == whole


def test_explicit_axes_keep_a_matrix_too():
    mesh = cpu_mesh((1, 2), explicit="xy")
    assert refines(solve, abstract((512, 512), mesh, "x", "y"), abstract((512,), mesh))


@pytest.mark.parametrize(
    ("limit", "share"), [(112583507968, 0.75), (150107848704, 0.75), (142604386304, 0.95)]
)
def test_a_pool_that_may_grow_counts_at_its_first_size(monkeypatch, limit, share):
    """The first two are what JAX 0.11.2 and 0.12.1 report on an H200 by default."""
    total = 150109880320
    gpu = types.SimpleNamespace(
        platform="gpu", device_memory_bytes_limit=total, memory_stats=lambda: {"bytes_limit": limit}
    )
    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, lambda: [gpu])
    assert devices.memory_per_device("cuda") == int(share * total)
