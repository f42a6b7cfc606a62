"""A segmenter's part in `run train` and `run tune`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from raypath.errors import SlideError
from raypath.io.tables import to_csv
from raypath.models.bundle import Bundle
from raypath.models.focus import is_robust
from raypath.models.spec import NetworkSpec
from raypath.reports.page import Report
from raypath.reports.trials import Trial, held_out_words
from raypath.runtime.job import Job
from raypath.runtime.per_slide import for_each_slide, require_all, write_slides
from raypath.store.dataset import is_same_resolution
from raypath.store.manifest import Source
from raypath.store.output import PRIVATE
from raypath.store.samples import Sample
from raypath.store.shards import Record
from raypath.tasks.networks import NetworkTraining
from raypath.tasks.parts import write_part
from raypath.tasks.segment import methods
from raypath.tasks.segment.class_maps import read_class_map
from raypath.tasks.segment.class_report import class_sections
from raypath.tasks.segment.corrections import is_mostly_labelled, leans_on_parent
from raypath.tasks.segment.crops import Crops, find_crops, labelled_mosaic
from raypath.tasks.segment.curves import FrocPoint, froc
from raypath.tasks.segment.cutoffs import choose_cutoffs, dice_at, for_folds, sensitivity_cutoffs, tallied_heatmap
from raypath.tasks.segment.learner import CropLearner
from raypath.tasks.segment.measures import SizeFilter, SlideScores, pooled_dice
from raypath.tasks.segment.overlap import CUTOFFS
from raypath.tasks.segment.parent_comparison import before_adapting, compare, comparison_section, comparison_words
from raypath.tasks.segment.plans import plan_segmenting, plan_tallying
from raypath.tasks.segment.prediction import segment_slides
from raypath.tasks.segment.prediction_report import fold_table
from raypath.tasks.segment.samples import labelled_sources
from raypath.tasks.segment.scores import Target, headline, score_segments
from raypath.tasks.segment.scores_report import scores_section
from raypath.tasks.segment.slide_scores import SCORING_THREADS
from raypath.tasks.segment.slide_work import with_tissue_areas
from raypath.tasks.segment.stored_truth import StoredTruth
from raypath.tasks.segment.training_report import folds_section, segmenter_report, validation_section
from raypath.tasks.slide_results import SlideResults
from raypath.tasks.study import TUNED, Study
from raypath.threads import in_order, usable_cpus
from raypath.training.novelty import sharpness_floor
from raypath.training.origins import softest_of_both
from raypath.training.trial import Learner
from raypath.words import count

_LEAST_USEFUL_DICE = 0.1
_LEAST_DICE_GAIN = 0.01  # over that of calling everything the target
_NOT_COMPARED = "It is not compared with the first model, which has another target or resolution."


class SegmenterTraining(NetworkTraining):
    _validation_froc: Sequence[FrocPoint] = ()  # without the size filter, once the cut-offs are chosen

    def adapted_spec(self, spec: NetworkSpec) -> NetworkSpec:
        return replace(spec, classes=len(self.study.recipe.classes))

    def prepare(self) -> Learner:
        return CropLearner(self._crops(self.study.rows), self.study.teacher, self._leans_on_parent)

    def prepare_search(self, samples: Sequence[Sample]) -> Learner:
        return CropLearner(self._crops([sample.row for sample in samples]))

    def calibrate(self, bundle: Bundle) -> Bundle:
        """Choose the cut-offs and the least sharpness on the validation slides, each seen by its own fold's members."""
        job, parent = self.job, self.study.parent
        if parent and self._leans_on_parent:
            job.metrics["cutoff"] = parent.cutoffs["dice"]
            job.run["anchored"] = True
            return replace(
                bundle, cutoffs=for_folds(parent.cutoffs, self.study.member_folds), sharpness=parent.sharpness
            )
        output = job.output.below(f"{PRIVATE}/calibration")
        ledger = for_each_slide(job, self._validation_sources(), plan_tallying(bundle), "Choosing cut-offs", output)
        tallies = list(require_all(ledger).rows(without=["heatmap"]))
        chosen = choose_cutoffs(tallies, self.study.split.folds, is_robust(self.study.recipe))
        cutoffs = for_folds(chosen, self.study.member_folds)
        job.notes += _cutoff_notes(self.study, tallies, cutoffs["dice"])

        truth = self._truth
        curve = sorted({*CUTOFFS, cutoffs["dice"], *sensitivity_cutoffs(cutoffs).values()})

        def score(row: Record) -> SlideScores:
            own_cutoff = cutoffs["folds"][row["fold"]]
            return truth.score(row | {"cutoff": own_cutoff}, tallied_heatmap(row), cutoffs=curve)

        validated = _scored(job, score, ledger.rows())
        job.metrics |= {"cutoff": cutoffs["dice"], "validation_dice": pooled_dice(validated)}
        self._validation_froc = froc(validated, SizeFilter.OFF, curve)

        sharpnesses = [tally["sharpness"] for tally in tallies]
        all_tissue = [1.0] * len(tallies)  # only windows with tissue were measured
        floor = sharpness_floor(sharpnesses, all_tissue)
        return replace(bundle, cutoffs=cutoffs, sharpness=softest_of_both(floor, parent))

    def score_held_out(self, bundle: Bundle, trials: Sequence[Trial]) -> Report:
        """Write cv/ just as `predict` would from the dataset, and score it just as `evaluate` would."""
        job, study = self.job, self.study
        recipe = study.recipe
        used_for_selection = not study.split.has_test

        output = job.output.below("cv")
        sources = with_tissue_areas(self._sources(study.among(study.scored)), study.datasets)
        ledger, predictions = segment_slides(job, bundle, sources, "Scoring", output)
        slides = predictions.rows
        write_slides(output, require_all(ledger).slides())
        report = replace(predictions.report, describe=methods.sentences)
        write_part(job, "cv/", report, {"used_for_selection": used_for_selection, "seen": bundle.seen.to_json()})
        if recipe.tuned_on:
            job.notes.append(TUNED)

        regions = np.array([row["regions"] for row in study.rows])
        table = fold_table(study.split.names, regions, recipe.classes)
        job.output.write("folds.csv", to_csv(table))

        scored = self._score(SlideResults(output.folder, job.run, recipe, list(slides)))
        scores = score_segments(scored, Target.of(recipe))
        failed = len(slides) - len(scored)
        job.metrics["cv"] = headline(scores) | {"slides_failed": failed}

        unit = "patients" if any(slide["patient_id"] for slide in slides) else "slides"
        whose = held_out_words(unit, used_for_selection)
        sections = [
            scores_section(scores, scored),
            *class_sections(scores.classes),
            validation_section(self._validation_froc, bundle.cutoffs),
            folds_section(table, recipe.classes),
        ]
        is_partial = not any(map(is_mostly_labelled, study.among(study.scored)))
        if is_partial:
            job.metrics["slides_scored_in_part"] = len(scored)
        report = segmenter_report(scores, failed, whose, bool(recipe.tuned_on), trials, sections, is_partial)
        return self._with_comparison(report, study.parent, bundle, sources, scored) if study.parent else report

    def _with_comparison(
        self, report: Report, parent: Bundle, bundle: Bundle, sources: Sequence[Source], after: Sequence[SlideScores]
    ) -> Report:
        """`after` are the scores that the new `bundle` has on `sources`."""
        job, recipe = self.job, self.study.recipe
        if parent.recipe.target != recipe.target or not is_same_resolution(parent.recipe.mpp, recipe.mpp):
            return replace(report, finding=f"{report.finding} {_NOT_COMPARED}")
        before = before_adapting(job.share(parent), bundle)
        output = job.output.below(f"{PRIVATE}/first-model")
        ledger = for_each_slide(job, sources, plan_segmenting(before), "Scoring the first model", output)
        results = SlideResults(output.folder, job.run, parent.recipe, list(require_all(ledger).rows()))
        comparison = compare(self._score(results), after)
        if comparison is None:
            return report
        job.metrics["against_first"] = comparison.to_json()
        has_corrections = any(row["is_framed"] for row in self.study.among(self.study.scored))
        sections = [comparison_section(comparison, has_corrections), *report.sections]
        finding = f"{report.finding} {comparison_words(comparison, has_corrections)}"
        return replace(report, finding=finding, sections=sections)

    def _score(self, results: SlideResults) -> list[SlideScores]:
        truth = self._truth

        def score(slide: Record) -> SlideScores:
            return truth.score(slide, results.heatmap(slide), read_class_map(results, slide))

        return _scored(self.job, score, results.slides)

    @cached_property
    def _leans_on_parent(self) -> bool:
        study = self.study
        return leans_on_parent(study.parent, study.recipe, study.rows, study.split)

    @cached_property
    def _truth(self) -> StoredTruth:
        return StoredTruth(self.study.datasets, self.study.recipe)

    def _crops(self, slides: Sequence[Record]) -> Crops:
        recipe = self.study.recipe
        mosaics = {source.slide_id: labelled_mosaic(source, recipe) for source in self._sources(slides)}
        in_turn = (mosaics[slide["slide_id"]] for slide in slides)
        found = in_order(partial(find_crops, recipe=recipe, unlabelled=self._leans_on_parent), in_turn, usable_cpus())
        return Crops.of(list(found), recipe)

    @cached_property
    def _all_sources(self) -> dict[str, Source]:
        return labelled_sources(self.study.datasets, self.study.recipe)

    def _sources(self, slides: Sequence[Record]) -> list[Source]:
        """In the order in which they are stored."""
        slide_ids = {slide["slide_id"] for slide in slides}
        return [source for slide_id, source in self._all_sources.items() if slide_id in slide_ids]

    def _validation_sources(self) -> list[Source]:
        """Each with the fold that it validates. Those of one shard follow each other, so that it is read once."""
        study = self.study
        sources = []
        for fold in range(study.split.folds):
            validation = study.split.roles(fold)[1]
            for source in self._sources(study.among(validation)):
                sources.append(replace(source, options=source.options | {"fold": fold}))
        return sorted(sources, key=lambda source: str(source.file))


def _cutoff_notes(study: Study, tallies: Sequence[Record], cutoff: float) -> list[str]:
    """Where the validation slides say that a cut-off, or the whole model, means little."""
    target = study.recipe.target
    # The first bin holds the cells that no cut-off calls.
    folds_that_found = {tally["fold"] for tally in tallies if sum(tally["inside"][1:])}
    notes = [
        f"Fold {fold + 1} found no {target} in its validation slides, so its cut-off is 0.5."
        for fold in range(study.split.folds)
        if fold not in folds_that_found
    ]
    dice_of_calling_all = dice_at(tallies, 0)
    if dice_at(tallies, cutoff) < max(_LEAST_USEFUL_DICE, dice_of_calling_all + _LEAST_DICE_GAIN):
        notes.append(
            f"WARNING: on the validation slides the model is hardly better than calling everything {target}. "
            "Train for longer, lower training.learning_rate, or check the annotations."
        )
    return notes


def _scored(job: Job, score: Callable[[Record], SlideScores], slides: Iterable[Record]) -> list[SlideScores]:
    """The scores of those that have any. A finished training is not lost because a dataset's GeoJSON is."""

    def attempt(slide: Record) -> SlideScores | SlideError:
        try:
            return score(slide)
        except SlideError as error:
            return error

    results = list(in_order(attempt, slides, SCORING_THREADS))
    errors = [result for result in results if isinstance(result, SlideError)]
    if errors:
        job.notes.append(f"WARNING: {count(len(errors), 'slide')} could not be scored. {errors[0]}")
    return [result for result in results if not isinstance(result, SlideError)]
