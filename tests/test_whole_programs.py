"""With intercept="all", an unchanged program's own products and transposes stay sharded too."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg as sl
import numpy as np
import pytest
from support import Program, abstract, cpu_mesh, with_extras

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import positive, random


def schur_complement(a, b):
    v = sl.solve_triangular(jnp.linalg.cholesky(a), b, lower=True)
    return jnp.linalg.slogdet(a - v.T @ v)[1]


def predictive_covariance(kernel, cross):
    """At as many test points, whose prior covariance is taken to be the same."""
    return kernel - cross.T @ sl.cho_solve(sl.cho_factor(kernel), cross)


def kalman_update(p, h):
    innovation = h @ p @ h.T + jnp.eye(len(h))
    gain = jnp.linalg.solve(innovation, h @ p).T
    return p - gain @ innovation @ gain.T


def stochastic_reconfiguration(samples, jacobian):
    centred = jacobian - jacobian.mean(0)
    s = centred.conj().T @ centred / len(centred) + 0.01 * jnp.eye(centred.shape[1])
    return sl.solve(s, centred.conj().T @ samples.sum(1), assume_a="pos")


def gradient(program):
    return jax.grad(lambda *xs: (abs(program(*xs)) ** 2).sum(), (0, 1))


# The most shards on 2x4, arguments and results included: of the program, and of its gradient.
PEAKS = {
    schur_complement: (7, 12),
    predictive_covariance: (7, 13.1),
    kalman_update: (8.5, 14),
    stochastic_reconfiguration: (7, 9),
}


@pytest.mark.slow
@pytest.mark.parametrize("program", with_extras(PEAKS, *list(PEAKS)[1:]))
@pytest.mark.parametrize("differentiated", with_extras([False, True], True))
def test_peak(program, differentiated):
    n = 4096
    a = abstract((n, n), cpu_mesh((2, 4)), "x", "y")
    with dl.options(intercept="all"):
        job = gradient(program) if differentiated else program
        compiled = Program(job, a, a, **{"out_shardings": a.sharding} if differentiated else {})
    print(program.__name__, differentiated, f"{compiled.bytes_per_device / n**2:.2f} shards")
    assert compiled.largest_array <= 1.01 * n * n / 8
    assert compiled.bytes_per_device <= PEAKS[program][differentiated] * n * n


@pytest.mark.parametrize("program", with_extras(PEAKS, *list(PEAKS)[:3]))
def test_values_and_gradients(program):
    dtype = "complex128" if program is stochastic_reconfiguration else "float64"
    a, b = positive(48, dtype, condition=10), random((48, 48), dtype) / 300
    job = lambda a, b: (program(a, b), gradient(program)(a, b))
    with dl.options(intercept="all", min_size=48):
        found = jax.jit(job)(*(dl.shard(x, cpu_mesh((2, 2))) for x in (a, b)))
    assert_close(found, jax.jit(job)(a, b), 1e-11)


def forms(a, stack):
    """A loop, a stack times a matrix, a transpose that is returned, and one that is used twice."""
    power = jax.lax.fori_loop(0, 2, lambda _, x: (x.conj().T @ a).T, a)
    both = jnp.einsum("bij,bkj->bki", stack, stack.conj())
    return (
        power,
        stack @ a.T,
        a.T,
        (a @ a).T + a.T,
        both,
        jnp.tensordot(stack, stack, ((0, 1),) * 2),
    )


def test_every_form_of_product_is_right():
    a, stack = random((32, 32), "complex128"), random((3, 32, 32), "complex128")
    sharded = [dl.shard(x, cpu_mesh((2, 2))) for x in (a, stack)]
    with dl.options(intercept="all", min_size=32):
        found, text = jax.jit(forms)(*sharded), plans(forms, *sharded)
    assert_close(found, forms(a, stack), 1e-13)
    assert text.count("matmul(") == 4 and found[0].sharding == sharded[0].sharding


@pytest.mark.parametrize(
    "options",
    [{"min_size": 8}, {"intercept": "all"}, {"intercept": "all", "min_size": 8, "engine": "local"}],
)
def test_other_products_are_left_to_xla(options):
    a = abstract((64, 64), cpu_mesh((2, 2)), "x", "y")
    with dl.options(**options):
        assert "distlinalg" not in jax.jit(lambda a: a.T @ a).lower(a).as_text()


def test_explicit_axes():
    mesh, a = cpu_mesh((2, 4), explicit="xy"), random((512, 512))
    job = jax.jit(lambda a: jnp.matmul(a.T, a, out_sharding=jax.P("x", "y")))
    with jax.set_mesh(mesh), dl.options(intercept="all", min_size=512):
        program = Program(job, x := dl.shard(a, mesh))
        assert_close(program.compiled(x), a.T @ a, 1e-13)
    assert program.largest_array <= a.size / 8


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("bfloat16", "bfloat16", "bfloat16"),
        ("float16", "float32", "float32"),
        ("complex64", "float64", "complex128"),
    ],
)
def test_products_of_mixed_and_half_types_are_routed(left, right, result):
    a, b = (jnp.asarray(np.round(4 * random((32, 32), seed=k))) for k in (0, 1))
    a, b = a.astype(left), b.astype(right)
    job = lambda a, b: jax.lax.dot(a.T, b, preferred_element_type=result)
    sharded = [dl.shard(x, cpu_mesh((2, 2))) for x in (a, b)]
    with dl.options(intercept="all", min_size=32):
        found, text = jax.jit(job)(*sharded), plans(job, *sharded)
    assert "matmul(" in text and found.dtype == result
    exact = np.asarray(a, complex).T @ np.asarray(b, complex)
    assert_close(np.asarray(found, complex), exact, float(jnp.finfo(result).eps))


def test_the_remedy_for_a_product_that_cannot_be_routed_is_not_to_route_it():
    a = abstract((4096, 4096), cpu_mesh((2, 4)), "x", "y", dtype="int32")
    with dl.options(intercept="all"):
        findings = dl.explain(lambda a: a @ a, a).findings
    assert findings and all("floating-point" in x.remedy for x in findings)


def shared(a, stack):
    return dl.matmul(stack, a), dl.matmul(a, stack), dl.solve(a, stack)


@pytest.mark.parametrize("explicit", with_extras(["", "xy"], "xy"))
@pytest.mark.parametrize("spec", [(None, "x", "y"), (("x", "y"),)])
def test_a_stack_beside_one_matrix_stays_sharded(spec, explicit):
    mesh, n = cpu_mesh((2, 2), explicit=explicit), 512
    a, stack = positive(n, condition=10), random((8, n, n))
    sharded = dl.shard(a, mesh), dl.shard(stack, mesh, jax.P(*spec))
    if explicit and spec[0]:  # No type has an axis on both the batch and a side.
        sharded = dl.shard(a, mesh, jax.P()), sharded[1]
    program = Program(shared, *sharded)
    assert program.largest_array <= 1.1 * stack.size / 4
    assert_close(program.compiled(*sharded), (stack @ a, a @ stack, np.linalg.solve(a, stack)))
