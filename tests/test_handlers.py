"""The native targets on their own, on the default device. `tools/sanitize` runs these too.

Each call is a program of its own, so that a sanitizer sees where each buffer ends.
"""

import jax
import numpy as np
import pytest
import scipy.linalg

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _native
from jax_plugins.distlinalg._api.arguments import DTYPES
from jax_plugins.distlinalg._conformance.checks import (
    assert_close,
    assert_factors,
    assert_solves,
    assert_svd,
)
from jax_plugins.distlinalg._conformance.matrices import adjoint, positive, random

ONE, WHOLE = np.int64(1), [0, 4, 0, 4]
A, ITSELF = np.eye(4, dtype="float32"), np.ones((0, 0), "float32")
INFO, PIVOTS = np.int32(0), np.zeros((4, 2), np.int32)
PRODUCT = {"alpha": np.float64(1), "adjoint_a": False, "adjoint_b": False}
STRIDES = {"block": np.int64(2), "row_stride": ONE, "col_stride": ONE}
GEMM, HERK = PRODUCT | {"beta": np.float64(1)}, PRODUCT | STRIDES | {"lower": False}
TRSM = {"alpha": np.float64(1), "left": True, "lower": False, "adjoint": False, "unit": False}


def call(target, operands, results, **attributes):
    jax.devices()  # which has JAX register the targets
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results]
    program = jax.ffi.ffi_call(f"distlinalg_{target}", types)
    return jax.device_get(program(*operands, **{"peers": ONE} | attributes))


def tile(routine, indices, *arrays, more=(), **attributes):
    operands = np.array(indices, np.int32), *arrays
    return call(f"tile_{routine}", operands, [arrays[-1], *more], **attributes)


class Framed:
    """A matrix in the last rows and columns of a larger buffer, whose other entries must stay."""

    def __init__(self, a):
        self.buffer = np.pad(a, [(3, 0), (1, 0)], constant_values=7)
        self.window = [3, a.shape[0], 1, a.shape[1]]

    def inside(self, result):
        assert (result[:3] == 7).all() and (result[:, 0] == 7).all()
        return result[3:, 1:]


def framed(routine, *matrices, indices=(), **keywords):
    frames = list(map(Framed, matrices))
    windows = [i for frame in frames for i in frame.window] + list(indices)
    result, *rest = tile(routine, windows, *(frame.buffer for frame in frames), **keywords)
    return frames[-1].inside(result), *rest


def tolerance(dtype, terms=0):
    rounded = terms and _native.default_platform() == "cuda" and np.finfo(dtype).bits == 32
    return {1: 2e-3, 3: 1e-5}[terms] if rounded else 100 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", DTYPES)
def test_products(dtype):
    a, b, c = (random(shape, dtype) for shape in ((70, 37), (37, 515), (70, 515)))
    for terms, flip_a, flip_b in [(0, False, True), (1, True, False), (3, False, True)]:
        factors = (adjoint(x) if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
        flips = {"adjoint_a": flip_a, "adjoint_b": flip_b}
        (result,) = framed("gemm_v2", *factors, c, indices=[terms], **GEMM | flips)
        assert_close(result, c + a @ b, tolerance(dtype, terms))

    c = random((70, 70), dtype).real.astype(dtype)
    for terms, lower in [(0, False), (0, True), (3, False)]:
        more = {"adjoint_b": True, "block": np.int64(14), "lower": lower}
        (result,) = framed("herk_v2", a, a, c, indices=[0, 0, terms], **HERK | more)
        half = np.tril if lower else np.triu
        assert_close(half(result), half(c + a @ adjoint(a)), tolerance(dtype, terms))

    stack = random((3, 5, 5), dtype)
    assert_close(call("tile_products_v1", [stack] * 2, [stack]), stack @ stack, tolerance(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_triangles(dtype):
    """Few, some and many sides each take another routine on a GPU."""
    t = positive(75, dtype, condition=3)
    for sides, left, lower, flip in [(2, 1, 0, 1), (9, 0, 1, 0), (515, 1, 1, 0), (515, 0, 0, 1)]:
        b, op = random((75, sides), dtype), np.tril(t) if lower else np.triu(t)
        op = adjoint(op) if flip else op
        flags = {"left": bool(left), "lower": bool(lower), "adjoint": bool(flip)}
        (x,) = framed("trsm_v2", t, b if left else b.T, **TRSM | flags)
        assert_solves(*((op, x, b) if left else (op.T, x.T, b)))
    for lower in (False, True):
        factor, info = framed("potrf_v2", t, more=[INFO], lower=lower)
        assert_factors(t, np.tril(factor if lower else adjoint(factor)))
        assert info == 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_panels_and_copies(dtype):
    a = random((5, 37), dtype)
    lu, pivots = framed("getrf_v1", a, more=[np.zeros((5, 2), np.int32)])
    assert_close((lu.T, pivots[:, 0] - 1), scipy.linalg.lu_factor(a.T), tolerance(dtype))
    raw = framed("geqrf_v1", a, more=[np.zeros(5, dtype)])
    assert_close(raw, np.linalg.qr(a.T, "raw"), tolerance(dtype))
    np.testing.assert_array_equal(framed("copy_v1", a, 0 * a.T, adjoint=True)[0], adjoint(a))

    h, v = positive(6, dtype), random((6,), dtype)
    x, indices = np.tile(v, (1, 2)), [0, 6, 0, 6, *[0, 1, 0, 12] * 2, 0, 0]
    (y,) = tile("hemv_v1", indices, h, x, 0 * x, **STRIDES)
    assert_close(y.reshape(2, 6).sum(0), h @ v, tolerance(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_two_stages(dtype):
    """With padding, a last sweep that is short, and fewer vectors than a strip or a warp has."""
    a = random((75, 75), dtype)
    with dl.options(engine="xla", block_size=64):
        (w, v), triplets = jax.device_get((dl.eigh(a, subset_by_index=(70, 73)), dl.svd(a)))
        assert_close(dl.svdvals(a), triplets.S, tolerance(dtype))
    assert_close((a + adjoint(a)) / 2 @ v, v * w, tolerance(dtype))
    assert_svd(a, *triplets)


@pytest.mark.parametrize(
    ("operands", "results", "side", "message"),
    [
        ([A[:3], INFO], [A[0], A, A], 0, "do not fit its order"),
        ([A[:2], INFO], [A[0].astype(float), A, A], 0, "one real type"),
        ([A[:2], INFO], [A[0], A[:3], A[:3]], 0, "vectors do not fit"),
        ([A[:2], INFO - 1], [A[0], A, A], 0, "vectors do not fit"),
        ([A[:2], INFO], [A[0], A, A], 3, "no such side"),
    ],
)
def test_divide_and_conquer_validates(operands, results, side, message):
    with pytest.raises(Exception, match=message):
        call("divide_and_conquer_v1", operands, results, side=np.int64(side))


@pytest.mark.parametrize("dtype", DTYPES)
def test_batches(dtype):
    a, b = positive(35, dtype, batch=(3,), condition=3), random((3, 35, 2), dtype)
    with dl.options(engine="local"):
        x, logdet = dl.solve(a, b, assume_a="pos"), dl.slogdet(a, assume_a="pos")[1]
        w, v = jax.device_get(dl.eigh(a @ a, b=a, subset_by_index=(30, 35)))
    assert_solves(a, np.asarray(x), b)
    assert_close(logdet, np.linalg.slogdet(a)[1], tolerance(dtype))
    assert_close(a @ v, v * w[:, None], tolerance(dtype))


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_a_range_that_ends_inside_a_cluster(dtype):
    for n in range(3, 11):
        a = (n * np.eye(n) - 1).astype(dtype)
        w, v = jax.device_get(dl.eigh(a, subset_by_index=(n - 1, n)))
        assert_close((w, a @ v), (np.array([n]), n * v), tolerance(dtype))
        assert_close(np.linalg.norm(v), 1, tolerance(dtype))


@pytest.mark.parametrize("lower", [False, True])
def test_orders_that_are_halved_for_openblas(lower):
    n = 8200
    a = np.minimum.outer(*[np.arange(1, n + 1, dtype="float32")] * 2)
    a[-2, -2] -= 1
    factor, info = tile("potrf_v2", [0, n, 0, n], a, more=[INFO], lower=lower)
    assert info == n - 1
    if _native.default_platform() == "cpu":  # cuSOLVER does not say what it leaves.
        assert (np.tril(factor if lower else factor.T) == np.tri(n, dtype=bool))[:-2].all()


@pytest.mark.parametrize(
    ("routine", "indices", "arrays", "keywords", "message"),
    [
        ("copy_v1", [2, 4, 2, 4, *WHOLE], [A, A], {}, "leaves its 4x4 buffer"),
        ("copy_v1", [-1, 4, 0, 4, *WHOLE], [A, A], {}, "leaves its 4x4 buffer"),
        ("copy_v1", [2**31 - 1] * 8, [A, A], {}, "leaves its 4x4 buffer"),
        ("copy_v1", [0, -2, 0, 2, *WHOLE], [A, A], {}, "negative size"),
        ("copy_v1", [0, 2, 0, 2, *WHOLE], [A, A], {}, "differ in shape"),
        ("copy_v1", WHOLE, [A, A], {}, "too few window indices"),
        ("copy_v1", [], [A, A], {}, "too few window indices"),
        ("copy_v1", WHOLE * 3, [A, A], {}, "too many window indices"),
        ("copy_v1", [0, 2, 0, 2, 1, 2, 1, 2], [ITSELF, A], {}, "overlaps"),
        ("copy_v1", WHOLE * 2, [A.astype("int32")] * 2, {}, "expected float32"),
        ("copy_v1", WHOLE * 2, [A.astype("float64"), A], {}, "differ in type"),
        ("copy_v1", WHOLE * 2, [A, A[None]], {}, "expected one matrix"),
        ("copy_v1", WHOLE * 2, [A, A], {"peers": np.int64(0)}, "peers must be positive"),
        ("gemm_v2", [0, 4, 0, 3, *WHOLE * 2], [A] * 3, GEMM, "do not conform"),
        ("gemm_v2", [*WHOLE * 3, 2], [A] * 3, GEMM, "0, 1 or 3 terms"),
        ("herk_v2", [*WHOLE * 3, 0, 0], [A] * 3, HERK | {"block": np.int64(3)}, "whole tiles"),
        ("herk_v2", [*WHOLE * 3, 0, 0], [A] * 3, HERK | {"row_stride": ONE << 62}, "32-bit"),
        ("trsm_v2", [0, 3, 0, 3, *WHOLE], [A, A], TRSM, "do not conform"),
        ("hemv_v1", [*WHOLE, *[0, 1, 0, 4] * 2, 0, 0], [A, A[:1, :], A[:1, :]], STRIDES, "leaves"),
        ("potrf_v2", [0, 2, 0, 3], [A], {"more": [INFO], "lower": True}, "not square"),
        ("getrf_v1", [0, 4, 0, 2], [A], {"more": [PIVOTS]}, "wider than it is long"),
        ("getrf_v1", WHOLE, [A], {"more": [PIVOTS[:3]]}, "no room"),
        ("geqrf_v1", WHOLE, [A], {"more": [np.zeros(4)]}, "differ in type"),
    ],
)
def test_tile_targets_validate(routine, indices, arrays, keywords, message):
    if routine == "hemv_v1" and _native.default_platform() == "cuda":
        indices, arrays = [*WHOLE, *[0, 1, 0, 3] * 2, 0, 0], [A, A[:1, :3], A[:1, :3]]
    flags = {"adjoint": False} if routine == "copy_v1" else {}
    with pytest.raises(Exception, match=message):
        tile(routine, indices, *arrays, **flags | keywords)


@pytest.mark.parametrize(
    ("routine", "operands", "results", "keywords", "message"),
    [
        ("posv", [A[:3], A], [A[:3], A, A[0, 0], INFO], {}, "square matrices"),
        ("posv", [A, A[:, :3]], [A, A[:, :3], A[0, 0], INFO], {}, "do not fit"),
        ("posv", [A, A], [A, A[:2], A[0, 0], INFO], {}, "differs in type or shape"),
        ("posv", [A, A], [A, A, A[0, :0], INFO], {}, "one real log-determinant"),
        ("hegvx", [A, A], [A, A[0], A, INFO], {"first": ONE}, "a range within"),
        ("hegvx", [A, A], [A, A[0], A, INFO], {"first": np.int64(2**63 - 1)}, "a range within"),
        ("hegvx", [A, A[:2]], [A, A[0], A, INFO], {"first": 0 * ONE}, "factors of hegvx"),
        ("hegvx", [A, A], [A, A[0], A[:2], INFO], {"first": 0 * ONE}, "results of hegvx"),
        ("gemm", [A, A[:3]], [A], {}, "do not conform"),
    ],
)
def test_batched_targets_validate(routine, operands, results, keywords, message):
    with pytest.raises(Exception, match=message):
        call(f"batched_{routine}_v1", operands, results, **keywords)


def test_first_versions_of_the_targets_still_work():
    """Exported programs hold these names, with these operands and attributes."""
    a, whole = np.array([[4.0, 2], [-7, 10]]), [0, 2, 0, 2]
    u, info = tile("potrf_v1", whole, a, more=[INFO])
    assert u.tolist() == [[2, 1], [-7, 3]] and info == 0
    product = PRODUCT | {"adjoint_a": True}
    assert_close(
        tile("herk_v1", [*whole * 3, 0, 0], a, a, a, **product, **STRIDES), a + np.triu(a.T @ a)
    )
    assert_close(tile("gemm_v1", whole * 3, a, a, a, beta=np.float64(0), **product), a.T @ a)
    assert_close(np.triu(a) @ tile("trsm_v1", whole * 2, a, a, **TRSM)[0], a)
    assert_close(call("batched_gemm_v1", [a, a], [a]), a @ a)


def test_gpu_targets_that_call_a_library_have_an_initialize_stage():
    cuda = _native.extension("cuda")
    targets = cuda.targets() | cuda.batch_partitionable_targets()
    plain = {name for name, stages in targets.items() if not isinstance(stages, dict)}
    assert plain == {"distlinalg_failure_v1", "distlinalg_verdict_v1"}
    assert all({"initialize", "execute"} <= targets[name].keys() for name in targets.keys() - plain)


def test_slices_that_xla_may_fuse_into_a_call():
    """Each stage of a fused call has buffers of the fusion's, which are not the program's."""
    stack = random((4, 16, 16), "float32")

    def square(a):
        return jax.ffi.ffi_call("distlinalg_batched_gemm_v1", jax.typeof(a))(a, a, peers=ONE)

    jax.devices()
    options = {"xla_gpu_enable_dynamic_slice_fusion": True}
    for job in (lambda s: square(s[1:2])[0], lambda s: jax.lax.map(square, s)[1]):
        result = jax.jit(job, compiler_options=options)(stack)
        assert_close(result, stack[1] @ stack[1], tolerance("float32"))
