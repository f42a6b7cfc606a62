"""`run evaluate` on the scores of markers."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from raypath.evaluation.agreement import ICC_FORM
from raypath.evaluation.identity import Identity
from raypath.evaluation.paired import Measured, PairedTests, paired_tests
from raypath.evaluation.results import Results, group_results
from raypath.io.files import digest
from raypath.io.tables import to_csv
from raypath.recipes.load import load_recipe, parse_settings
from raypath.recipes.unused import require_used
from raypath.reports.comparison import paired_section
from raypath.reports.page import Report, Section
from raypath.runtime.job import Job
from raypath.store.columns import SCAN_MARK
from raypath.store.review_log import REVIEW
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.ihc import evaluation_report
from raypath.tasks.ihc.evaluation_matching import Matched, match_scores
from raypath.tasks.ihc.evaluation_results import is_overruled, read_marker_results
from raypath.tasks.ihc.evaluation_scales import Scale
from raypath.tasks.ihc.evaluation_scores import Agreement, score_agreement
from raypath.tasks.task import EvaluateOptions, Evaluation, Evaluator
from raypath.words import count, some

_COLUMN_SETTING = "label_column"
_FEW_PAIRS = 30  # under this, an ICC's interval is too wide to accept or reject a marker
_FILES = (r"pairs\.csv", r"left_out\.csv", footprints.plots(evaluation_report.PLOTS))


class MarkerEvaluation(Evaluation):
    """Notes, tables and pictures are of the first result, where several are compared. Raises UsageError."""

    def __init__(self, options: EvaluateOptions) -> None:
        options.refuse_raters("markers", "Leave it out, and give each reader a column in --truth.")
        opened = [read_marker_results(path) for path in dict.fromkeys(options.results)]
        scored_with = opened[0].recipe
        assert scored_with
        settings = parse_settings(options.settings)
        recipe = load_recipe(scored_with, settings)
        column = recipe.label_column if _COLUMN_SETTING in settings else None
        settings.pop(_COLUMN_SETTING, None)
        self._notes = require_used("evaluate", recipe, options.recipe, settings, scored_with)
        self._notes += _unreviewed_notes(options.results)

        grouped = group_results(opened, "core")
        self._matched = {name: match_scores(options.truth, _cores(parts), column) for name, parts in grouped.items()}
        self._first_name, self._first = next(iter(self._matched.items()))
        self._agreements: dict[str, list[Agreement]] = {}
        failed = sum(part.failed_in_predict + part.not_cut for part in grouped[self._first_name])
        if failed:
            self._notes.append(f"{count(failed, 'slide')} had failed, so their cores are not among the results.")

        pairs = [pair for comparison in self._first.comparisons for pair in comparison.pairs]
        # Without the ids, which could be guessed from their hash.
        fingerprint = digest([(pair.cores[0][SCAN_MARK], pair.score) for pair in pairs])
        patient_ids = {pair.identity.patient_id or "" for pair in pairs}
        super().__init__(recipe, options.results, fingerprint, patient_ids, _FILES)

    def score(self, job: Job) -> dict[str, Record]:
        metrics = {}
        for name, matched in self._matched.items():
            self._agreements[name] = [score_agreement(found) for found in matched.comparisons if found.pairs]
            each = {agreement.comparison.name: agreement.to_json() for agreement in self._agreements[name]}
            first = next(iter(each.values()))
            metrics[name] = first | {"icc_form": ICC_FORM, "not_in_results": len(matched.unknown), "comparisons": each}
        shown = self._agreements[self._first_name]
        job.notes += self._notes + _matching_notes(self._first) + _cautions(shown)
        job.run["scales"] = list(dict.fromkeys(str(agreement.comparison.scale) for agreement in shown))
        return metrics

    def paired_tests(self) -> PairedTests:
        errors = {name: _errors(agreements) for name, agreements in self._agreements.items()}
        every = [measured for of_result in errors.values() for measured in of_result]
        measures = list(dict.fromkeys(name for measured in every for name in measured.measures))
        return paired_tests(errors, measures)

    def write_files(self, job: Job, metrics: Record) -> Record:
        job.output.write("pairs.csv", to_csv(_pair_rows(self._agreements[self._first_name])))
        job.output.write("left_out.csv", to_csv(_left_out_rows(self._first), ("comparison", "id", "cause", "remark")))
        return metrics

    def headline(self, metrics: Record) -> Record:
        first = self._agreements[self._first_name][0]
        cores = {core["core_id"] for pair in first.comparison.pairs for core in pair.cores}
        return super().headline(metrics) | {"cores": len(cores), "intervals": first.estimates.intervals.headline()}

    def report(self, job: Job, metrics: Record, tests: PairedTests | None) -> Report:
        agreements = self._agreements[self._first_name]
        sections = [
            evaluation_report.agreement_section(agreement, number) for number, agreement in enumerate(agreements, 1)
        ]
        finding = evaluation_report.headline(agreements)
        if tests:
            finding = f"{self._first_name}: {finding}"
            sections.append(evaluation_report.results_section(self._agreements))
            sections.append(paired_section(tests, "the distance from the pathologist's score"))
        sections.append(Section("Left out", "left_out.csv has them all.", rows=_left_out_rows(self._first)))
        return Report("Evaluation", finding, sections)


def _unreviewed_notes(paths: Sequence[Path]) -> list[str]:
    reviewed = [path / REVIEW / "final.csv" for path in paths if path.is_dir()]
    return [
        f"These are raypath's own scores. For those after review, give {table}."
        for table in reviewed
        if table.is_file() and table not in paths
    ]


def _cores(parts: Sequence[Results]) -> list[Record]:
    return [result.row for part in parts for result in part.samples]


def _errors(agreements: Sequence[Agreement]) -> list[Measured]:
    """How far raypath is from the pathologist on each sample, by comparison."""
    distances: dict[Identity, dict[str, float]] = defaultdict(dict)
    for agreement in agreements:
        if agreement.is_on_one_scale:
            for pair, distance in zip(agreement.comparison.pairs, abs(agreement.ours - agreement.theirs), strict=True):
                distances[pair.identity][agreement.comparison.name] = float(distance)
    return [Measured(identity, measures) for identity, measures in distances.items()]


def _pair_rows(agreements: Sequence[Agreement]) -> list[Record]:
    return [
        {"comparison": agreement.comparison.name, "id": pair.identity.sample_id}
        | pair.identity.patient_columns()
        | {"cores": len(pair.cores), "pathologist": pair.score, "raypath": round(float(ours), 2)}
        for agreement in agreements
        for pair, ours in zip(agreement.comparison.pairs, agreement.ours, strict=True)
    ]


def _left_out_rows(matched: Matched) -> list[Record]:
    rows: list[Record] = [{"id": name, "cause": "not in the results"} for name in matched.unknown]
    for comparison in matched.comparisons:
        for cause, names in comparison.left_out.items():
            for name, remark in names.items():
                rows.append({"comparison": comparison.name, "id": name, "cause": cause, "remark": remark})
    return rows


def _matching_notes(matched: Matched) -> list[str]:
    notes = list(matched.notes)
    if matched.unknown:
        notes.append(f"Not in the results: {count(len(matched.unknown), 'id')} of the table, {some(matched.unknown)}.")
    for comparison in matched.comparisons:
        causes = [f"{len(names):,} {cause} ({some(names, 3)})" for cause, names in comparison.left_out.items()]
        if causes:
            notes.append(f"Left out of {comparison.name}: {'; '.join(causes)}.")
    return notes


def _cautions(agreements: Sequence[Agreement]) -> list[str]:
    """What may make a figure mean less than it seems to."""
    notes = []
    for agreement in agreements:
        comparison = agreement.comparison
        if comparison.scale is Scale.GRADE and agreement.theirs.max() == 1:
            notes.append(
                f"{comparison.name} has only 0 and 1, which were taken as the grades 0 and 1+, not as a status."
            )
        overruled = sum(is_overruled(core) for pair in comparison.pairs for core in pair.cores)
        if overruled:
            notes.append(f"In {comparison.name}, {count(overruled, 'core')} have a reviewer's score, not raypath's.")
        if agreement.estimates.intervals.groups < 2 <= len(comparison.pairs):
            notes.append(f"{comparison.name} has no intervals, which need several patients. Add a column patient_id.")
    few = [agreement.comparison.name for agreement in agreements if len(agreement.ours) < _FEW_PAIRS]
    if few:
        notes.append(f"Under {_FEW_PAIRS} pairs are too few to validate a marker: {some(few)}.")
    return notes


EVALUATOR = Evaluator(MarkerEvaluation, "core", evaluation_report.methods)
