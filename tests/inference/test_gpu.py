"""The code that runs networks on a GPU, here on the CPU, with stand-ins for what only a card can do."""

import json
import subprocess
import sys
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from raypath.errors import RaypathError
from raypath.inference import backends, gpu, stored, traces
from raypath.inference.backends import open_backend
from raypath.inference.features import FeatureEncoder
from raypath.inference.members import Ensemble
from raypath.inference.views import View
from raypath.models import encoder
from raypath.models.bundle import Bundle, Member
from raypath.models.encoder import build_encoder, to_bytes
from raypath.models.exposure import Seen
from raypath.models.heads import Head, Precisions
from raypath.models.inputs import CorePixels
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import load_recipe
from tests.support.networks import answers, assert_close, cores, pooling_encoder

CARD = gpu.Card(torch.device("cpu"), free_bytes=10**9, has_fewer_bits=True)
BF16 = Precisions({"bf16": 0.02})


@pytest.fixture(autouse=True)
def card(monkeypatch):
    monkeypatch.setattr(backends, "has_gpu", lambda: True)
    monkeypatch.setattr(gpu.Card, "present", lambda: CARD)


@pytest.fixture(scope="module")
def pooling(tmp_path_factory):
    return pooling_encoder(tmp_path_factory.mktemp("pooling"))


def run(backend, *inputs):
    return backend.forward(*map(backend.put, inputs))[0].numpy()


def mean_colours(fits, error=None, card=CARD, spec=None, precision=gpu.Precision.FP32):
    """A back end that fails on more images than `fits`, and the sizes of the batches that it was given."""
    sizes = []

    def forward(images):
        sizes.append(len(images))
        if len(images) > fits:
            raise error
        return [images.float().mean((1, 2))]

    return gpu.GpuBackend(SimpleNamespace(spec=spec or NetworkSpec()), card, precision, forward), sizes


def test_batches_follow_the_free_memory_and_have_few_shapes():
    backend, sizes = mean_colours(fits=99, card=replace(CARD, free_bytes=25_000_000))
    for count in range(1, 40):
        images = cores(count, 32, 32, 1)[0][::-1]
        images.flags.writeable = False
        assert_close(backend(images), images.mean((1, 2)))
    assert set(sizes) == {1, 2, 4, 8, 12}


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("The following operation failed in the TorchScript interpreter.\nCUDA out of memory."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_batches_halve_when_memory_runs_out_and_stay_small(error):
    images = cores(21, 32, 64, 1)[0]
    backend, sizes = mean_colours(5, error)
    assert_close(backend(images), images.mean((1, 2)))
    backend(images[:8])
    assert sizes == [32, 16, 8, 4, 4, 4, 4, 4, 1, 4, 4]
    with pytest.raises(RaypathError, match=r"too little free memory for one image of 64 × 32 px.*CUDA_VISIBLE_DEVICES"):
        mean_colours(0, error)[0](images)


def test_another_error_is_not_taken_for_a_lack_of_memory():
    backend, sizes = mean_colours(0, RuntimeError("CUDA error: an illegal memory access was encountered"))
    with pytest.raises(RuntimeError, match="illegal"):
        backend(cores(4, 32, 32, 1)[0])
    assert sizes == [4]


@pytest.mark.parametrize(
    ("precision", "pools_tiles", "expected"),
    [("FP32", False, (False, False)), ("TF32", False, (True, True)), ("TF32", True, (True, False))],
)
def test_only_the_tf32_back_end_lets_the_card_round(precision, pools_tiles, expected):
    def switches():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    before = switches()
    backend, _ = mean_colours(1, spec=NetworkSpec(pools_tiles=pools_tiles), precision=gpu.Precision[precision])
    backend.run = lambda images: [torch.tensor([switches()])]
    assert tuple(backend(cores(1, 32, 32, 1)[0])[0]) == expected
    assert switches() == before


def test_the_time_on_a_card_is_read_without_waiting_for_it(monkeypatch):
    events = []

    class Event:
        def __init__(self, enable_timing):
            self.has_passed = False

        def record(self):
            events.append(self)

        def query(self):
            return self.has_passed

        def elapsed_time(self, end):
            assert self.has_passed
            assert end.has_passed
            return 250.0

    monkeypatch.setattr(torch.cuda, "Event", Event)
    stopwatch, readings = gpu.CudaStopwatch(), []
    for _ in range(2):
        with stopwatch.running():
            pass
    for event in events:
        event.has_passed = True
        readings.append(stopwatch.seconds())
    assert readings == [0, 0.25, 0.25, 0.5]


def test_no_value_is_read_back_from_the_device():
    """Tensors on PyTorch's `meta` device have no values, so any attempt to read one fails."""
    backend, _ = mean_colours(fits=99, card=replace(CARD, device=torch.device("meta")))
    (colours,) = backend.forward(backend.put(cores(3, 64, 96, 1)[0]))
    assert colours.device.type == "meta"
    assert colours.shape == (3, 3)


@pytest.mark.parametrize("precision", [gpu.Precision.FP32, gpu.Precision.TF32])
def test_only_the_trace_for_tf32_lets_its_convolutions_round(pooling, precision):
    network = stored.StoredNetwork(pooling[0], pooling[2])
    traces.write_trace(network, CARD.device, precision)
    with warnings.catch_warnings(action="ignore"):
        graph = torch.jit.load(network.cache_path(".pt", "cpu", precision)).inlined_graph
    may_round = {node.namedInput("allow_tf32").toIValue() for node in graph.findAllNodes("aten::_convolution")}
    assert may_round == {precision is gpu.Precision.TF32}


def test_each_precision_gives_the_networks_answers(pooling, monkeypatch):
    spec, network, weights = pooling
    inputs = cores(3, 160, 96, 7)
    expected = answers(network, *inputs)
    exact, half = (open_backend(spec, weights, 1, exact, BF16) for exact in (True, False))
    assert (exact.name, exact.error) == ("cuda", 0)
    assert (half.name, half.error) == ("cuda-bf16", 0.02)
    assert_close(run(exact, *inputs), expected)
    assert_close(run(open_backend(spec, weights, 1), *inputs), expected)
    assert 1e-4 < np.abs(run(half, *inputs) - expected).max() / np.abs(expected).max() < 0.05
    assert half.seconds > 0
    monkeypatch.setattr(gpu.Card, "present", lambda: replace(CARD, has_fewer_bits=False))
    old_card = open_backend(spec, weights, 1, approved=BF16)
    assert old_card.name == "cuda"
    assert not list(old_card.with_fewer_bits())


@pytest.mark.parametrize(
    ("errors", "exact", "serving"),
    [
        ({"cuda-bf16": 0.1}, False, "cuda-bf16"),
        ({"cuda-bf16": None, "cuda-tf32": 0.01}, False, "cuda-tf32"),
        ({"cuda-bf16": None, "cuda-tf32": None}, False, "cuda"),
        ({}, True, "cuda"),
    ],
)
def test_the_first_precision_that_passes_serves(pooling, errors, exact, serving):
    spec, _, weights = pooling
    save_file(Head().to_arrays(), weights.with_name("head"))
    members = [Member("a", "main", 0, 0, spec, weights.name, "head")]
    bundle = Bundle(weights.parent, load_recipe("colorectal-tma"), members, Seen.of([[]], [[]]), None)
    ensemble, tried = Ensemble(bundle, 1, exact), []

    def error_of(full, on_trial):
        tried.append(on_trial.name)
        run(full, *cores(1, 32, 32, 1))
        return errors[on_trial.name]

    for _ in range(2):
        ensemble._try_fewer_bits(weights.name, error_of)
    assert tried == list(errors)
    assert ensemble._backend(weights.name).name == serving
    assert ensemble._backend(weights.name).error == (errors.get(serving) or 0)
    assert (ensemble.network_seconds > 0) == bool(tried)
    assert ensemble._backend(weights.name, fp32=True).name == "cuda"


@pytest.mark.parametrize(
    ("bf16_error", "tf32_error", "serving"), [(0.01, 0, "cuda-bf16"), (0.1, 0.01, "cuda-tf32"), (0.1, 0.1, "cuda")]
)
def test_features_are_made_with_the_fewest_bits_that_keep_them(monkeypatch, bf16_error, tf32_error, serving):
    errors = {gpu.Precision.FP32: 0, gpu.Precision.BF16: bf16_error, gpu.Precision.TF32: tf32_error}
    sizes = torch.tensor([1000, 1, 0.001])  # only the smallest feature is wrong, by so many of its spreads

    def open_with_error(stored, card, precision):
        def forward(images):
            colours = images[:, 0, 0].float()
            return [(colours + torch.tensor([0, 0, 74 * errors[precision]])) * sizes]

        return gpu.GpuBackend(stored, card, precision, forward)

    monkeypatch.setattr(gpu, "_open", open_with_error)
    monkeypatch.setattr(gpu, "write_trace", lambda *_: None)
    frozen = FeatureEncoder(NetworkSpec(size=8), "weights", 1)
    tiles = np.random.default_rng(0).integers(0, 256, (64, 8, 8, 3), np.uint8)  # whose spread is 74
    frozen.features([View(CorePixels(tiles[:4]))])
    assert frozen.backend == "cuda"  # so few tiles prove nothing
    found = frozen.features([View(CorePixels(tiles))])
    assert frozen.backend == serving
    assert np.allclose(found / sizes.numpy(), tiles[:, 0, 0], atol=1)


_LATER_JOB = """
import json, sys, numpy, torch
from pathlib import Path
from raypath.inference import gpu
from raypath.inference.stored import StoredNetwork
from raypath.models.heads import Precisions
from raypath.models.spec import NetworkSpec

gpu.Card.present = lambda: gpu.Card(torch.device("cpu"), 10**9, True)
folder = Path(sys.argv[2])
full = gpu.open_on_gpu(StoredNetwork(NetworkSpec(**json.loads(sys.argv[1])), folder / "other"), 1, False, Precisions())
inputs = [full.put(values) for values in numpy.load(folder / "inputs.npz").values()]
numpy.save(folder / "found.npy", [one.forward(*inputs)[0].numpy() for one in (full, next(full.with_fewer_bits()))])
print(sorted({"timm", "torchvision", "torch._dynamo"} & set(sys.modules)))
"""


def test_a_later_job_loads_other_weights_without_timm(pooling, tmp_path):
    spec, _, weights = pooling
    open_backend(spec, weights, 1)
    other, inputs = build_encoder(spec).eval(), cores(2, 96, 224, 4)
    (tmp_path / "other").write_bytes(to_bytes(other))
    np.savez(tmp_path / "inputs.npz", *inputs)
    command = [sys.executable, "-c", _LATER_JOB, json.dumps(spec.to_json()), tmp_path]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == "[]"
    full, half = np.load(tmp_path / "found.npy")
    assert_close(full, answers(other, *inputs))
    assert_close(half, full, 0.05)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["found.npy", "inputs.npz", "other"]


def test_weights_of_another_network_are_refused_though_there_is_a_trace(pooling, tmp_path):
    spec, network, weights = pooling
    open_backend(spec, weights, 1)
    save_file({"mean": network.mean.numpy()}, tmp_path / "part")
    with pytest.raises(RaypathError, match="damaged or belongs to another model"):
        open_backend(spec, tmp_path / "part", 1)


class Remembering(torch.nn.Module):
    """It reads a weight as a plain number, which a trace takes as a constant."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(1) + 1)

    def forward(self, images):
        return images.float().mean((1, 2)) * self.gain.item()


def test_a_trace_that_does_not_follow_the_weights_is_not_used(tmp_path, monkeypatch):
    spec, network = NetworkSpec("timm", 32, architecture="remembering"), Remembering()
    torch.nn.init.constant_(network.gain, 5)
    (tmp_path / "weights").write_bytes(to_bytes(network))
    for module in (traces, encoder):
        monkeypatch.setattr(module, "build_encoder", lambda spec: Remembering())
    images = cores(3, 32, 32, 1)[0]
    assert_close(open_backend(spec, tmp_path / "weights", 1)(images), 5 * images.mean((1, 2)))
