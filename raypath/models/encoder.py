"""Encoders: RGB uint8 tiles of shape (n, size, size, 3) in, one vector of features for each out.

A segmenter is built, stored and run as an encoder is. Its spec has a `stride`.
"""

import inspect
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, load_file, save, save_file

from raypath.errors import RaypathError
from raypath.io.files import on_disk
from raypath.models.capsnet import CapsuleEncoder
from raypath.models.devices import has_gpu
from raypath.models.normalising import Normalising, stage_reader
from raypath.models.segmenters import PyramidSegmenter, SeResNet
from raypath.models.spec import CLASS_TOKEN, CLASS_TOKEN_AND_MEAN, MEAN_TOKEN, NetworkSpec
from raypath.models.weights import without_weights
from raypath.recipes.schema import SE_RESNET, Capsules

_SCALING = ("mean", "std")
_LEAST_VARIANCE = 1e-8  # at 0, a square root has no slope to learn from
_LARGE_BYTES = 200_000_000  # of weights. From here on, random ones take seconds to draw, and copies strain memory
_MOST_STAGES = 5
_COARSEST_STAGE = 16  # later stages know more of ImageNet's objects than of tissue, and cost a third of the time


class TimmEncoder(Normalising):
    """The mean and spread of each channel of several stages; or what the network would hand to its classifier."""

    def __init__(self, network: Any, pooling: str, stages: list[int] | None, dropout: float = 0) -> None:
        super().__init__(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
        self.dropout = torch.nn.Dropout(dropout)  # a native head has its own, from timm's `drop_rate`
        reductions = [stage["reduction"] for stage in getattr(network, "feature_info", None) or []]
        is_pyramid = len(set(reductions)) > 1
        self.native = pooling == "native" or (pooling == "auto" and not stages and not is_pyramid)
        self.body: Any = network
        if not self.native:
            fine = [index for index, reduction in enumerate(reductions) if reduction <= _COARSEST_STAGE]
            self.body = stage_reader(network, stages or fine[-_MOST_STAGES:])

    def forward(self, images: torch.Tensor, boxes: torch.Tensor | None = None) -> torch.Tensor:
        """With `boxes` of shape (n, tiles, 4), the features are those of each box: (n, tiles, width).

        A box is its left, top, right and bottom, as shares of the image's width and height.
        """
        output = self.body(self.normalise(images))
        if self.native:
            return output
        if boxes is not None:
            return torch.cat([_mean_and_spread_in(stage, boxes) for stage in output], 2)
        return self.dropout(torch.cat([_mean_and_spread(stage) for stage in output], 1))


class TimmTokenEncoder(Normalising):
    """The class token of one of timm's vision transformers, and if the spec says so its mean patch."""

    def __init__(self, network: Any, spec: NetworkSpec) -> None:
        super().__init__(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
        self.body = network
        self.pooling = spec.pooling
        self.dropout = torch.nn.Dropout(spec.dropout)

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        tokens = self.body.forward_features(self.normalise(tiles))
        parts = _pooled_tokens(tokens, self.pooling, self.body.num_prefix_tokens)
        if hasattr(self.body, "fc_norm"):  # a network that was trained on its mean patch normalises only after pooling
            parts = [self.body.fc_norm(part) for part in parts]
        return self.dropout(torch.cat(parts, 1))


class TransformersEncoder(Normalising):
    """The pooled tokens of a vision transformer; or the last stage of a convolutional network."""

    def __init__(self, network: Any, spec: NetworkSpec) -> None:
        assert spec.mean is not None
        assert spec.std is not None
        super().__init__(spec.mean, spec.std)
        self.body = network
        self.first_patch = spec.first_patch or 1  # the class token and any register tokens come before it
        self.pooling = spec.pooling or CLASS_TOKEN_AND_MEAN
        self.dropout = torch.nn.Dropout(spec.dropout)
        resizable = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        last = self.body(self.normalise(tiles), **self.options).last_hidden_state
        if last.ndim == 4:
            return self.dropout(_mean_and_spread(last))
        return self.dropout(torch.cat(_pooled_tokens(last, self.pooling, self.first_patch), 1))


def _pooled_tokens(tokens: torch.Tensor, pooling: str, first_patch: int) -> list[torch.Tensor]:
    if pooling == MEAN_TOKEN:
        return [tokens.mean(1)]
    if pooling == CLASS_TOKEN:
        return [tokens[:, 0]]
    return [tokens[:, 0], tokens[:, first_patch:].mean(1)]


def _mean_and_spread(stage: torch.Tensor) -> torch.Tensor:
    mean = stage.mean((2, 3), keepdim=True)
    variance = (stage - mean).square().mean((2, 3))
    return torch.cat([mean.flatten(1), (variance + _LEAST_VARIANCE).sqrt()], 1)


def _mean_and_spread_in(stage: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """From maps of shape (n, channels, rows, columns) to (n, tiles, 2 × channels)."""
    with torch.autocast(stage.device.type, enabled=False):  # a variance from sums needs every digit
        down = _cell_weights(boxes[..., 1], boxes[..., 3], stage.shape[2])
        across = _cell_weights(boxes[..., 0], boxes[..., 2], stage.shape[3])

        def mean_of(maps: torch.Tensor) -> torch.Tensor:
            along_rows = maps @ across.unsqueeze(1)  # (n, channels, rows, tiles)
            return (along_rows * down.unsqueeze(1)).sum(2).transpose(1, 2)

        maps = stage.float()
        mean = mean_of(maps)
        variance = (mean_of(maps * maps) - mean * mean).clamp(min=0)
        return torch.cat([mean, (variance + _LEAST_VARIANCE).sqrt()], 2)


def _cell_weights(starts: torch.Tensor, ends: torch.Tensor, cells: int) -> torch.Tensor:
    """Of shape (n, cells, tiles): how much of each cell along one side lies in each box. A box's weights sum to 1."""
    edges = torch.arange(cells, device=starts.device).float().reshape(1, -1, 1)
    covered = torch.minimum(edges + 1, ends.unsqueeze(1) * cells) - torch.maximum(edges, starts.unsqueeze(1) * cells)
    covered = covered.clamp(min=0)
    return covered / covered.sum(1, keepdim=True)


def build_encoder(spec: NetworkSpec) -> torch.nn.Module:
    """With random weights."""
    if spec.kind == "capsnet":
        return CapsuleEncoder(Capsules(**spec.shape or {}), spec.classes)
    if spec.kind == SE_RESNET:
        return SeResNet(spec.widths or (), spec.classes)
    if spec.kind == "transformers":
        from transformers import AutoConfig, AutoModel
        from transformers.utils import logging

        logging.disable_default_handler()  # it prints to the terminal, where a job has a log file
        network = AutoModel.from_config(AutoConfig.for_model(**spec.config or {}), trust_remote_code=False).float()
        return TransformersEncoder(network, spec)
    import timm

    network = timm.models.model_entrypoint(spec.architecture)(pretrained=False, **with_layers(spec.arguments or {}))
    return wrap_timm(network, spec)


def with_layers(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments for timm. A spec is JSON, so it names the layers that timm wants as classes. No other is looked up."""
    from timm import layers

    known = {"SwiGLUPacked": layers.SwiGLUPacked, "SwiGLU": layers.SwiGLU, "SiLU": torch.nn.SiLU}
    named = {key: name for key, name in arguments.items() if key.endswith("_layer") and isinstance(name, str)}
    return {**arguments, **{key: known.get(name, name) for key, name in named.items()}}


def wrap_timm(network: Any, spec: NetworkSpec) -> torch.nn.Module:
    scaling = {key: getattr(spec, key) for key in _SCALING if getattr(spec, key)}
    network.pretrained_cfg = network.pretrained_cfg | scaling
    stages = list(spec.stages) if spec.stages else None
    if spec.decoder_width:
        return PyramidSegmenter(network, spec.classes, spec.decoder_width, spec.stride, stages)
    if getattr(network, "dynamic_img_size", False):  # such a transformer would refuse a size between patches
        network.patch_embed.dynamic_img_pad = True
    if spec.pooling in (CLASS_TOKEN, CLASS_TOKEN_AND_MEAN):
        return TimmTokenEncoder(network, spec)
    return TimmEncoder(network, spec.pooling, stages, spec.dropout)


def load_encoder(spec: NetworkSpec, path: Path) -> torch.nn.Module:
    """Large weights are mapped into memory from their file, so the workers of a machine share one copy."""
    with on_disk(path) as file:
        is_large = file.stat().st_size > _LARGE_BYTES
        with without_weights() if is_large else nullcontext():
            encoder = build_encoder(spec)
        try:
            encoder.load_state_dict(load_file(file) if is_large else load(file.read_bytes()), assign=is_large)
        except Exception as error:  # safetensors and torch each have their own
            raise RaypathError(f"{path} is damaged or belongs to another model. Copy the model again.") from error
    return encoder.eval()


def can_pool_tiles(encoder: torch.nn.Module) -> bool:
    """Whether it reads the stages of a convolutional network that takes images of any size."""
    if not isinstance(encoder, TimmEncoder) or encoder.native:
        return False
    if any("Attention" in type(layer).__name__ for layer in encoder.modules()):  # it would mix the tiles
        return False
    try:
        with torch.no_grad():
            for side_px in (32, 96):
                encoder(torch.zeros(1, side_px, side_px, 3, dtype=torch.uint8), torch.tensor([[[0.0, 0, 1, 1]]]))
    except (AssertionError, RuntimeError):  # how timm refuses a size
        return False
    return True


def to_bytes(module: torch.nn.Module) -> bytes:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in module.state_dict().items()}
    if sum(tensor.nbytes for tensor in tensors.values()) > _LARGE_BYTES:
        # `save` holds two more copies in memory. The way through a file needs one, if the disk has room.
        with suppress(OSError, SafetensorError), TemporaryDirectory() as folder:
            save_file(tensors, Path(folder, "weights"))
            return Path(folder, "weights").read_bytes()
    return save(tensors)


def best_device() -> torch.device:
    return torch.device("cuda" if has_gpu() else "cpu")
