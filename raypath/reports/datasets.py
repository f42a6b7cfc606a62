"""Reports of `run tile` and `run cores`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from raypath.recipes.schema import Recipe
from raypath.reports.colours import BLUE, GREEN, STATUS_COLOURS, Colour, annotation_colour
from raypath.reports.overlays import Canvas
from raypath.reports.page import Picture, Report, Section
from raypath.store.dataset import annotated_areas
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.pixels import decode, preview
from raypath.store.shards import read_shard
from raypath.tma.corrections import CORRECTIONS_HEADER
from raypath.words import count

MAX_OVERLAYS = 120
_MAX_OVERLAY_BYTES = 6_000_000  # so that the page opens quickly, and can go by mail
_EXAMPLES, _THUMBNAIL_PX = 12, 192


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
    classes = Section("Annotated area", rows=[{"class": name, "area_mm2": area} for name, area in areas.items()])
    return Report("Tiles", finding, [classes, slide_table(slides), overlays(ledger, legend)])


def cores_report(ledger: Ledger, recipe: Recipe, detect_only: bool, maps: Sequence[Section] = ()) -> Report:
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
        thumbnail(decode(core["image"]), ": ".join(filter(None, [core["core_id"], core["label"]])), recipe.mpp)
        for core in islice(cores, _EXAMPLES)
    ]
    sections = [
        *unsettled(ledger),
        slide_table(slides),
        overlays(ledger, STATUS_COLOURS),
        *maps,
        Section("Example cores", pictures=examples, small=True),
    ]
    return Report("Cores", finding, sections)


def slide_count(slides: list[SlideRecord]) -> str:
    failed = sum(slide.status == "failed" for slide in slides)
    return f"{len(slides) - failed:,} of {count(len(slides), 'slide')}" if failed else count(len(slides), "slide")


def thumbnail(image: np.ndarray, caption: str, mpp: float | None = None) -> Picture:
    """With a scale bar, if the image's `mpp` is known."""
    canvas = Canvas.of(image, mpp or 1, (0, 0), (1, 1), _THUMBNAIL_PX / max(image.shape[:2]))
    return Picture(canvas.jpeg() if mpp else preview(canvas.image), caption)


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
            pictures.append(Picture(content := (ledger.folder / name).read_bytes(), caption))
            size += len(content)
    text = f"{len(pictures)} of {len(drawn):,} pictures; all are in overlays/." if len(pictures) < len(drawn) else ""
    return Section("Overlays", text, pictures, legend=legend)


def unsettled(ledger: Ledger) -> list[Section]:
    """For each slide whose map needs a choice: the candidates, and the line that chooses each."""
    sections, size = [], 0
    for slide in (slide for slide in ledger.slides() if slide.candidates):
        pictures = []
        for number, candidate in enumerate(slide.candidates, 1):
            if size < _MAX_OVERLAY_BYTES and (file := ledger.folder / candidate["picture"]).exists():
                pictures.append(Picture(content := file.read_bytes(), f"{number}. {candidate['placement']}"))
                size += len(content)
        text = (
            f"{slide.message} Choose a placement with `raypath review`, or copy its line into a --corrections file, "
            f"which starts with the line: {CORRECTIONS_HEADER}"
        )
        rows = [{"#": number, **candidate} for number, candidate in enumerate(slide.candidates, 1)]
        title = f"{slide.slide_id}: choose how the map lies"
        sections.append(Section(title, text, pictures, rows, table_first=True, wide=True))
    return sections


def slide_table(slides: list[SlideRecord]) -> Section:
    rows = [
        {"slide": s.slide_id, "status": s.status.replace("_", " "), **s.facts, "message": s.message}
        for s in _worst_first(slides)
    ]
    return Section("Each slide", rows=rows)


def _worst_first(slides: list[SlideRecord]) -> list[SlideRecord]:
    return sorted(slides, key=lambda slide: (slide.status == "ok", not slide.message))
