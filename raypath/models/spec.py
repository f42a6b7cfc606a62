"""What it takes to build a network again, without a download."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

_EXPENSIVE_FLOPS = 1e9

# How a transformer's tokens become features. The mean is of the patches, without register tokens.
CLASS_TOKEN = "class_token"
CLASS_TOKEN_AND_MEAN = "class_token_and_mean"
MEAN_TOKEN = "mean_token"  # for one that has no class token


@dataclass(frozen=True)
class NetworkSpec:
    """`kind` is timm, transformers, capsnet or se_resnet, and empty for a model without a network."""

    kind: str = ""
    size: int = 0  # of the tiles that it takes, in pixels. A segmenter takes any
    flops: int = 0  # for one such tile
    width: int = 0  # of an encoder's features
    stride: int = 0  # of a segmenter's cells, in pixels
    classes: int = 0
    mean: Sequence[float] | None = None  # of red, green and blue, where they are not timm's
    std: Sequence[float] | None = None
    dropout: float = 0
    pooling: str = ""  # a recipe's, or one of those above. In Transformers' format, empty is CLASS_TOKEN_AND_MEAN
    # Of timm's networks
    architecture: str = ""
    arguments: Mapping[str, Any] | None = None
    stages: Sequence[int] | None = None
    decoder_width: int = 0
    pools_tiles: bool = False  # it sees a core whole, and then takes each tile's features from its part of the maps
    # Of Transformers' networks
    config: Mapping[str, Any] | None = None
    first_patch: int = 0  # the tokens before it are no patches. 0 where it was not recorded
    # Of the papers' networks
    shape: Mapping[str, Any] | None = None  # CapsNet's
    widths: Sequence[int] | None = None

    @property
    def segments(self) -> bool:
        return self.stride > 0

    @property
    def is_expensive(self) -> bool:
        """A network that needs under a gigaflop for an image gains too little from fewer bits, or from compiling."""
        return self.flops > _EXPENSIVE_FLOPS

    @property
    def comparable(self) -> "NetworkSpec":
        """Without `flops`, which each version of PyTorch counts in its own way."""
        return replace(self, flops=0)

    def to_json(self) -> dict[str, Any]:
        """Only what it states."""
        return {name: value for name, value in asdict(self).items() if value}
