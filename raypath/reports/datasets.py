"""Reports of `run tile` and `run cores`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from raypath.drawing.overlays import Canvas
from raypath.recipes.schema import Recipe
from raypath.reports.page import Original, Picture, Report, Section
from raypath.store.dataset import annotated_areas
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.pixels import decode, preview
from raypath.store.shards import read_shard
from raypath.tma.corrections import CORRECTIONS_HEADER
from raypath.words import count

MAX_OVERLAYS = 120
_MAX_OVERLAY_BYTES = 6_000_000  # so that the page opens quickly, and can go by mail
_SHOWN_PX = (600, 740)  # the most that the page gives a picture, across and down
_WORTH_SHRINKING = 0.75
_EXAMPLES = 12
_THUMBNAIL_PX = 192


def totals(slides: Iterable[SlideRecord], *facts: str) -> Counter[str]:
    return Counter({fact: sum(slide.facts.get(fact, 0) for slide in slides) for fact in facts})


def tiles_in_words(metrics: Mapping[str, Any], recipe: Recipe) -> str:
    tiles = count(metrics["tiles"], "tile")
    return f"{tiles} of {recipe.size} px at {recipe.mpp:g} µm/px from {slides_in_words(metrics)}"


def tile_report(metrics: Mapping[str, Any], ledger: Ledger, recipe: Recipe) -> Report:
    slides = ledger.slides()
    finding = f"{tiles_in_words(metrics, recipe)}."
    areas = [{"class": name, "area_mm2": area} for name, area in annotated_areas(slides).items()]
    return Report("Tiles", finding, [Section("Annotated area", rows=areas), slide_table(slides), overlays(ledger)])


def cores_report(
    metrics: Mapping[str, Any], ledger: Ledger, recipe: Recipe, detect_only: bool, review: str, more: Sequence[Section]
) -> Report:
    """`review` is the command that opens the review page. `more` sections follow the overlays."""
    slides = ledger.slides()
    others = "".join(f", {metrics[status]:,} {status}" for status in ("missing", "control") if metrics[status])
    how = "found" if detect_only else f"cut at {recipe.mpp:g} µm/px"
    finding = f"{count(metrics['cores'], 'core')} {how} from {slides_in_words(metrics)}{others}."
    examples = [] if detect_only else _example_cores(ledger, recipe.mpp)
    sections = [
        *unsettled(ledger, review),
        slide_table(slides),
        overlays(ledger),
        *more,
        Section("Example cores", pictures=examples, small=True),
    ]
    return Report("Cores", finding, sections)


def _example_cores(ledger: Ledger, mpp: float) -> list[Picture]:
    """The first few cores of each shard."""
    shards = ledger.shards()
    per_shard = max(1, _EXAMPLES // max(1, len(shards)))
    pictures = []
    for path, _ in shards:
        with_image = (core for core in read_shard(path) if core["image"])
        for core in islice(with_image, per_shard):
            caption = f"{core['core_id']}: {core['label']}" if core["label"] else core["core_id"]
            pictures.append(thumbnail(decode(core["image"]), caption, mpp))
            if len(pictures) == _EXAMPLES:
                return pictures
    return pictures


def slides_in_words(metrics: Mapping[str, Any]) -> str:
    """`3 slides`, or `2 of 3 slides` if one failed."""
    slides = count(metrics["slides"], "slide")
    if not metrics["slides_failed"]:
        return slides
    return f"{metrics['slides'] - metrics['slides_failed']:,} of {slides}"


def thumbnail(image: np.ndarray, caption: str, mpp: float | None = None) -> Picture:
    """With a scale bar, if the image's `mpp` is known."""
    canvas = Canvas.of(image, mpp or 1, (0, 0), (1, 1), _THUMBNAIL_PX / max(image.shape[:2]))
    return Picture(canvas.jpeg() if mpp else preview(canvas.image), caption)


def overlay_picture(file: Path, caption: str) -> Picture:
    """Shown at the size that it has on the page, which is quick to open, and offered whole."""
    content = shown = file.read_bytes()
    with suppress(ValueError):  # the user has put something else there
        height, width, *_ = simplejpeg.decode_jpeg_header(content)
        zoom = min(_SHOWN_PX[0] / width, _SHOWN_PX[1] / height)
        if zoom < _WORTH_SHRINKING:
            shown = preview(simplejpeg.decode_jpeg(content, min_width=round(zoom * width)))
    return Picture(shown, caption, original=Original(file.name, content))


def overlays(ledger: Ledger, captions: Mapping[str, str] | None = None) -> Section:
    """As many of the slides' overlays as keep the page quick: in the order of `captions`, or else the worst first."""
    slides = {slide.slide_id: slide for slide in _worst_first(ledger.slides())}
    captions = captions or {}
    drawn = []
    for slide_id in captions or slides:
        slide = slides[slide_id]
        drawn += [(slide, name) for name in slide.files if name.startswith("overlays/")]
    pictures: list[Picture] = []
    size = 0
    for slide, name in drawn[:MAX_OVERLAYS]:
        if size < _MAX_OVERLAY_BYTES and (ledger.folder / name).exists():
            said = f"{captions.get(slide.slide_id, '')} {slide.message}".strip()
            caption = f"{slide.slide_id}: {said}" if said else slide.slide_id
            picture = overlay_picture(ledger.folder / name, caption)
            pictures.append(picture)
            size += picture.size
    text = f"{len(pictures)} of {len(drawn):,} pictures; all are in overlays/." if len(pictures) < len(drawn) else ""
    return Section("Overlays", text, pictures)


def unsettled(ledger: Ledger, review: str) -> list[Section]:
    """For each slide whose map needs a choice: the candidates, and the line that chooses each."""
    sections = []
    size = 0
    for slide in ledger.slides():
        if not slide.candidates:
            continue
        pictures = []
        for number, candidate in enumerate(slide.candidates, 1):
            file = ledger.folder / candidate["picture"]
            if size < _MAX_OVERLAY_BYTES and file.exists():
                content = file.read_bytes()
                pictures.append(Picture(content, f"{number}. {candidate['placement']}"))
                size += len(content)
        text = (
            f"{slide.message} Choose a placement with `{review}`, or copy its line into a --corrections file, "
            f"which starts with the line: {CORRECTIONS_HEADER}"
        )
        rows = [{"#": number, **candidate} for number, candidate in enumerate(slide.candidates, 1)]
        for row in rows[: len(pictures)]:  # only a picture that is not shown needs its file named
            del row["picture"]
        title = f"{slide.slide_id}: choose how the map lies"
        sections.append(Section(title, text, pictures, rows, table_first=True, wide=True))
    return sections


def slide_table(slides: list[SlideRecord], title: str = "Each slide") -> Section:
    """A row for each slide that did not fail. Failures have their own section, where the cause is easy to see."""
    rows = [
        {"slide": slide.slide_id, "status": slide.status.replace("_", " "), **slide.facts, "message": slide.message}
        for slide in _worst_first(slides)
        if slide.status != "failed"
    ]
    return Section(title, rows=rows)


def _worst_first(slides: list[SlideRecord]) -> list[SlideRecord]:
    return sorted(slides, key=lambda slide: (slide.status == "ok", not slide.message))
