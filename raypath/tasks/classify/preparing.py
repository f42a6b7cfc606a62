"""The reader's part in classifying cores: all that needs no network, so that a GPU's process is spared it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raypath.extract.work import Steps, Work, with_each_row
from raypath.models.bundle import Bundle
from raypath.models.inputs import CorePixels, core_pixels, sharpness
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import Recipe
from raypath.store.manifest import Source
from raypath.store.pixels import decode
from raypath.store.shards import Record

PREPARED = "prepared"  # the key under which a row carries its PreparedCore to the networks, in place of its image


@dataclass(frozen=True)
class PreparedCore:
    """`folds` are those whose members may judge the core, and `exposure` says how much they know of its patient."""

    pixels: CorePixels
    sharpness: float | None
    folds: Sequence[int] = ()
    exposure: str = ""

    @property
    def nbytes(self) -> int:
        return self.pixels.images.nbytes


def for_encoding(recipe: Recipe, spec: NetworkSpec, core: Record) -> Record:
    """Of a present core."""
    image = decode(core["image"])
    prepared = PreparedCore(core_pixels(image, recipe, spec), sharpness(image))
    return core | {"image": None, PREPARED: prepared}


def for_model(bundle: Bundle, core: Record) -> Record:
    """Only a present core is classified."""
    if core["status"] != "present":
        return core | {"image": None, PREPARED: None}
    image = decode(core["image"])
    pixels = core_pixels(image, bundle.recipe, bundle.members[0].spec)
    return core | {"image": None, PREPARED: PreparedCore(pixels, sharpness(image), *bundle.seen.folds_for(core))}


def read_and_prepare(read: Work, prepare: Callable[[Record], Record], source: Source, threads: int) -> Steps:
    return with_each_row(read(source, threads), lambda core: [[prepare(core)]])
