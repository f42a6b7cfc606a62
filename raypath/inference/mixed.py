"""A copy of a network for processors with bf16: its products have 16 bits, and most else keeps all 32.

Autocast is slower and less true. It rounds the first layers, and attention in bf16 is slower than in fp32.
The layers here call oneDNN as PyTorch's compiler would, which spares a job the half minute of compiling.
"""

import copy
import logging
import operator
from itertools import chain

import torch
from torch import Tensor, fx, nn
from torch.nn.utils import fuse_conv_bn_eval

# A stem and most of a first block. Their maps are mostly the stain's colour, and bf16 would round away the texture on
# it: the error of ResNet-50's worst tile is then twenty times as large.
_FP32_LAYERS = 5
_TOKENS = 1024  # about so many go through a linear layer at once


def with_mixed_precision(network: nn.Module) -> nn.Module:
    """The network itself is left as it is, and shares the weights that stay in fp32."""
    shared = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    mixed = copy.deepcopy(network, shared)
    layers = {name: layer for name, layer in mixed.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    for number, (name, layer) in enumerate(layers.items()):
        is_early = number < _FP32_LAYERS
        if type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
            mixed.set_submodule(name, _Convolution(layer, torch.float32 if is_early else torch.bfloat16))
        elif type(layer) is nn.Linear and not is_early:
            mixed.set_submodule(name, _Linear(layer))
    if any(type(layer) is nn.BatchNorm2d for layer in mixed.modules()):
        mixed.set_submodule("body", _fused(mixed.get_submodule("body")))
    return mixed


class _Layer(nn.Module):
    """Some networks ask their layers for `weight`, to learn its type."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.weight = layer.weight


class _Linear(_Layer):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer)
        self.bias = layer.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().bfloat16(), _TOKENS)
        self._rounded_bias = None if layer.bias is None else layer.bias.detach().bfloat16()

    def forward(self, values: Tensor) -> Tensor:
        multiply = torch.ops.mkldnn._linear_pointwise
        return multiply(values.bfloat16(), self._packed, self._rounded_bias, "none", [], "").float()


class _Convolution(_Layer):
    """It may take over the normalisation, the sum and the ReLU that follow it."""

    def __init__(self, layer: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__(layer)
        self.layer = layer
        self.has_relu = False
        self.gives_fp32 = True
        self._dtype = dtype
        self._geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        self._packed: tuple[Tensor, Tensor | None] | None = None

    def forward(self, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        maps = maps.to(self._dtype, memory_format=torch.channels_last)
        self._packed = self._packed or self._pack(maps)
        convolve = torch.ops.mkldnn._convolution_pointwise
        if shortcut is None:
            found = convolve(maps, *self._packed, *self._geometry, "relu" if self.has_relu else "none", [], None)
        else:
            shortcut = shortcut.to(self._dtype, memory_format=torch.channels_last)
            relu = "relu" if self.has_relu else None
            found = convolve.binary(maps, shortcut, *self._packed, *self._geometry, "add", 1.0, relu, [], None)
        return found.float() if self.gives_fp32 else found

    def _pack(self, maps: Tensor) -> tuple[Tensor, Tensor | None]:
        """In the order that suits maps of this shape. In any other, oneDNN would sort the weights for each batch."""
        weight, bias = self.layer.weight.detach().to(self._dtype), self.layer.bias
        packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._geometry, list(maps.shape))
        return packed, None if bias is None else bias.detach().to(self._dtype)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, _Layer) or super().is_leaf_module(module, name)


def _fused(body: nn.Module) -> nn.Module:
    try:
        traced = fx.GraphModule(body, _Tracer().trace(body))
    except Exception:  # not every network can be traced, and it runs as it is too
        logging.getLogger("raypath").info("This network's layers cannot be fused", exc_info=True)
        return body

    def layer_of(node: fx.Node | None) -> nn.Module | None:
        return traced.get_submodule(str(node.target)) if node and node.op == "call_module" else None

    for node in list(traced.graph.nodes):
        if type(layer_of(node)) is nn.Identity:
            _skip(node, node.all_input_nodes[0])
    convolutions = {node: layer for node in traced.graph.nodes if isinstance(layer := layer_of(node), _Convolution)}
    if len(set(convolutions.values())) < len(convolutions):  # a layer that is called twice has two successors
        return body
    for node, convolution in convolutions.items():
        if (after := _only_user(node)) and type(norm := layer_of(after)) is nn.BatchNorm2d:
            convolution.layer = fuse_conv_bn_eval(convolution.layer, norm)
            _skip(after, node)
        if (after := _only_user(node)) and after.target is operator.add and len(after.all_input_nodes) == 2:
            (shortcut,) = set(after.all_input_nodes) - {node}
            after.prepend(node)  # the shortcut may be computed later than the convolution was
            node.args = (*node.args, shortcut)
            _skip(after, node)
        if (after := _only_user(node)) and type(layer_of(after)) is nn.ReLU:
            convolution.has_relu = True
            _skip(after, node)
    for node, convolution in convolutions.items():
        convolution.gives_fp32 = not node.users.keys() <= convolutions.keys()
    traced.recompile()
    return traced


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _skip(node: fx.Node, instead: fx.Node) -> None:
    node.replace_all_uses_with(instead)
    node.graph.erase_node(node)
