"""Sections of one block that name no stain. Each is most likely another marker, so they must not be averaged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from raypath.store.columns import block_key, stated
from raypath.store.manifest import Source
from raypath.tasks.tma_sections import by_map
from raypath.words import some


def with_stains_named(slides: Sequence[Source]) -> tuple[list[Source], list[str]]:
    """The slides, of which each such section has its own id for a stain; and a note on those."""
    unnamed = [slide for slide in slides if not stated(slide.columns, "stain")]
    by_block = defaultdict(list)
    for slide in unnamed:
        by_block[block_key(slide.columns)].append(slide)
    by_block.pop(None, None)
    blocks = [*by_block.values(), *by_map(unnamed)]
    ids = {slide.slide_id for sections in blocks if len(sections) > 1 for slide in sections}
    if not ids:
        return list(slides), []
    named = [
        replace(slide, columns=slide.columns | {"stain": slide.slide_id}) if slide.slide_id in ids else slide
        for slide in slides
    ]
    note = (
        f"Each of these slides counts as a marker of its own, since they share a block or a map and name no stain: "
        f"{some(sorted(ids))}. List them in a manifest with the columns `block` and `stain`."
    )
    return named, [note]
