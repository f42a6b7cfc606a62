"""The report of `run ihc`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from raypath.recipes.schema import Recipe
from raypath.reports import plots
from raypath.reports.datasets import overlay_picture, overlays, slide_table, slides_in_words, unsettled
from raypath.reports.methods import Run, cores_input, slides_done
from raypath.reports.page import Picture, Report, Section
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.markers import MIN_CELLS
from raypath.store.patients import patient_names
from raypath.store.shards import Record
from raypath.tasks.ihc.pictures import low_middle_high
from raypath.tasks.ihc.replicates import Marker, by_marker, class_of, in_class_order, is_of_marker, is_scored
from raypath.tasks.ihc.results import Unscored, kind_of_reason, thresholds_of
from raypath.words import count, listed, some

_H_SCORE_STEP = 25
_MAX_H_SCORE = 300
_MARKERS_DRAWN = 12  # each has a chart and three pictures. The table has all
_NO_FAULT = (Unscored.MISSING, Unscored.H_AND_E_SECTION)
_NOT_CLINICAL = "These scores are for research. Check them against a pathologist's for each marker before you use them."
_NO_SCORE = "None of their cores could be scored for this marker. Another section or punch may help."
_DOTS = "Each counted cell has a dot in the colour of its grade. For the full size, see examples/ or overlays/."

Markers = Mapping[Marker, Sequence[Record]]


def marker_metrics(cores: Sequence[Record]) -> Record:
    """Of the patients' cores. Those of a declared H&E were never meant to be scored."""
    present = [core for core in cores if core["status"] == "present"]
    scored = [core for core in present if not core["unscored"]]
    return {
        "cores": len(present),
        "cores_scored": len(scored),
        "cores_unscored": sum(bool(core["unscored"]) and core["unscored"] not in _NO_FAULT for core in present),
        "cells": sum(core["cells"] for core in scored),
    }


def marker_report(
    cores: Sequence[Record], ledger: Ledger, metrics: Record, recipe: Recipe, review: str, more: Sequence[Section]
) -> Report:
    """`review` is the command that opens the review page. `more` sections come last."""
    scored = [core for core in cores if not core["unscored"]]
    markers = by_marker(core for core in scored if core["status"] == "present" and is_scored(core))
    slides = ledger.slides()
    faults = [{"slide": slide.slide_id, "message": slide.details["fault"]} for slide in slides if has_fault(slide)]
    drawn = dict(list(markers.items())[:_MARKERS_DRAWN])
    sections = [
        Section("Slides that could not be scored", rows=faults),
        *unsettled(ledger, review),
        Section("Scores", _NOT_CLINICAL, _charts(drawn), _marker_rows(markers, recipe), table_first=True),
        Section("Patients without a score", _NO_SCORE, rows=_unscored_patients(cores)),
        Section("Cores without a score", "Each core's reason is in `unscored` of cores.csv.", rows=_reasons(cores)),
        Section("Scores to check", "Look at these cores in the review.", rows=_tally(scored, "score_doubts", "Doubt")),
        Section("What decided where tumour is", "For each core, see `tumor_by`.", rows=_deciders(cores)),
        Section("Left out of scores", "For each core, see cores.csv.", rows=_left_out(scored)),
        Section("Controls", "They belong to no patient.", rows=_controls(scored)),
        Section("Example cores", _DOTS, _examples(drawn, ledger)),
        Section("Stains", "As found on each slide, in red, green and blue.", rows=_stains(slides)),
        slide_table(slides),
        overlays(ledger),
        *more,
    ]
    return Report("Marker scores", _finding(cores, markers, metrics), sections, describe=_methods)


def has_fault(slide: SlideRecord) -> bool:
    return bool(slide.details.get("fault"))


def _finding(cores: Sequence[Record], markers: Markers, metrics: Record) -> str:
    wanted = metrics["cores_scored"] + metrics["cores_unscored"]
    sentences = [f"Scored {metrics['cores_scored']:,} of {count(wanted, 'core')} from {slides_in_words(metrics)}."]
    medians = [f"{_median(found, 'h_score'):.0f} {_for(marker)}".strip() for marker, found in markers.items()]
    if medians:
        sentences.append(f"The median H-score is {some(medians)}.")
    reasons = Counter(kind_of_reason(core["unscored"] or "") for core in cores if core["status"] == "present")
    told = [f"{number:,} {reason}" for reason, number in reasons.most_common() if reason not in ("", *_NO_FAULT)]
    if told:
        sentences.append(f"Without a score: {', '.join(told)}.")
    if reasons[Unscored.H_AND_E_SECTION]:
        sentences.append(f"Also listed: {count(reasons[Unscored.H_AND_E_SECTION], 'core')} on H&E.")
    return " ".join(sentences)


def _for(marker: Marker) -> str:
    return f"for {marker.name}" if marker.name else ""


def _median(cores: Sequence[Record], score: str) -> float:
    return float(median(core[score] for core in cores))


def _by_class(cores: Sequence[Record]) -> dict[str, list[Record]]:
    found = defaultdict(list)
    for core in cores:
        found[class_of(core)].append(core)
    return {name: found[name] for name in in_class_order(found)}


def _marker_rows(markers: Markers, recipe: Recipe) -> list[Record]:
    return [
        {
            "Marker": marker.name,
            "class": name,
            "Compartment": cores[0]["compartment"],
            "Cells counted": listed(sorted({core["counted"] for core in cores})),
            "Thresholds": ", ".join(f"{density:g}" for density in thresholds_of(recipe)),
            "cores": len(cores),
            "Patients": len(patient_names(cores)),
            "Median cells": round(_median(cores, "cells")),
            "Median positive (%)": _median(cores, "positive_percent"),
            "Median H-score": _median(cores, "h_score"),
        }
        for marker, of_marker in markers.items()
        for name, cores in _by_class(of_marker).items()
    ]


def _unscored_patients(cores: Sequence[Record]) -> list[Record]:
    rows = []
    immunostained = (core for core in cores if core["status"] != "control" and is_of_marker(core))
    for marker, of_marker in by_marker(immunostained).items():
        scored = patient_names(core for core in of_marker if is_scored(core))
        lacking = [name for patient, name in patient_names(of_marker).items() if patient not in scored]
        if lacking:
            rows.append({"Marker": marker.name, "Patients": len(lacking), "Such as": some(lacking)})
    return rows


def _charts(markers: Markers) -> list[Picture]:
    edges = range(0, _MAX_H_SCORE + 1, _H_SCORE_STEP)
    groups = [f"{low}–{low + _H_SCORE_STEP}" for low in edges[:-1]]
    pictures = []
    for number, (marker, of_marker) in enumerate(markers.items(), 1):
        series = {
            name: np.histogram([core["h_score"] for core in cores], edges)[0].tolist()
            for name, cores in _by_class(of_marker).items()
        }
        chart = plots.grouped_bars(series, groups, f"H-score {_for(marker)}".strip(), "Cores")
        caption = f"H-scores of {count(len(of_marker), 'core')} {_for(marker)}".strip()
        pictures.append(Picture(chart, caption, "h_scores" if number == 1 else f"h_scores-{number}", anonymous=True))
    return pictures


def _tally(cores: Sequence[Record], column: str, heading: str) -> list[Record]:
    """How many cores have each value of a column, the commonest first."""
    found = defaultdict(list)
    for core in cores:
        if core[column]:
            found[core[column]].append(core["core_id"])
    rows = [{heading: value, "cores": len(ids), "Such as": some(ids, 3)} for value, ids in found.items()]
    return sorted(rows, key=lambda row: -row["cores"])


def _reasons(cores: Sequence[Record]) -> list[Record]:
    return _tally(cores, "unscored", "reason")


def _deciders(cores: Sequence[Record]) -> list[Record]:
    return _tally(cores, "tumor_by", "Decided by")


def _left_out(scored: Sequence[Record]) -> list[Record]:
    rows = []
    for prefix, words in (("pigment", "pigment"), ("edge", "a stained edge")):
        affected = [core for core in scored if core[f"{prefix}_cells"] or core[f"{prefix}_fraction"]]
        worst = sorted(affected, key=lambda core: -core[f"{prefix}_fraction"])
        if affected:
            cells = sum(core[f"{prefix}_cells"] for core in affected)
            most_in = some((core["core_id"] for core in worst), 3)
            rows.append({"Cause": words, "cores": len(affected), "Cells": cells, "Most in": most_in})
    return rows


def _controls(scored: Sequence[Record]) -> list[Record]:
    return [
        {"core_id": core["core_id"], "Positive (%)": core["positive_percent"], "H-score": core["h_score"]}
        for core in scored
        if core["status"] == "control"
    ]


def _examples(markers: Markers, ledger: Ledger) -> list[Picture]:
    """Of each marker's cores that have a picture: the lowest, a middle one and the highest."""
    files: dict[str, str] = {}
    for slide in ledger.slides():
        files |= slide.details.get("examples", {})
    pictures = []
    for marker, cores in markers.items():
        for core in low_middle_high([core for core in cores if core["core_id"] in files]):
            file = ledger.folder / files[core["core_id"]]
            scores = f"H-score {core['h_score']:.0f}, {core['positive_percent']:.0f}% of {count(core['cells'], 'cell')}"
            if file.exists():
                picture = overlay_picture(file, f"{core['core_id']}: {scores} positive {_for(marker)}".strip())
                pictures.append(replace(picture, original=None))  # at full size, 36 would make the page too large
    return pictures


def _stains(slides: Sequence[SlideRecord]) -> list[Record]:
    rows = []
    for slide in slides:
        stains = slide.details.get("stains")
        if stains:
            row = {"slide": slide.slide_id, "Looks like": stains["staining"], "Glass": _figures(stains["white"], 0)}
            if not has_fault(slide):
                row |= {"Haematoxylin": _figures(stains["haematoxylin"], 2), "DAB": _figures(stains["dab"], 2)}
            rows.append(row)
    return rows


def _figures(values: Sequence[float], decimals: int) -> str:
    return ", ".join(f"{value:.{decimals}f}" for value in values)


def _methods(run: Run, recipe: Recipe) -> Iterator[str]:
    if run.get("datasets"):
        yield f"The input was the cores of {slides_done(run)}, cut before at {recipe.mpp:g} µm/px."
    else:
        yield from cores_input(run)
    yield (
        "The white point and the stain vectors were estimated for each slide, and haematoxylin and DAB were separated "
        f"by colour deconvolution. Nuclei were detected at {recipe.mpp:g} µm/px, or at the scan's own resolution where "
        "that was coarser."
    )
    for used in run["measured"]:
        cells = "all cells" if used["counted"] == "all" else "cells with the nuclei of tumour, told by their look"
        stain = f"For {used['marker']}, " if used["marker"] else ""
        yield (
            f"{stain}DAB was measured in the {used['compartment']} of {cells}; the grades 1, 2 and 3 began at optical "
            f"densities of {listed(used['thresholds'])}."
        )
    if run.get("model"):
        yield f"Only tissue of the class {run['tumor_class']} counted, as far as a model could be trusted to find it."
    yield (
        "The H-score is the mean grade times 100. Pigment and stained edges were left out. Cores with a fold, blur, a "
        f"bubble or ink, with most of their tissue lost, or with under {MIN_CELLS} cells got no score."
    )


def how_measured(cores: Sequence[Record], recipe: Recipe) -> list[Record]:
    """For run.json, from which the methods are written: each way in which a marker was scored."""
    ways = []
    for marker, scored in by_marker(core for core in cores if not core["unscored"]).items():
        for counted in sorted({core["counted"] for core in scored}):
            way = {"marker": marker.name, "compartment": scored[0]["compartment"], "counted": counted}
            ways.append(way | {"thresholds": list(thresholds_of(recipe))})
    return ways
