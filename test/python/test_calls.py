"""The Python package, on the default device. test/package/test_wheel.py runs these on an installed wheel."""

import kgen
import numpy as np
import pytest

SOURCE = """
kernel project(x: f32[M, 64], const w: f16[N, 64], gain: f32) -> (y: f32[M, N]) { y = linear(rmsnorm(x), w) * gain }
kernel remember(inout cache: f32[8, 4], rows: f32[T, 4], slots: i32[T]) { store(cache, rows, slots) }
kernel unpack(w: q8_0[1, 32]) -> (y: f32[1, 32]) { y = w }
"""
X = np.random.default_rng(1).standard_normal((3, 64), dtype=np.float32)
W = np.random.default_rng(2).standard_normal((40, 64)).astype(np.float16)
EXPECTED = X / np.sqrt((X * X).mean(1, keepdims=True) + 1e-5) @ W.astype(np.float64).T * 2


@pytest.fixture(scope="module")
def kernels():
    return kgen.compile(SOURCE)


def expect_product(y):
    np.testing.assert_allclose(y, EXPECTED, atol=1e-4)


def test_numpy_arrays_and_an_uploaded_weight(kernels, tmp_path):
    expect_product(kernels.project(X, W, 2))
    kernels.save(tmp_path / "k.kgb")
    expect_product(kgen.load(tmp_path / "k.kgb")["project"](np.asfortranarray(X), kgen.upload(W), gain=2))


def test_an_inout_array_is_copied_back(kernels):
    cache = np.zeros((8, 4), np.float32)
    kernels.remember(cache, np.ones((2, 4), np.float32), np.array([5, -1], np.int32))
    assert cache.sum(1).tolist() == [0, 0, 0, 0, 0, 4, 0, 0]


@pytest.mark.parametrize(
    "arguments, name",
    [
        ((X.astype("f8"), W, 2), "'x'"),
        ((X, W[:, :32], 2), "'w'"),
        ((X, W, "2"), "'gain'"),
        ((X, W), "'gain'"),
        (([1], W, 2), "'x'"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(kernels, arguments, name):
    with pytest.raises(kgen.Error, match=name):
        kernels.project(*arguments)


def test_a_diagnostic_becomes_an_error():
    with pytest.raises(kgen.Error, match=r"source.kg:1:\d+: error"):
        kgen.compile("kernel k(x: f32[4]) -> (y: f32[4]) { y = z }", "sm_80")


def test_pytorch_on_the_current_stream_and_in_a_graph(kernels):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no card")
    x, w = torch.tensor(X, device="cuda"), torch.tensor(W, device="cuda")
    expect_product(kernels.project(x, w, 2).cpu())
    with pytest.raises(kgen.Error, match="'x'"):
        kernels.project(x.T.contiguous().T, w, 2)
    late, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kernels.project(late, w, 2)
    late.copy_(x)
    graph.replay()
    expect_product(y.cpu())


# pytorch/pytorch#83158
def test_one_row_of_blocks_may_come_with_any_row_stride(kernels):
    described = kernels.unpack._parameters[0]._describe("uint8", shape=[1, 34], strides=[1, 1])
    assert list(described.shape[:2]) == [1, 32]


def test_one_row_of_blocks_from_pytorch(kernels):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no card")
    block = np.concatenate([np.array([0.5], np.float16).view(np.uint8), np.arange(32, dtype=np.uint8)])
    row = torch.tensor(block, device="cuda").as_strided((1, 34), (1, 1))
    assert kernels.unpack(row).tolist() == [[i / 2 for i in range(32)]]


def test_cupy(kernels):
    cupy = pytest.importorskip("cupy")
    x, w = cupy.asarray(X), cupy.asarray(W)
    with cupy.cuda.Stream():
        expect_product(kernels.project(x, w, 2).get())
