"""Reports of `run tile` and `run cores`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

import cv2
import numpy as np

from raypath.recipes.schema import Recipe
from raypath.reports.colours import BLUE, GREEN, STATUS_COLOURS, Colour, annotation_colour
from raypath.reports.page import Picture, Report, Section
from raypath.store.dataset import annotated_areas
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.pixels import decode, preview
from raypath.store.shards import read_shard
from raypath.tma.corrections import CORRECTIONS_HEADER
from raypath.words import count

MAX_OVERLAYS = 120
_MAX_OVERLAY_BYTES = 25_000_000
_EXAMPLES = 24


def totals(slides: Iterable[SlideRecord], *facts: str) -> Counter[str]:
    return Counter({fact: sum(slide.facts.get(fact, 0) for slide in slides) for fact in facts})


def tile_report(ledger: Ledger, recipe: Recipe) -> Report:
    slides = ledger.slides()
    finding = (
        f"{count(totals(slides, 'tiles')['tiles'], 'tile')} of {recipe.size} px at {recipe.mpp:g} µm/px "
        f"from {slide_count(slides)}."
    )
    areas = annotated_areas(slides)
    legend = {"tissue": GREEN, "tiles": BLUE} | {name: annotation_colour(name, recipe.classes) for name in areas}
    classes = Section("Annotated area", rows=[{"class": name, "mm²": area} for name, area in areas.items()])
    return Report("Tiles", finding, [overlays(ledger, legend), classes, slide_table(slides)])


def cores_report(ledger: Ledger, recipe: Recipe, detect_only: bool) -> Report:
    slides = ledger.slides()
    found = totals(slides, *STATUS_COLOURS)
    others = "".join(f", {found[status]:,} {status}" for status in ("missing", "control") if found[status])
    how = "found" if detect_only else f"cut at {recipe.mpp:g} µm/px"
    finding = f"{count(found['present'], 'core')} {how} from {slide_count(slides)}{others}."
    if waiting := sum(slide.status == "needs_review" for slide in slides):
        finding += f" {count(waiting, 'slide')} with an unsettled map got no patients."
    shards = [] if detect_only else ledger.shards()
    each = max(1, _EXAMPLES // max(1, len(shards)))
    cores = (core for path, _ in shards for core in islice((c for c in read_shard(path) if c["image"]), each))
    examples = [
        thumbnail(decode(core["image"]), ": ".join(filter(None, [core["core_id"], core["label"]])))
        for core in islice(cores, _EXAMPLES)
    ]
    sections = [
        *unsettled(ledger),
        overlays(ledger, STATUS_COLOURS),
        Section("Example cores", pictures=examples, small=True),
    ]
    return Report("Cores", finding, [*sections, slide_table(slides)])


def slide_count(slides: list[SlideRecord]) -> str:
    failed = sum(slide.status == "failed" for slide in slides)
    return f"{len(slides) - failed:,} of {count(len(slides), 'slide')}" if failed else count(len(slides), "slide")


def thumbnail(image: np.ndarray, caption: str) -> Picture:
    zoom = min(1.0, 192 / max(image.shape))
    small = cv2.resize(image, [max(1, round(side * zoom)) for side in image.shape[1::-1]], interpolation=cv2.INTER_AREA)
    return Picture(preview(small), caption)


def overlays(ledger: Ledger, legend: Mapping[str, Colour], captions: Mapping[str, str] | None = None) -> Section:
    """As many of the slides' overlays as keep the page quick: in the order of `captions`, or else the worst first."""
    slides = {slide.slide_id: slide for slide in _worst_first(ledger.slides())}
    drawn = [
        (slides[key], name) for key in captions or slides for name in slides[key].files if name.startswith("overlays/")
    ]
    pictures: list[Picture] = []
    size = 0
    for slide, name in drawn[:MAX_OVERLAYS]:
        if size < _MAX_OVERLAY_BYTES and (ledger.folder / name).exists():
            said = f"{(captions or {}).get(slide.slide_id, '')} {slide.message}".strip()
            caption = f"{slide.slide_id}: {said}" if said else slide.slide_id
            pictures.append(Picture((ledger.folder / name).read_bytes(), caption))
            size += len(pictures[-1].content)
    text = f"{len(pictures)} of {len(drawn):,} pictures; all are in overlays/." if len(pictures) < len(drawn) else ""
    return Section("Slides", text, pictures, legend=legend)


def unsettled(ledger: Ledger) -> list[Section]:
    """For each slide whose map needs a choice: the candidates, and the line that chooses each."""
    sections, size = [], 0
    for slide in (slide for slide in ledger.slides() if slide.candidates):
        pictures = []
        for number, candidate in enumerate(slide.candidates, 1):
            if size < _MAX_OVERLAY_BYTES and (file := ledger.folder / candidate["picture"]).exists():
                pictures.append(Picture(file.read_bytes(), f"{number}. {candidate['placement']}"))
                size += len(pictures[-1].content)
        text = f"{slide.message} That file starts with the line: {CORRECTIONS_HEADER}"
        rows = [{"#": number, **candidate} for number, candidate in enumerate(slide.candidates, 1)]
        sections.append(Section(f"{slide.slide_id}: choose how the map lies", text, pictures, rows, table_first=True))
    return sections


def slide_table(slides: list[SlideRecord]) -> Section:
    rows = [{"slide": s.slide_id, "status": s.status, **s.facts, "message": s.message} for s in _worst_first(slides)]
    return Section("Each slide", rows=rows)


def _worst_first(slides: list[SlideRecord]) -> list[SlideRecord]:
    return sorted(slides, key=lambda slide: (slide.status == "ok", not slide.message))
