"""The derivative rules, which all engines share. The conformance suite takes them through each."""

import functools
import itertools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as sl
import numpy as np
import pytest
from jax.extend.core.primitives import stop_gradient_p
from jax.interpreters import ad
from support import cpu_mesh

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.differentiable import DIFFERENTIABLE
from jax_plugins.distlinalg._conformance.matrices import hermitian, positive, random
from jax_plugins.distlinalg._conformance.routines import ROUTINES


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_and_second_derivatives(name):
    case = DIFFERENTIABLE[name]
    both = jax.jit(lambda a, da: jax.jvp(jax.grad(case.loss), (a,), (da,)))
    slope, curvature = ((x * case.direction).real.sum() for x in both(case.point, case.direction))
    assert_close(slope, case.slope(), 1e-6)
    assert_close(curvature, case.curvature(), 1e-4)


SQUARE = [
    dl.det,
    dl.inv,
    dl.eigh,
    dl.eigvalsh,
    lambda a: dl.inverse_root(a, 2),
    lambda a: dl.solve(a, a),
]
SQUARE += [
    lambda a: dl.eigh(a, b=a, subset_by_index=(1, 4)),
    lambda a: dl.lu_solve(dl.lu_factor(a), a),
]
ANY_SHAPE = [dl.qr, dl.polar, dl.pinv, dl.svdvals, lambda a: dl.lu_factor(a)[0]]
ANY_SHAPE += [lambda a: dl.qr(a, "complete"), lambda a: dl.svd(a, largest=1)]
ANY_SHAPE += [lambda a: dl.svd(a, False), lambda a: dl.lstsq(a, a)[:2]]


@pytest.mark.parametrize(
    ("shape", "functions"),
    [((8, 8), SQUARE + ANY_SHAPE), ((12, 5), ANY_SHAPE), ((4, 12), ANY_SHAPE)],
)
def test_types_on_explicit_axes_under_vmap(shape, functions):
    a = dl.shard(np.ones((2, *shape), "complex64"), cpu_mesh((2, 2, 2), explicit="xyz"))
    for f in functions:
        gradient = jax.grad(lambda a, f=f: sum(abs(y).sum() for y in jax.tree.leaves(f(a))))
        with jax.set_mesh(a.sharding.mesh):
            assert jax.jit(jax.vmap(gradient)).trace(a).jaxpr.out_avals == [jax.typeof(a)]


def along(f, a, direction):
    return jax.jvp(f, (a,), (direction.astype(a.dtype),))[1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_function_that_cancels_digits_inside(dtype):
    half, e = random((12, 3)), hermitian((12, 12))
    for a in (half @ half.T, 1e-9 * half @ half.T):
        expected = along(lambda a: dl.funmh(a, jnp.log1p), a, e)
        got = along(lambda a: dl.funmh(a, lambda w: jnp.log(1 + w)), a.astype(dtype), e)
        assert_close(got, expected, np.sqrt(np.finfo(dtype).eps))


@pytest.mark.parametrize("f", [jnp.sin, lambda w: w > 0, lambda w: w + (w > 0)])
def test_equal_slopes_at_distant_eigenvalues(f):
    got = along(lambda a: dl.funmh(a, f), np.diag([-2.0, 2.0]), 1 - np.eye(2))
    assert_close(got[0, 1], (f(2.0) - f(-2.0)) / 4)


def test_funmh_sees_what_its_function_closes_over_now():
    def f(w):
        return jnp.exp(time * w)

    for time in (1.0, 2.0):
        assert_close(dl.funmh(np.eye(2), f), np.exp(time) * np.eye(2))
    power = jax.jit(lambda a, k: jnp.trace(dl.funmh(a, lambda w: w**k)))
    assert_close(jax.grad(power)(2 * np.eye(2), 3), 12 * np.eye(2))


def test_polar_beside_a_huge_singular_value():
    got = along(lambda a: dl.polar(a)[0], np.diag(np.float32([1, 1, 2e6])), np.eye(3, k=1))
    assert_close(got[0, 1], 0.5, 1e-5)


def test_derivatives_that_do_not_exist_say_so():
    for f in (lambda a: dl.qr(a, "raw")[0], lambda a: dl.svd(a).U):
        with pytest.raises(NotImplementedError, match="no derivative"):
            jax.grad(lambda a, f=f: jnp.sum(f(a)))(random((4, 3)))


def leibniz(a):
    """The determinant as a polynomial, which JAX differentiates with no division."""
    orders = np.array(list(itertools.permutations(range(len(a)))))
    signs = np.linalg.det(np.eye(len(a))[orders])
    return signs @ functools.reduce(jnp.multiply, a[np.arange(len(a)), orders].T)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_det_has_its_derivatives_at_any_rank(dtype):
    x, e, graded = random((4, 4), dtype), random((4, 4), dtype, 1), np.geomspace(1e-9, 1e6, 4)
    most = [x, x[:, :3] @ x[:3], x[[0, 1, 2, 0]], x * [1, 0, 1, 1], x * graded]
    most += [x * graded[::-1], x * graded[:, None], x * graded[::-1, None]]
    most += [np.diag([1, 2, 3, 0]), np.diag([0, 2, 3, 4]), np.triu(x) * [1, 1e-9, 1, 1]]
    most += [np.eye(4, k=1), np.triu(x, 1), np.triu(x) - np.diag(x.diagonal() * [1, 0, 1, 0])]
    low_rank = [np.diag([1, 0, 2, 0]), 0 * x, np.ones((4, 4))]
    a = np.stack(most + low_rank).astype(dtype)

    def derivatives(det, a):
        gradient = jax.grad(det, holomorphic=a.dtype.kind == "c")
        return jax.jit(jax.vmap(lambda a: jax.jvp(gradient, (a,), (e.astype(a.dtype),))))(a)

    ours, exact = derivatives(dl.det, a), derivatives(leibniz, a.astype(np.result_type(a, float)))
    for i in range(len(a)):
        assert_close(ours[0][i], exact[0][i], 100 * np.finfo(dtype).eps)
        if i < len(most) or not np.isnan(ours[1][i]).any():
            assert_close(ours[1][i], exact[1][i], 1000 * np.finfo(dtype).eps)
    assert jax.grad(dl.det)(np.diag([1.0, 2, 0])).tolist() == np.diag([0, 0, 2]).tolist()


SOLVES = {
    "general": lambda m, a, b: m.solve(a, b),
    "positive": lambda m, a, b: m.solve(a @ a.conj().T, b, assume_a="gen" if m is sl else "pos"),
    "cholesky": lambda m, a, b: m.cho_solve(m.cho_factor(a @ a.conj().T), b),
    "lu": lambda m, a, b: m.lu_solve(m.lu_factor(a), b, 1),
    "triangular": lambda m, a, b: m.solve_triangular(a, b, "C"),
    "lstsq": lambda m, a, b: (jnp.linalg if m is sl else m).lstsq(a[:, :4], b)[0],
}


@pytest.mark.parametrize("name", SOLVES)
def test_solves_can_be_transposed(monkeypatch, name):
    # lineax, if it has been imported, gives JAX a rule that it lacks.
    monkeypatch.delitem(ad.primitive_transposes, stop_gradient_p, raising=False)
    a = random((6, 6), "complex128")
    for b in (random((6,), "complex128"), random((6, 2), "complex128")):
        ours, stock = (functools.partial(SOLVES[name], m, a) for m in (dl, sl))
        g = stock(b)
        assert_close(jax.jit(jax.linear_transpose(ours, b))(g), jax.vjp(stock, b)[1](g))


def test_good_input_raises_no_alarm():
    b = np.ones((4, 1))
    with jax.disable_jit(), jax.debug_nans(), jax.debug_infs():
        for name, routine in ROUTINES.items():
            if name.startswith("cond"):  # As in stock JAX, it holds Inf for a singular matrix.
                continue
            a = routine.matrix(4, 4, "float64", 0)
            routine.check(a, b, jax.tree.map(np.asarray, routine.call(a, b)))
            if name in ("inverse_root", "det", "svd", "svdvals", "lstsq", "polar"):
                gradient = jax.grad(lambda a, f=routine.call: jax.tree.leaves(f(a, b))[0].sum())
                assert np.isfinite(gradient(a)).all()
        assert_close(dl.pinv(np.diag([2.0, 0])), np.diag([0.5, 0]))
        with pytest.raises(FloatingPointError):
            dl.cholesky(-positive(4))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_pinv_has_its_derivative_at_any_scale(scale):
    a = scale * random((5, 3))
    assert_close(along(dl.pinv, a, a), -np.linalg.pinv(a))
