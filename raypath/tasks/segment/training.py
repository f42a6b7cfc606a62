"""A segmenter's part in `run train` and `run tune`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from raypath.errors import SlideError
from raypath.io.tables import to_csv
from raypath.models.bundle import Bundle
from raypath.models.spec import NetworkSpec
from raypath.reports.page import Report
from raypath.reports.trials import Trial, held_out_words
from raypath.runtime.job import Job
from raypath.runtime.per_slide import for_each_slide, require_all, write_slides
from raypath.store.manifest import Source
from raypath.store.output import PRIVATE
from raypath.store.samples import Sample
from raypath.store.shards import Record
from raypath.tasks.networks import NetworkTraining
from raypath.tasks.parts import write_part
from raypath.tasks.segment import methods
from raypath.tasks.segment.class_maps import read_class_map
from raypath.tasks.segment.class_report import class_sections
from raypath.tasks.segment.crops import Crops, find_crops, labelled_mosaic
from raypath.tasks.segment.curves import FrocPoint, froc
from raypath.tasks.segment.cutoffs import choose_cutoffs, dice_at, sensitivity_cutoffs, tallied_heatmap
from raypath.tasks.segment.learner import CropLearner
from raypath.tasks.segment.measures import SizeFilter, SlideScores, pooled_dice
from raypath.tasks.segment.overlap import CUTOFFS
from raypath.tasks.segment.plans import plan_tallying
from raypath.tasks.segment.prediction import segment_slides
from raypath.tasks.segment.prediction_report import fold_table, segments_report
from raypath.tasks.segment.samples import class_numbers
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


class SegmenterTraining(NetworkTraining):
    _validation_froc: Sequence[FrocPoint]  # without the size filter, once the cut-offs are chosen

    def adapted_spec(self, spec: NetworkSpec) -> NetworkSpec:
        return replace(spec, classes=len(self.study.recipe.classes))

    def prepare(self) -> Learner:
        return CropLearner(self._crops(self.study.rows), self.study.teacher)

    def prepare_search(self, samples: Sequence[Sample]) -> Learner:
        return CropLearner(self._crops([sample.row for sample in samples]))

    def calibrate(self, bundle: Bundle) -> Bundle:
        """Choose the cut-offs and the least sharpness on the validation slides, each seen by its own fold's members."""
        job = self.job
        output = job.output.below(f"{PRIVATE}/calibration")
        ledger = for_each_slide(
            job, _validation_sources(self.study), plan_tallying(bundle), "Choosing cut-offs", output
        )
        tallies = list(require_all(ledger).rows(without=["heatmap"]))
        cutoffs = choose_cutoffs(tallies, self.study.split.folds)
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
        return replace(bundle, cutoffs=cutoffs, sharpness=softest_of_both(floor, self.study.parent))

    def score_held_out(self, bundle: Bundle, trials: Sequence[Trial]) -> Report:
        """Write cv/ just as `predict` would from the dataset, and score it just as `evaluate` would."""
        job, study, truth = self.job, self.study, self._truth
        recipe = study.recipe
        used_for_selection = not study.split.has_test

        output = job.output.below("cv")
        sources = with_tissue_areas(_sources(study, study.among(study.scored)), study.datasets)
        ledger, slides = segment_slides(job, bundle, sources, "Scoring", output)
        write_slides(output, require_all(ledger).slides())
        report = replace(segments_report(slides, ledger, recipe), describe=methods.sentences)
        write_part(job, "cv/", report, {"used_for_selection": used_for_selection, "seen": bundle.seen.to_json()})
        if recipe.tuned_on:
            job.notes.append(TUNED)

        regions = np.array([row["regions"] for row in study.rows])
        table = fold_table(study.split.names, regions, recipe.classes)
        job.output.write("folds.csv", to_csv(table))

        results = SlideResults(output.folder, job.run, recipe, slides)
        scored = _scored(
            job, lambda slide: truth.score(slide, results.heatmap(slide), read_class_map(results, slide)), slides
        )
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
        return segmenter_report(scores, failed, whose, bool(recipe.tuned_on), trials, sections)

    @cached_property
    def _truth(self) -> StoredTruth:
        return StoredTruth(self.study.datasets, self.study.recipe)

    def _crops(self, slides: Sequence[Record]) -> Crops:
        recipe = self.study.recipe
        mosaics = {source.slide_id: labelled_mosaic(source, recipe) for source in _sources(self.study, slides)}
        in_turn = (mosaics[slide["slide_id"]] for slide in slides)
        found = in_order(partial(find_crops, recipe=recipe), in_turn, usable_cpus())
        return Crops.of(list(found), recipe)


def _sources(study: Study, slides: Sequence[Record]) -> list[Source]:
    """Each with the recipe's number for every class that its dataset's annotations use."""
    slide_ids = {slide["slide_id"] for slide in slides}
    sources = []
    for dataset in study.datasets:
        numbers = {"classes": class_numbers(dataset, study.recipe)}
        wanted = (source for source in dataset.sources() if source.slide_id in slide_ids)
        sources += [replace(source, options=source.options | numbers) for source in wanted]
    return sources


def _validation_sources(study: Study) -> list[Source]:
    """Each with the fold that it validates. Those of one shard follow each other, so that it is read once."""
    sources = []
    for fold in range(study.split.folds):
        validation = study.split.roles(fold)[1]
        for source in _sources(study, study.among(validation)):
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
