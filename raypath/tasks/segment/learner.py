"""How a worker fits a segmenter's members."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from raypath.models.bundle import Bundle
from raypath.recipes.schema import Recipe, Training
from raypath.tasks.segment.crops import Crops
from raypath.tasks.segment.ensemble import Segmenter
from raypath.training.members import start_network
from raypath.training.trial import FitPlan, Fitted, ReportScores

ANCHORED_RATE = 0.25  # of the recipe's learning rate, which is meant for a decoder that knows nothing yet
_FEWEST_STEPS = 4  # of an epoch


@dataclass(frozen=True)
class CropLearner:
    crops: Crops
    teacher: Bundle | None = None
    is_anchored: bool = False

    def fit(self, plan: FitPlan, recipe: Recipe, report: ReportScores) -> Iterator[Fitted]:
        from raypath.tasks.segment.fitting import fit_segmenter

        plan = replace(plan, memory_settings="training.batch_size or training.crop", is_anchored=self.is_anchored)
        if self.is_anchored:
            recipe = recipe.model_copy(update={"training": self._gently(recipe.training, plan)})
        if self.teacher:
            answers = partial(Segmenter(self.teacher, plan.threads).cells, stride=plan.spec.stride)
            plan = replace(plan, teacher=answers)
        return fit_segmenter(plan, recipe, start_network(plan), self.crops, report)

    def _gently(self, settings: Training, plan: FitPlan) -> Training:
        """An epoch is as long as the corrections ask for, however much unlabelled tissue lies around them."""
        labelled = np.count_nonzero(self.crops.is_labelled[self.crops.on(plan.train)])
        steps = max(_FEWEST_STEPS, math.ceil(labelled / settings.batch_size))
        return settings.model_copy(
            update={
                "steps": settings.steps or min(steps, settings.max_steps or steps),
                "learning_rate": settings.learning_rate * ANCHORED_RATE,
            }
        )
