"""Decide which of a folder's finished slides a new call keeps."""

from collections.abc import Mapping, Sequence

from raypath.errors import UsageError
from raypath.store.files import as_path, content_digest, real_name
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.manifest import Source
from raypath.words import count, some


def still_good(
    ledger: Ledger, sources: Sequence[Source], fingerprints: Mapping[str, str]
) -> tuple[set[str], list[str]]:
    """The ids of the slides to keep, and notes. Raises UsageError if another slide would replace one of them."""
    damaged = ledger.damaged()
    before = {one.slide_id: one for one in ledger.slides() if one.status != "failed" and one.slide_id not in damaged}
    good, away = set(), []
    for source in sources:
        if (old := before.pop(source.slide_id, None)) is None:
            continue
        if old.fingerprint == fingerprints[source.slide_id]:
            if old.facts.get("assumed_mpp") in (None, source.slide_mpp):
                good.add(source.slide_id)
        elif not source.file.exists() and (old.path, old.columns) == (str(source.path), source.columns):
            away.append(source.slide_id)  # a share that is not mounted must not empty the dataset
        else:
            _refuse_namesake(old, source)
    # A file that now goes by another id must not stay under its old one too.
    files = {real_name(source.path) for source in sources} if before else set()
    earlier = [key for key, old in before.items() if real_name(as_path(old.path)) not in files]
    notes = []
    if away:
        notes.append(
            f"Kept as they were, since their files cannot be found: {count(len(away), 'slide')}, {some(away)}."
        )
    if earlier:
        notes.append(
            f"The folder also keeps {count(len(earlier), 'slide')} from an earlier call: {some(earlier)}. "
            "Add --overwrite to start afresh."
        )
    return good | {*away, *earlier}, notes


def _refuse_namesake(old: SlideRecord, source: Source) -> None:
    """A slide that has moved or changed may replace its old rows. Another slide of the same name may not."""
    was, new = as_path(old.path), source.path
    if (
        was != new
        and was.name == new.name
        and was.exists()
        and new.exists()
        and content_digest(was) != content_digest(new)
    ):
        raise UsageError(
            f"Slide '{source.slide_id}' in this --out is {was}, not {new}. Give the new one another slide_id "
            "in a manifest, choose another --out, or add --overwrite."
        )
