"""A timm network as an encoder: tiles in, one vector of pooled features for each out."""

from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file, save
from timm.models._features import FeatureGetterNet, FeatureListNet

from raypath.errors import RaypathError, UsageError
from raypath.recipes.schema import Network
from raypath.words import nearest

Spec = dict[str, Any]


class Encoder(torch.nn.Module):
    """Takes RGB uint8 tiles of shape (n, size, size, 3). Gives the mean and spread of each chosen stage's channels."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, spec: Spec, source: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.spec = spec
        arguments = {"model_name": spec["architecture"], "num_classes": 0, **spec["arguments"], **(source or {})}
        network: Any = timm.create_model(**arguments)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(network.pretrained_cfg[name]).view(1, 3, 1, 1))
        # timm's features_only would load weights that do not fit without a word, and run layers past the last stage.
        stages = tuple(spec["stages"] or range(len(network.feature_info))[-5:])
        self.body: Any = (
            FeatureGetterNet(network, stages)
            if hasattr(network, "forward_intermediates")
            else FeatureListNet(network, stages, flatten_sequential=True)
        )
        self.width = 2 * sum(self.body.feature_info.channels())

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        pooled = []
        for stage in self.body((tiles.permute(0, 3, 1, 2).float() - self.mean) / self.std):
            mean = stage.float().mean((2, 3), keepdim=True)
            pooled += [mean.flatten(1), ((stage - mean).square().mean((2, 3)) + 1e-8).sqrt()]
        return torch.cat(pooled, 1)


def new_encoder(network: Network, size_px: int, seed: int) -> Encoder:
    """The recipe's encoder. This is the one place that may download: pretrained weights, into Hugging Face's cache."""
    architecture = network.encoder.split(".")[0]
    if not timm.is_model(architecture):
        raise UsageError(f"timm has no encoder '{network.encoder}'. {nearest(architecture, timm.list_models()[:2000])}")
    source: dict[str, Any] = {"model_name": network.encoder, "pretrained": network.pretrained or bool(network.weights)}
    if network.weights:
        source["pretrained_cfg_overlay"] = {"file": network.weights}
    torch.manual_seed(seed)
    try:
        encoder = Encoder({"architecture": architecture, "arguments": {}, "stages": network.stages}, source).eval()
        with torch.inference_mode():
            encoder(torch.zeros(1, size_px, size_px, 3))
    except (OSError, RuntimeError, ValueError, IndexError, AssertionError) as error:
        cause = str(error).strip().split("\n")[0]
        raise UsageError(
            f"The encoder {network.encoder} could not be loaded: {cause} Check network.encoder and network.stages. "
            "Without a network connection, give a file with --set network.weights=FILE."
        ) from error
    return encoder


def load_encoder(spec: Spec, path: Path) -> Encoder:
    encoder = Encoder(spec)
    try:
        encoder.load_state_dict(load_file(path))
    except Exception as error:  # safetensors and torch each have their own
        raise RaypathError(f"{path} is damaged or belongs to another model. Copy the model again.") from error
    return encoder.eval()


def to_bytes(module: torch.nn.Module) -> bytes:
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in module.state_dict().items()})


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
