"""Promotion, broadcasting and result types follow JAX, and mistakes raise while tracing."""

import inspect

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import minij, positive, random

A, B = minij(4), np.ones(4)
POS = {"assume_a": "pos"}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: dl.cholesky(np.ones((3, 4))),
            ValueError,
            r"shape \(..., n, n\), but got \(3, 4\)",
        ),
        (lambda: dl.cho_factor(B), ValueError, "cho_factor needs a matrix"),
        (lambda: dl.inv(1.0, **POS), ValueError, "inv needs a matrix"),
        (lambda: dl.cholesky(A.astype(jnp.float8_e5m2)), TypeError, "float8_e5m2.*astype"),
        (lambda: dl.inv(A, out_sharding=jax.P("x")), ValueError, "needs a mesh"),
        (lambda: dl.inv(A, out_sharding="x"), TypeError, "PartitionSpec or a NamedSharding"),
        (lambda: dl.qr(A, out_sharding=(None,) * 3), ValueError, "each of the 2 matrices"),
        (lambda: dl.solve(A, np.ones(5), **POS), ValueError, r"b of shape \(4,\)"),
        (lambda: dl.solve(A, 1.0, **POS), ValueError, r"b of shape \(4,\)"),
        (lambda: dl.solve(A[None], np.ones((3, 4)), **POS), ValueError, r"b\[..., None\]"),
        (lambda: dl.solve(np.ones((2, 4, 4)), np.ones((3, 4, 1)), **POS), ValueError, "broadcast"),
        (lambda: dl.solve(A, B, assume_a="banded"), ValueError, "Valid: 'gen', 'sym'"),
        (lambda: dl.slogdet(A, method="svd", **POS), ValueError, "Valid: None, 'lu', 'qr'"),
        (lambda: dl.solve_triangular(A, B, trans="H"), ValueError, "trans='H'"),
        (lambda: dl.cho_solve(A, B), TypeError, "the pair"),
        (lambda: jax.jit(dl.cho_solve)((A, True), B), TypeError, "Python bool"),
        (lambda: dl.gaussian_logpdf(np.ones(3), 0, A), ValueError, r"\(..., 4\)"),
        (lambda: dl.gaussian_logpdf(B, np.ones(3), A), ValueError, r"\(..., 4\)"),
        (lambda: dl.gaussian_logpdf(B, 0, 1.0), ValueError, "cov of shape"),
        (lambda: dl.lu_factor(B), ValueError, r"lu_factor needs a matrix of shape \(..., m, n\)"),
        (lambda: dl.lu_solve((A, np.arange(3)), B), ValueError, r"integer pivots of shape \(4,\)"),
        (lambda: dl.lu_solve((A, np.arange(4)), B, trans="T"), ValueError, "Valid: 0, 1, 2"),
        (lambda: dl.qr(A, "economic"), ValueError, "Valid: 'reduced'"),
        (lambda: dl.lstsq(A, np.ones(3)), ValueError, r"b of shape \(4,\)"),
        (lambda: dl.pinv(A, 0.1, rcond=0.1), ValueError, "Pass one"),
        (lambda: dl.eigh(A, "X"), ValueError, "UPLO='X'"),
        (lambda: dl.eigh(A, b=np.eye(3)), ValueError, "b of a's order"),
        (lambda: dl.eigvalsh(A, subset_by_index=(2, 2)), ValueError, "half-open"),
        (lambda: dl.eigvalsh(A, subset_by_index=[0, 5]), ValueError, "hi <= 4"),
        (lambda: dl.svd(A, largest=5), ValueError, "integer from 1 to 4"),
        (lambda: dl.svdvals(A, largest=0.5), ValueError, "integer from 1 to 4"),
        (lambda: dl.svd(A, subset_by_index=(0, 2), largest=1), ValueError, "Leave one"),
        (lambda: dl.svd(A, subset_by_index=(0, 2)), ValueError, "full_matrices=False"),
        (lambda: dl.polar(A, "up"), ValueError, "side='up'"),
        (lambda: dl.funmh(A, "exp"), TypeError, "a function of the eigenvalues"),
        (lambda: dl.inverse_root(A, 0), ValueError, "other than 0"),
        (lambda: dl.shard(A, dl.make_mesh(), ("x",)), TypeError, "PartitionSpec"),
        (lambda: dl.shard(A, None), TypeError, "make_mesh"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call)


@pytest.mark.parametrize(
    "dtypes",
    [
        ("int32", "int32"),
        ("int64", "bool"),
        ("bool", "bool"),
        ("uint8", "float32"),
        ("float64", "complex64"),
    ],
)
def test_promotion(dtypes):
    a, b = np.eye(3, dtype=dtypes[0]), np.ones(3, dtypes[1])
    ours, stock = dl.solve(a, b, **POS), jnp.linalg.solve(a, b)
    assert ours.dtype == stock.dtype
    assert_close(ours, stock)


def test_single_precision_is_kept_without_x64():
    b, a = B.copy(), A.copy()  # JAX remembers the type that it gave an array under x64.
    with jax.enable_x64(False), dl.options(engine="xla", block_size=3):
        value, gradient = jax.value_and_grad(dl.gaussian_logpdf, 2)(b, 0, a)
    assert value.dtype == gradient.dtype == np.float32
    assert_close(value, -0.5 - 2 * np.log(2 * np.pi), 1e-6)


@pytest.mark.parametrize(
    ("batch", "shape"), [((), (2, 5, 3)), ((3,), (5,)), ((3, 1), (2, 5, 2)), ((2,), (3, 1, 5, 1))]
)
def test_broadcasting(batch, shape):
    a, b = positive(5, batch=batch), random(shape)

    def with_gradients(solve):
        return jax.jit(jax.value_and_grad(lambda a, b: jnp.sin(solve(a, b)).sum(), (0, 1)))(a, b)

    assert_close(dl.solve(a, b, **POS), np.linalg.solve(a, b))
    assert_close(
        with_gradients(lambda a, b: dl.solve(a, b, **POS)), with_gradients(jnp.linalg.solve)
    )
    assert_close(with_gradients(dl.solve_triangular), with_gradients(jsl.solve_triangular))


def test_batch_of_vectors_as_jax_scipy_takes_it():
    a, b = positive(5, batch=(3,)), random((3, 5))
    assert_close(dl.cho_solve(dl.cho_factor(a), b), np.linalg.solve(a, b[..., None])[..., 0])


@pytest.mark.parametrize(
    "name", sorted(set(dl.__all__) & {*dir(jnp.linalg), *dir(jsl)} - {"matmul"})
)
def test_signatures_extend_those_of_jax(name):
    def parameters(f):
        return {p.name: (p.kind, p.default) for p in inspect.signature(f).parameters.values()}

    ours, stock = (
        parameters(getattr(dl, name)),
        parameters(getattr(jnp.linalg, name, None) or getattr(jsl, name)),
    )
    if name == "solve_sylvester":  # JAX's default refuses any equation in small units.
        stock["tol"] = stock["tol"][0], None
    assert list(ours.items())[: len(stock)] == list(stock.items())
    assert all(
        kind == inspect.Parameter.KEYWORD_ONLY for kind, _ in list(ours.values())[len(stock) :]
    )


def test_eigenvalues_alone_on_one_device():
    a = 2 * np.eye(300) - np.eye(300, k=1) - np.eye(300, k=-1)
    assert_close(dl.eigvalsh(a), 2 - 2 * np.cos(np.arange(1, 301) * np.pi / 301), 1e-14)
    assert "hegvx" in jax.jit(dl.eigvalsh).lower(a).as_text()


def test_svd_subset_counts_from_the_smallest():
    a = random((6, 5))
    (u, s, vh), (u0, s0, vh0) = dl.svd(a, False, subset_by_index=(3, 5)), np.linalg.svd(a)
    assert_close(u * s @ vh, u0[:, :2] * s0[:2] @ vh0[:2])


@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_lstsq_returns_what_jax_does(shape):
    a, b = random(shape), random(shape[:1])
    ours, stock = dl.lstsq(a, b), jnp.linalg.lstsq(a, b)
    for x, y in zip(ours, stock, strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        np.testing.assert_allclose(x, y, atol=1e-12)
    for x, y in zip(dl.lstsq(a, b, numpy_resid=True), np.linalg.lstsq(a, b), strict=True):
        assert_close(x, y)


def test_result_types_are_those_of_jax():
    assert type(dl.slogdet(A, **POS)) is type(jnp.linalg.slogdet(A))
    assert dl.cho_factor(A)[1] is False
    for name in ("eigh", "qr", "svd"):
        assert type(getattr(dl, name)(A)) is type(getattr(jnp.linalg, name)(A))


@pytest.mark.parametrize("engine", ["xla", "local"])
@pytest.mark.parametrize(("row", "col", "value"), [(3, 3, np.inf), (3, 3, 0), (0, 3, np.nan)])
def test_triangle_that_is_singular_or_not_finite(engine, row, col, value):
    t = np.triu(A)
    t[row, col] = value
    with dl.options(engine=engine):
        assert np.isnan(dl.solve_triangular(t, B)).all()


def test_bad_right_hand_side_spoils_its_own_column_only():
    b = np.array([[1, 1, 1, 1], [1, 1, 1, np.inf]]).T
    x = np.asarray(dl.solve(A, b, **POS))
    assert_close(x[:, 0], np.eye(4)[0])
    assert np.isnan(x[:, 1]).all()
