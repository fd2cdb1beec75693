"""Proofs, from compiled programs, that a solve needs little more than its matrix."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from support import Program, abstract, cpu_mesh

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _options, _plan
from jax_plugins.distlinalg._conformance.checks import assert_solves
from jax_plugins.distlinalg._conformance.matrices import positive

MESHES = [((2, 4), ("x", "y")), ((8,), ("x",)), ((1,), ())]


@pytest.mark.parametrize(("shape", "spec", "n"), [(*m, n) for m in MESHES for n in (4096, 10007)])
def test_solve_with_a_matrix_built_in_place(shape, spec, n):
    mesh = cpu_mesh(shape)

    def job(x):
        a = jnp.exp(-abs(x[:, None] - x)) + jnp.eye(n)
        a = jax.lax.with_sharding_constraint(a, NamedSharding(mesh, P(*spec)))
        return dl.solve(a, x, assume_a="pos") if n % 2 else dl.cho_solve(dl.cho_factor(a), x)

    with dl.options(precision="native"):
        assert Program(job, abstract((n,), mesh)).bytes_per_device <= 1.25 * 8 * n * n / mesh.size


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(("shape", "spec"), MESHES)
def test_solve_with_a_donated_matrix(shape, spec, lower):
    mesh, n = cpu_mesh(shape), 4800

    def job(a, b):
        factor, _ = dl.cho_factor(a, lower)
        return factor, dl.cho_solve((factor, lower), b)

    program = Program(job, abstract((n, n), mesh, *spec), abstract((n,), mesh), donate_argnums=0)
    assert program.bytes_per_device <= 1.25 * 8 * n * n / mesh.size


@pytest.mark.parametrize(("shape", "moves"), [((2, 4), 4), ((1, 3), 2), ((8, 1), 5)])
def test_solves_and_determinants_move_the_matrix_once(shape, moves):
    """A move is a loop of exchanges for the rows, one for the columns, and one for a new grid."""

    def job(a, b):
        return dl.solve(a, b, assume_a="pos"), dl.slogdet(2 * a)

    mesh = cpu_mesh(shape)
    program = Program(job, abstract((1536, 1536), mesh, "x", "y"), abstract((1536,), mesh))
    assert sum(name != "all-reduce" for name in program.collectives) == moves


@pytest.mark.parametrize(
    ("shape", "memory", "options", "terms"),
    [
        ((32768, 1), 80e9, {}, 1),
        ((32768, 1), 80e9, {"precision": "native"}, 0),
        ((32768, 1), 20e9, {}, 0),
        ((32768, 1), 0, {}, 0),
        ((32768, 1024), 80e9, {}, 0),
        ((4096, 1), 80e9, {}, 0),
        ((24576, 3), 80e9, {}, 1),
        ((24576, 24), 80e9, {}, 1),
        ((16384, 4), 80e9, {"precision": "fast"}, 0),
        ((32768, 32), 80e9, {}, 1),
        ((32768, 33), 80e9, {"precision": "fast"}, 0),
        ((12288, 1), 80e9, {"precision": "fast"}, 3),
        ((16384, 1), 80e9, {}, 0),
        ((16384, 1), 80e9, {"precision": "fast"}, 1),
    ],
)
def test_refinement_is_chosen_only_if_it_pays_and_fits(shape, memory, options, terms):
    machine, options = _plan.Machine("cuda", {}, 1, memory), _options.Options(**options)
    problem = _plan.Problem(_plan.Request(), machine, options, ((shape[0], shape[0]), shape))
    assert _plan.methods.split_terms(problem, positive=True) == terms


@pytest.mark.parametrize(
    ("platform", "dtype", "most"),
    [("cuda", "float64", 128), ("cuda", "float32", 3), ("cpu", "float64", 256)],
)
def test_many_tangents_leave_a_rough_factor_for_the_direct_method(platform, dtype, most):
    n, machine = 32768, _plan.Machine(platform, {}, 1, 80e9)
    problem = _plan.Problem(_plan.Request(), machine, _options.Options(), (), dtype=np.dtype(dtype))
    for columns in most, most + 1:
        problem = dataclasses.replace(problem, operands=((n, n), (n, columns)))
        assert _plan.methods.iteration_pays(problem) == (columns == most)


def test_a_batch_pays_for_the_direct_method_only_where_it_needs_it(monkeypatch):
    monkeypatch.setattr(_plan.methods, "REFINED_ORDERS", {"cpu": 1})
    a = np.stack([positive(260, condition=c) for c in (10, 1e14)])
    b = np.ones((2, 260, 1))
    with dl.options(precision="fast"):
        program = Program(jax.vmap(lambda a, b: dl.solve(a, b, assume_a="pos")), a, b)
    assert_solves(a, np.asarray(program.compiled(a, b)), b)
    # The double-precision factorization is reached only through a branch.
    names = [
        line for line in program.text.splitlines() if "window_potrf" in line and "(f64" in line
    ]
    assert names and all("/cond/" in line for line in names)
