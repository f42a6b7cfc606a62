"""Export a network as an ONNX graph that ONNX Runtime runs quickly, in fp32 or in int8."""

import copy
import io
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from raypath.inference.engines import INPUTS, in_onnx
from raypath.inference.examples import example_inputs, takes_any_size
from raypath.models.spec import NetworkSpec

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module as Network

Ranges = Mapping[str, np.ndarray]  # the least and greatest value of each tensor in a graph

_QUANTISED = ["Conv", "Gemm", "Relu", "MaxPool"]
# Of weights. An ONNX file holds at most 2 GB, an export takes several times their memory, and each worker a copy.
MOST_EXPORTED_BYTES = 1_000_000_000


def export(network: "Network", spec: NetworkSpec) -> bytes:
    """The graph takes any number of images; of any multiple of 32 px, if the network does; and any number of boxes.

    Raises ValueError at once for a network that is too large.
    """
    import torch

    if sum(weights.nbytes for weights in network.parameters()) > MOST_EXPORTED_BYTES:
        raise ValueError(f"A network of over {MOST_EXPORTED_BYTES / 1e9:g} GB is not exported.")
    inputs = tuple(torch.from_numpy(values) for values in example_inputs(spec))
    images, boxes = INPUTS
    free_axes = {images: {0: "images"}}
    if takes_any_size(spec):
        free_axes[images] |= {1: "height", 2: "width"}
    if spec.pools_tiles:
        free_axes[boxes] = {0: "images", 1: "tiles"}
    graph: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes a tenth of the time of the newer one.
        network = _with_constant_padding(network).cpu()
        torch.onnx.export(network, inputs, graph, input_names=list(free_axes), dynamic_axes=free_axes, dynamo=False)
    return _with_global_pooling(graph.getvalue())


def _with_constant_padding(network: "Network") -> "Network":
    """A copy to be traced, in which convolutions ported from TensorFlow do not work out their padding as they run.

    ONNX Runtime then pads inside the convolution, which saves a quarter of an EfficientNet's time. The padding is the
    same for all images whose sides are multiples of the network's stride.
    """
    network = copy.deepcopy(network)
    for layer in network.modules():
        if type(layer).__name__ == "Conv2dSame":  # by name, since not every network needs timm
            layer.forward = partial(_convolve_same, layer)
    return network


def _convolve_same(layer: Any, maps: "Tensor") -> "Tensor":
    from timm.layers import get_same_padding
    from torch.nn import functional

    sides = [int(side) for side in maps.shape[2:]]  # a trace keeps plain numbers as constants
    rows, columns = map(get_same_padding, sides, layer.kernel_size, layer.stride, layer.dilation)
    margins = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
    padded = functional.pad(maps, margins, value=0)  # ONNX Runtime needs the value to be stated
    return functional.conv2d(padded, layer.weight, layer.bias, layer.stride, 0, layer.dilation, layer.groups)


def _with_global_pooling(graph: bytes) -> bytes:
    """Write each mean over rows and columns as pooling, for which ONNX Runtime need not rearrange the maps."""
    import onnx

    model = onnx.load_from_string(graph)
    constants = {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    for node in model.graph.node:
        if node.op_type != "ReduceMean" or node.input[-1] not in constants:
            continue
        axes = onnx.numpy_helper.to_array(constants[node.input[-1]]).tolist()
        keeps_axes = all(attribute.i for attribute in node.attribute if attribute.name == "keepdims")
        if axes == [2, 3] and keeps_axes:
            node.op_type = "GlobalAveragePool"
            del node.attribute[:]
            del node.input[1:]
    return model.SerializeToString()


def measure_ranges(graph: bytes, tiles: Sequence[np.ndarray], threads: int) -> dict[str, np.ndarray]:
    """What int8 must be able to hold. These few numbers go into a model, where the tiles themselves may not."""
    import onnx

    model = onnx.load_from_string(graph)
    nodes = [node for node in model.graph.node if node.op_type in _QUANTISED]
    names = sorted({name for node in nodes for name in (node.input[0], node.output[0])})
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    forward = in_onnx(model.SerializeToString(), threads)
    seen = np.array([[(values.min(), values.max()) for values in forward(tile[None])] for tile in tiles])
    least, greatest = seen[..., 0].min(0), seen[..., 1].max(0)
    return dict(zip(names, np.stack([least, greatest], 1), strict=True))


def quantise(graph: bytes, ranges: Ranges, size_px: int) -> bytes:
    """Raises KeyError if the ranges are of another graph, as another PyTorch may export."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load_from_string(graph)
    quantization.quant_utils.add_pre_process_metadata(model)  # the export has folded all there is, so no warning is due
    nodes = [node for node in model.graph.node if node.op_type in _QUANTISED]
    limits = {name: ranges[name] for node in nodes for name in (node.input[0], node.output[0])}
    # What only a ReLU reads needs no room below 0.
    relus = [node for node in nodes if node.op_type == "Relu" and _is_only_reader(model, node)]
    limits |= {node.input[0]: limits[node.output[0]] for node in relus}
    given = {name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in limits.items()}

    class Blank(quantization.CalibrationDataReader):
        feeds = iter([{"tiles": np.zeros((1, size_px, size_px, 3), np.uint8)}])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "int8.onnx")
        quantization.quantize_static(
            model,
            path,
            Blank(),
            op_types_to_quantize=_QUANTISED,
            per_channel=True,
            reduce_range=True,  # with 8 bits of weight, processors without VNNI overflow and give other numbers
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": given},
        )
        return path.read_bytes()


def _is_only_reader(model: Any, reader: Any) -> bool:
    return sum(reader.input[0] in node.input for node in model.graph.node) == 1
