"""Score the cores of one slide: find them, learn the slide's stains from a few, and measure each."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from raypath.errors import SlideError
from raypath.extract.cores import CoreOptions, core_quality, image_file
from raypath.extract.work import SlideResult, Steps
from raypath.io.files import file_name
from raypath.recipes.schema import Recipe
from raypath.store.columns import is_precut, pack_columns, unpack_columns
from raypath.store.manifest import Source
from raypath.store.pixels import encode
from raypath.store.shards import Record
from raypath.store.stains import is_he
from raypath.tasks.ihc.doubts import doubt_remarks
from raypath.tasks.ihc.measure import coarsest_mpp
from raypath.tasks.ihc.pictures import cells_picture, low_middle_high
from raypath.tasks.ihc.quality import has_ink
from raypath.tasks.ihc.results import Unscored, cells_file, cells_to_parquet
from raypath.tasks.ihc.scoring import ScoredCore, other_stain, score_core, unmeasured
from raypath.tasks.ihc.sections import Section, open_section
from raypath.tasks.ihc.slide_settings import recipe_of_slide, without_settings
from raypath.tasks.ihc.stains import Staining, Stains, find_stains
from raypath.tasks.ihc.tumor import TUMOR_FAILURE, TUMORS
from raypath.threads import in_order

_SAMPLED_CORES = 8  # for the slide's stains
_SAMPLED_PIXELS = 30_000_000  # fewer cores are taken where they are large, to bound the memory


@dataclass(frozen=True)
class _Reading:
    """What a slide's cores share. With a `refusal`, which is their `unscored`, none of them is measured.

    `fault` says what the user should do about that. An H&E that is declared as one is refused, but is no fault.
    """

    stains: Stains | None
    refusal: str = ""
    fault: str = ""


def score_slide(recipe: Recipe, options: CoreOptions, source: Source, threads: int) -> Steps:
    """Yields each core's row. The slide's result has the file of its cells, and pictures. Raises SlideError."""
    with open_section(source, options, recipe.mpp) as section:
        yield []
        scorer = _SlideScorer(section, source, recipe_of_slide(recipe, source))
        scored = []
        for core in in_order(scorer.score, section.cores, min(threads, len(section.cores)) or 1):
            scored.append(core)
            yield [core.row | {"image": None}]
        return scorer.result(scored)


class _SlideScorer:
    def __init__(self, section: Section, source: Source, recipe: Recipe) -> None:
        self._section, self._source, self._recipe = section, source, recipe
        self._sampled: dict[str, tuple[Record, np.ndarray]] = {}  # kept, or a precut core would be read three times
        self._image_files: dict[str, bytes] = {}
        self._reading = self._read_stains()
        if TUMOR_FAILURE in source.options and not self._reading.refusal:
            raise SlideError(f"The model could not be applied. {source.options[TUMOR_FAILURE]}")

    def score(self, core: Record) -> ScoredCore:
        tumor = self._source.options.get(TUMORS, {}).get(core["core_id"])
        own = self._own_columns(core) | {"final_class": tumor and tumor.tissue}
        if core["status"] == "missing":
            return unmeasured(core | own, Unscored.MISSING)
        stains, refusal = self._reading.stains, self._reading.refusal
        wants_image = self._source.options.get("images")
        if refusal and not wants_image:
            return unmeasured(core | own, refusal)
        row, image = self._cut(core)
        if wants_image:
            self._image_files[image_file(core, self._recipe.lossless)] = encode(image, self._recipe.lossless)
        if refusal or not stains:
            return unmeasured(row | own, refusal)
        return score_core(row | own, image, self._section.mpp, stains, self._recipe, tumor)

    def result(self, scored: Sequence[ScoredCore]) -> SlideResult:
        reading = self._reading
        examples = self._examples(scored)
        files = {file: self._picture(core) for file, core in examples.items()}
        files[cells_file(self._source.slide_id)] = cells_to_parquet([core.cells for core in scored])
        facts = {
            "stains_found": reading.stains and str(reading.stains.staining),
            "cores_scored": sum(not core.row["unscored"] for core in scored),
            "cells_found": sum(len(core.cells) for core in scored),
            "unscored": str(reading.refusal) or None,
        }
        details = {
            "fault": reading.fault,
            "stains": reading.stains and asdict(reading.stains),
            "examples": {core.row["core_id"]: file for file, core in examples.items()},
        }
        found = self._section.result({core.row["core_id"]: _caption(core.row) for core in scored})
        files |= found.files | self._image_files
        message = " ".join([found.message, *doubt_remarks([core.row for core in scored], reading.stains)]).strip()
        return replace(found, message=message, facts=found.facts | facts, files=files, details=found.details | details)

    def _cut(self, core: Record) -> tuple[Record, np.ndarray]:
        return self._sampled.get(core["core_id"]) or self._section.cut(core)

    def _own_columns(self, core: Record) -> Record:
        users = without_settings(unpack_columns(core), self._source.columns)
        if self._source.columns.get("stain"):  # the job may have named it, and then a dataset's rows lack it
            users["stain"] = self._source.columns["stain"]
        return pack_columns(users) | {"compartment": self._recipe.compartment}

    def _read_stains(self) -> _Reading:
        mpp = self._section.mpp
        if is_he(self._source.columns.get("stain")):
            return _Reading(None, Unscored.H_AND_E_SECTION)
        coarsest = coarsest_mpp(self._recipe.compartment)
        if mpp > coarsest:
            fault = (
                f"The scan is too coarse for cells: it has {mpp:.3g} µm/px, and they need {coarsest} or finer. "
                "Scan it at 20×. If the file's figure is wrong, give the true one in a manifest's mpp column."
            )
            return _Reading(None, f"{Unscored.TOO_COARSE}: {mpp:.3g} µm/px", fault)
        self._sampled = {core["core_id"]: self._section.cut(core) for core in _sample(self._section)}
        if not self._sampled:
            return _Reading(Stains())
        stains = _stains_beside_ink(list(self._sampled.values()), mpp)
        if stains.staining.can_be_scored:
            return _Reading(stains)
        fault = f"It looks like {stains.staining}, and only haematoxylin with DAB can be scored."
        if stains.staining == Staining.H_AND_E:
            fault += " A red chromogen in most of the tissue looks the same."
            fault += " If it is the block's H&E section, say so in a manifest: write H&E in a column `stain`."
        return _Reading(stains, other_stain(stains.staining), fault)

    def _examples(self, scored: Sequence[ScoredCore]) -> dict[str, ScoredCore]:
        """The cores to draw, by file: a precut core as its overlay, or a slide's lowest, middle and highest."""
        name = file_name(self._source.slide_id)
        if all(is_precut(core.row) for core in scored):
            return {f"overlays/{name}.jpg": core for core in scored if "cell_counts" in core.row}
        by_id = {core.row["core_id"]: core for core in scored}
        of_patients = [core.row for core in scored if core.row["status"] == "present" and not core.row["unscored"]]
        shown = enumerate(low_middle_high(of_patients), 1)
        return {f"examples/{name}-{number}.jpg": by_id[row["core_id"]] for number, row in shown}

    def _picture(self, core: ScoredCore) -> bytes:
        _, image = self._cut(core.row)
        return cells_picture(core.row, image, self._section.mpp, core.cells)


def _sample(section: Section) -> list[Record]:
    """Cores from all over the slide."""
    cores = [core for core in section.cores if core["status"] != "missing"]
    if not cores:
        return []
    pixels = max(1, (cores[0]["diameter_mm"] * 1000 / section.mpp) ** 2)
    wanted = min(len(cores), _SAMPLED_CORES, max(1, int(_SAMPLED_PIXELS / pixels)))
    return [cores[number] for number in np.linspace(0, len(cores) - 1, wanted).round().astype(int)]


def _stains_beside_ink(sampled: Sequence[tuple[Record, np.ndarray]], mpp: float) -> Stains:
    """A stroke of pen can pass for a stain, and have a whole slide refused. What most cores have is no stroke."""
    clean = [image for core, image in sampled if not has_ink(core_quality(core, image, mpp))]
    if 2 * len(clean) >= len(sampled):
        return find_stains(clean, mpp)
    stains = find_stains([image for _, image in sampled], mpp)
    if not clean and stains.staining == Staining.H_AND_E:  # unlike a red chromogen, eosin is not mistaken for pen
        return Stains(Staining.HAEMATOXYLIN, stains.white)
    return stains


def _caption(core: Record) -> str:
    if core["unscored"] in (Unscored.MISSING, Unscored.H_AND_E_SECTION):
        return ""
    return "no score" if core["unscored"] else f"H {core['h_score']:.0f}"
