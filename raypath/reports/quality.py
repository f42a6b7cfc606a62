"""The faults that `run cores` found, in its report."""

from collections.abc import Sequence

from raypath.reports.datasets import thumbnail
from raypath.reports.page import Picture, Section
from raypath.store.ledger import Ledger
from raypath.store.pixels import decode
from raypath.store.schemas import FAULT_COLUMNS, FAULT_SEPARATOR
from raypath.store.shards import Record, read_rows, read_shard
from raypath.words import count

_EXAMPLES_OF_A_FAULT = 2


def quality_section(cores: Sequence[Record], ledger: Ledger, mpp: float) -> Section:
    """How many present cores have each fault, with the worst of them. It is empty if none was measured."""
    present = [core for core in cores if core["status"] == "present"]
    measured = [core for core in present if core.get("quality_flags") is not None]
    if not measured:
        return Section("Quality")
    faulty = [core for core in measured if core["quality_flags"]]
    rows = []
    examples = []
    for fault, column in FAULT_COLUMNS.items():
        flagged = [core for core in faulty if fault in core["quality_flags"].split(FAULT_SEPARATOR)]
        checked = sum(core[column] is not None for core in measured)
        rows.append({"Fault": fault, "cores": len(flagged), "cores checked": checked})
        for core in sorted(flagged, key=lambda core: -core[column])[:_EXAMPLES_OF_A_FAULT]:
            examples.append((core, f"{core['core_id']}: {fault}, {core[column]:.0%}"))

    text = f"Flagged in quality_flags of cores.csv: {len(faulty):,} of {count(len(measured), 'core')}."
    if len(measured) < len(present):
        unmeasured = count(len(present) - len(measured), "core")
        text += f" Not checked, being too small, large or coarse, or cut by an earlier version: {unmeasured}."
    return Section("Quality", text, _pictures(examples, ledger, mpp), rows, small=True, table_first=True)


def _pictures(examples: Sequence[tuple[Record, str]], ledger: Ledger, mpp: float) -> list[Picture]:
    """Of cores with their captions. No other image is read."""
    slide_ids = {core["slide_id"] for core, _ in examples}
    core_ids = {core["core_id"] for core, _ in examples}
    images: dict[str, bytes] = {}
    for shard, slides in ledger.shards():
        if any(slide.slide_id in slide_ids for slide in slides):
            stored = enumerate(read_shard(shard, without=["image"]))
            numbers = [number for number, row in stored if row["core_id"] in core_ids]
            images |= {row["core_id"]: row["image"] for row in read_rows(shard, numbers)}
    return [thumbnail(decode(images[core["core_id"]]), caption, mpp) for core, caption in examples]
