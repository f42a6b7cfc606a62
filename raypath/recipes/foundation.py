"""The pathology foundation models that are known by name. Their facts are in foundation.toml."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from raypath.io.files import as_path

HUB_PREFIX = re.compile(r"^hf[-_]hub:")
_IN_HUB_CACHE = re.compile(r"models--(?P<owner>[^/\\]+?)--(?P<name>[^/\\]+)[/\\]snapshots[/\\][^/\\]+[/\\]?$")


class FoundationModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    hub_id: str
    other_names: tuple[str, ...] = ()
    architecture: str = ""  # timm's. Empty for one in Transformers' format, whose config.json says all
    arguments: dict[str, Any] = {}
    mean: tuple[float, float, float]  # of red, green and blue, from 0 to 1
    std: tuple[float, float, float]
    mpp: float
    size: int  # of a tile at that resolution, in pixels
    input_size: int  # to which the tile is resized
    patch_px: int
    pooling: Literal["class_token", "class_token_and_mean"]  # the mean is of the patches, without register tokens
    width: int  # of the features
    million_parameters: int
    licence: str
    is_commercial: bool  # whether its terms allow commercial use
    is_gated: bool

    @property
    def page(self) -> str:
        return f"https://huggingface.co/{self.hub_id}"

    @property
    def terms(self) -> str:
        """A sentence on its licence."""
        limit = "" if self.is_commercial else " It is for non-commercial use only."
        return f"{self.name} ({self.hub_id}) has the licence “{self.licence}”.{limit}"


@cache
def foundation_models() -> dict[str, FoundationModel]:
    """By their names, as a loaded recipe spells them."""
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {name: FoundationModel(name=name, **facts) for name, facts in table.items()}


def with_known_name(network: Mapping[str, Any]) -> dict[str, Any]:
    """Keys that a user gave under `network`, with a foundation model's name in the one spelling that recipes keep.

    A folder that is named after such a model holds a download of it, and so becomes `weights`.
    """
    given = network.get("encoder")
    if not isinstance(given, str):
        return dict(network)
    downloaded = _named(_folder_name(given))
    if downloaded and (as_path(given) / "config.json").is_file():
        return {**network, "encoder": downloaded.name, "weights": network.get("weights") or given}
    return {**network, "encoder": known_name(given)}


def known_name(encoder: str) -> str:
    """`UNI` for TRIDENT's `uni_v1`. The name of any other than a foundation model stays as it is."""
    model = _named(HUB_PREFIX.sub("", encoder))
    return model.name if model else encoder


def _folder_name(path: str) -> str:
    cached = _IN_HUB_CACHE.search(path)
    return f"{cached['owner']}/{cached['name']}" if cached else Path(path).name


def _named(name: str) -> FoundationModel | None:
    for model in foundation_models().values():
        repository = model.hub_id.partition("/")[2]
        if _plain(name) in map(_plain, (model.name, model.hub_id, repository, *model.other_names)):
            return model
    return None


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.casefold())
