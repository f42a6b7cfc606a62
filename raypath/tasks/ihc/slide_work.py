"""Score the cores of one slide: find them, learn the slide's stains from a few, and measure each."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from raypath.errors import SlideError
from raypath.extract.cores import CoreOptions, image_file
from raypath.extract.work import SlideResult, Steps
from raypath.io.files import file_name
from raypath.recipes.schema import Recipe
from raypath.store.columns import is_precut, pack_columns, unpack_columns
from raypath.store.manifest import Source
from raypath.store.pixels import encode
from raypath.store.shards import Record
from raypath.store.stains import is_he
from raypath.tasks.ihc.measure import COARSEST_MPP
from raypath.tasks.ihc.pictures import cells_picture, low_middle_high
from raypath.tasks.ihc.results import Unscored, cells_file, cells_to_parquet
from raypath.tasks.ihc.scoring import ScoredCore, score_core, unmeasured
from raypath.tasks.ihc.sections import Section, open_section
from raypath.tasks.ihc.slide_settings import recipe_of_slide, stated_settings
from raypath.tasks.ihc.stains import Staining, Stains, find_stains
from raypath.threads import in_order

_SAMPLED_CORES = 8  # for the slide's stains. A few may well be negative, but seldom all of these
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
    """Yields each core's row. The slide's result has the file of its cells, and pictures."""
    recipe = recipe_of_slide(recipe, source)
    with open_section(source, options, recipe.mpp) as section:
        yield []
        reading = _read_stains(section, source)
        if "tumor_failure" in source.options and not reading.refusal:
            raise SlideError(f"The model could not be applied. {source.options['tumor_failure']}")
        files: dict[str, bytes] = {}

        def score(core: Record) -> ScoredCore:
            core = _with_settings(core, recipe, source)
            tumor = source.options.get("tumor", {}).get(core["core_id"])
            if tumor:
                core["final_class"] = tumor.tissue
            if core["status"] == "missing":
                return unmeasured(core, Unscored.MISSING)
            wants_image = source.options.get("images")
            if reading.refusal and not wants_image:
                return unmeasured(core, reading.refusal)
            core, image = section.cut(core)
            if wants_image:
                files[image_file(core, recipe.lossless)] = encode(image, recipe.lossless)
            if reading.refusal:
                return unmeasured(core, reading.refusal)
            assert reading.stains
            return score_core(core, image, section.mpp, reading.stains, recipe, tumor)

        scored = []
        for core in in_order(score, section.cores, min(threads, len(section.cores)) or 1):
            scored.append(core)
            yield [core.row | {"image": None}]

        files[cells_file(source.slide_id)] = cells_to_parquet([core.cells for core in scored])
        pictures = _pictures(section, scored)
        files |= dict(pictures.values())
        result = section.result({core.row["core_id"]: _caption(core.row) for core in scored})
        facts = _facts(reading, recipe, scored)
        details = {
            "fault": reading.fault,
            "stains": reading.stains and asdict(reading.stains),
            "examples": {core_id: file for core_id, (file, _) in pictures.items()},
        }
        return _joined(result, SlideResult(facts=facts, files=files, details=details))


def _read_stains(section: Section, source: Source) -> _Reading:
    if is_he(source.columns.get("stain")):
        return _Reading(None, Unscored.H_AND_E_SECTION)
    if section.mpp > COARSEST_MPP:
        fault = (
            f"The scan is too coarse for cells: it has {section.mpp:.3g} µm/px, and they need {COARSEST_MPP} or finer. "
            "Scan it at 20×. If the file's figure is wrong, give the true one in a manifest's mpp column."
        )
        return _Reading(None, f"{Unscored.TOO_COARSE}: {section.mpp:.3g} µm/px", fault)
    images = [section.cut(core)[1] for core in _sample(section)]
    if not images:
        return _Reading(Stains())
    stains = find_stains(images, section.mpp)
    if stains.staining.can_be_scored:
        return _Reading(stains)
    fault = f"It looks like {stains.staining}, and only haematoxylin with DAB can be scored."
    if stains.staining == Staining.H_AND_E:
        fault += " If it is the block's H&E section, say so in a manifest: write H&E in a column `stain`."
    return _Reading(stains, f"{Unscored.OTHER_STAIN}: looks like {stains.staining}", fault)


def _sample(section: Section) -> list[Record]:
    """Cores from all over the slide."""
    cores = [core for core in section.cores if core["status"] != "missing"]
    if not cores:
        return []
    pixels = (cores[0]["diameter_mm"] * 1000 / section.mpp) ** 2
    wanted = min(len(cores), _SAMPLED_CORES, max(1, int(_SAMPLED_PIXELS / pixels)))
    return [cores[number] for number in np.linspace(0, len(cores) - 1, wanted).round().astype(int)]


def _with_settings(core: Record, recipe: Recipe, source: Source) -> Record:
    """The manifest's settings go into raypath's own columns, and not among the user's as well."""
    stated = stated_settings(source.columns)
    own = {name: value for name, value in unpack_columns(core).items() if name not in stated}
    return core | pack_columns(own) | {"compartment": recipe.compartment}


def _caption(core: Record) -> str:
    if core["status"] == "missing":
        return ""
    return "no score" if core["unscored"] else f"H {core['h_score']:.0f}"


def _pictures(section: Section, scored: Sequence[ScoredCore]) -> dict[str, tuple[str, bytes]]:
    """By core id, a file's name and content: the overlay of a precut core, or a slide's lowest, middle and highest."""
    name = file_name(scored[0].row["slide_id"]) if scored else ""
    if len(scored) == 1 and is_precut(scored[0].row):
        chosen = {f"overlays/{name}.jpg": core for core in scored if "cell_counts" in core.row}
    else:
        by_id = {core.row["core_id"]: core for core in scored}
        shown = low_middle_high(
            [core.row for core in scored if core.row["status"] == "present" and not core.row["unscored"]]
        )
        chosen = {f"examples/{name}-{number}.jpg": by_id[row["core_id"]] for number, row in enumerate(shown, 1)}
    return {
        core.row["core_id"]: (file, cells_picture(core.row, section.cut(core.row)[1], section.mpp, core.cells))
        for file, core in chosen.items()
    }


def _facts(reading: _Reading, recipe: Recipe, scored: Sequence[ScoredCore]) -> Record:
    return {
        "stains_found": reading.stains and str(reading.stains.staining),
        "compartment": recipe.compartment,
        "cores_scored": sum(not core.row["unscored"] for core in scored),
        "cells": sum(len(core.cells) for core in scored),
        "unscored": str(reading.refusal) or None,
    }


def _joined(result: SlideResult, more: SlideResult) -> SlideResult:
    return replace(
        result, facts=result.facts | more.facts, files=result.files | more.files, details=result.details | more.details
    )
