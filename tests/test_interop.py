"""The adapters and an unchanged model, against the real libraries."""

import pathlib

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import pytest
import scipy.linalg
from support import Program, cpu_mesh, python

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import positive, random

pytestmark = pytest.mark.slow
EXAMPLES = pathlib.Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (("lineax_poisson.py", "--cpu-devices", 4), "QR: largest difference"),
        (("shampoo_digits.py", "--cpu-devices", 4), "holds (32, 32) of a (64, 64) statistic"),
        (("all_reduce/run.py",), "built and lowered"),
    ],
)
def test_examples(arguments, line):
    done = python(EXAMPLES / arguments[0], *arguments[1:])
    assert done.returncode == 0 and line in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "shape"), [("Cholesky", (8, 8)), ("LU", (8, 8)), ("QR", (10, 4)), ("QR", (4, 10))]
)
def test_lineax_solvers_agree_with_its_own(name, shape):
    definite = name == "Cholesky"
    a = -positive(8, "complex128") if definite else random(shape, "complex128")
    b = random(shape[:1], "complex128")

    def job(solver, a, b):
        def loss(a, b):
            operator = lx.MatrixLinearOperator(a, lx.negative_semidefinite_tag if definite else ())
            x = lx.linear_solve(operator, b, solver).value
            return (x**2).sum().real, x

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(a, b)

    ours = job(getattr(dl.interop.lineax, name)(), dl.shard(a, cpu_mesh((2, 2))), b)
    assert_close(ours, job(getattr(lx, name)(), a, b))


def test_lineax_solvers_refuse_the_wrong_operator():
    operator = lx.MatrixLinearOperator(jnp.ones((3, 2)))
    for solver, message in (("Cholesky", "definite operator"), ("LU", "Use QR")):
        with pytest.raises(ValueError, match=message):
            lx.linear_solve(operator, jnp.ones(3), getattr(dl.interop.lineax, solver)())


def test_shampoo_follows_its_formula_and_survives_a_bad_gradient():
    """From a state as 0.1.0 stored it, in which an array's leading dimensions are all rows."""
    optimizer = dl.interop.optax.scale_by_shampoo(decay=0.5, ridge=1e-3, update_every=2)
    gradients = [{"w": random((2, 3, 4), seed=i), "b": random((4,), seed=i)} for i in range(4)]
    gradients[1]["w"][0, 0, 0] = np.nan
    stored = [np.int32(0), np.zeros((6, 6)), np.zeros((4, 4)), np.eye(6), np.eye(4)]
    state = jax.tree.unflatten(jax.tree.structure(optimizer.init(gradients[0])), stored)
    assert_close(dl.interop.optax.scale_by_shampoo(stacked=False).init(gradients[0]), state, 0)
    update, results = jax.jit(optimizer.update), []
    for gradient in gradients:
        result, state = update(gradient, state)
        results.append(result)

    first, _, third, g = (gradient["w"].reshape(6, 4) for gradient in gradients)
    left, right = (
        scipy.linalg.fractional_matrix_power(s + 1e-3 * np.trace(s) * np.eye(len(s)), -0.25)
        for s in (first @ first.T / 2 + third @ third.T, first.T @ first / 2 + third.T @ third)
    )
    expected = left @ g @ right
    assert_close(
        results[3]["w"].reshape(6, 4), expected * np.linalg.norm(g) / np.linalg.norm(expected)
    )
    assert_close(results[3]["b"], gradients[3]["b"])


def test_shampoo_treats_each_layer_of_a_stack_by_itself():
    mesh, g = cpu_mesh((2, 2)), random((2, 2, 12, 8))
    g[1, 0] *= 1e6
    g[1, 1, 0, 0] = np.inf
    optimizer, x = (
        dl.interop.optax.scale_by_shampoo(mesh=mesh),
        dl.shard(g, mesh, jax.P(None, None, "x")),
    )
    found, state = jax.jit(optimizer.update)(x, optimizer.init(x))
    assert [s.shape for s in state.roots] == [(2, 2, 12, 12), (2, 2, 8, 8)]
    assert not np.asarray(state.statistics[0])[1, 1].any()
    alone = dl.interop.optax.scale_by_shampoo()
    for layer in (0, 0), (0, 1), (1, 0):
        assert_close(found[layer], jax.jit(alone.update)(g[layer], alone.init(g[layer]))[0], 1e-8)


def test_shampoo_keeps_no_whole_statistic():
    mesh = cpu_mesh((2, 2))
    optimizer, g = dl.interop.optax.shampoo(0.1, mesh=mesh), dl.shard(random((512, 1)), mesh)
    assert Program(optimizer.update, g, optimizer.init(g)).largest_array < 512 * 512 / 2


@pytest.mark.parametrize("shape", [(8,), (2, 4)])
def test_an_unchanged_tinygp_model_trains_without_a_whole_matrix(shape):
    from tinygp import GaussianProcess, kernels

    def train(log_scale, x, y):
        def loss(log_scale):
            kernel = kernels.Matern32(jnp.exp(log_scale))
            return -GaussianProcess(kernel, x, diag=0.01).log_probability(y)

        value, slope = jax.value_and_grad(loss)(log_scale)
        return log_scale - 0.5 * jnp.sign(slope), value

    n = 512
    x = np.sort(random((n,)))
    sharded = [dl.shard(v, cpu_mesh(shape), jax.P("x")) for v in (x, np.sin(x))]
    with dl.options(min_size=n):
        program = Program(train, -1.0, *sharded)
    assert program.largest_array <= n * n / 2
    first = program.compiled(-1.0, *sharded)
    assert_close(first, jax.jit(train)(-1.0, x, np.sin(x)))
    assert program.compiled(float(first[0]), *sharded)[1] < first[1]


def test_shampoo_on_an_explicit_mesh_and_after_an_overflow():
    mesh, g = cpu_mesh((2,), explicit="x"), random((3, 4, 2), "float32")
    results = []
    for optimizer, x in (
        (
            dl.interop.optax.scale_by_shampoo(mesh=mesh, ridge=0.1),
            dl.shard(g, mesh, jax.P(None, "x")),
        ),
        (dl.interop.optax.scale_by_shampoo(ridge=0.1), g),
    ):
        update = jax.jit(optimizer.update)
        first, state = update(x, optimizer.init(x))
        results.append((first, update(2e19 * x, state)[1].statistics))
        assert_close(results[-1][1], state.statistics, 0)
    assert_close(*results, 1e-4)
