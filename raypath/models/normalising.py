"""What encoders and segmenters share: scaling their input, and reading the stages of a timm network."""

from collections.abc import Sequence
from typing import Any

import torch


class Normalising(torch.nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, mean: Any = (0, 0, 0), std: Any = (1, 1, 1)) -> None:
        super().__init__()
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, 255.0 * torch.tensor(values).view(1, 3, 1, 1))

    def normalise(self, tiles: torch.Tensor) -> torch.Tensor:
        return (tiles.permute(0, 3, 1, 2).float() - self.mean).div_(self.std)


def stage_reader(network: Any, stages: Sequence[int]) -> torch.nn.Module:
    """timm's features_only would silently load weights that do not fit, and run layers past the last stage."""
    from timm.models._features import FeatureGetterNet, FeatureListNet

    if hasattr(network, "forward_intermediates"):
        return FeatureGetterNet(network, tuple(stages))
    return FeatureListNet(network, tuple(stages), flatten_sequential=True)
