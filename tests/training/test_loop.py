import numpy as np
import pytest
import torch

from raypath.errors import RaypathError, enough_memory
from raypath.recipes.load import load_recipe
from raypath.recipes.schema import Training
from raypath.training.loop import Objective, cosine_rate, learning_rate, train_epochs
from raypath.training.trial import FitPlan


def test_the_schedule_is_pytorchs_cosine_annealing_with_warm_restarts():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, T_0=40)
    for step in range(200):
        assert cosine_rate(step, 40, 0.1) == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()
    assert [cosine_rate(step, 40, 0.1) for step in (0, 20, 40)] == pytest.approx([0.1, 0.05, 0.1])


def test_decay_is_that_of_keras():
    settings = load_recipe("ambrosini2020").training
    assert [learning_rate(step, 1000, settings) for step in (0, 2000, 60_000)] == pytest.approx(
        [0.01, 0.005, 0.01 / 31]
    )


class Line(torch.nn.Linear):
    def forward(self, x, y):
        errors = (super().forward(x)[:, 0] - y).square()
        return errors.mean(), errors


def fit(checkpoint=None, die_after=None, criteria=lambda epoch, scores: {"": scores["off"]}, **changes):
    """The weight of each kept epoch, the scores reported, and the number of examples drawn."""
    torch.manual_seed(0)
    line, history, drawn = Line(1, 1), [], []

    def example(row, rng):
        drawn.append(row)
        x = rng.normal(size=1).astype(np.float32)
        return x, 3 * x[0]

    def report(scores):
        history.append(scores)
        if len(history) == die_after:
            raise KeyboardInterrupt

    def draw(steps, difficulty, rng):
        return rng.integers(0, 8, (steps, 4))

    objective = Objective(line, 8, draw, example, lambda: {"off": abs(line.weight.item() - 3)}, criteria)
    plan = FitPlan(np.zeros(0), 2, np.zeros(0), np.zeros(0), seed=1, checkpoint=checkpoint)
    settings = Training(**{"epochs": 5, "steps": 4, "batch_size": 4, "learning_rate": 0.1} | changes)
    kept = {epoch: (names, line.weight.item()) for epoch, names in train_epochs(plan, objective, settings, report)}
    return kept, history, len(drawn)


def test_a_training_that_is_cut_short_resumes_to_the_same_end(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "state", die_after=1)
    kept, history, drawn = fit(tmp_path / "state")
    assert (kept, history, drawn + 16) == fit()


def test_each_criterion_keeps_its_epoch_and_one_chosen_twice_is_given_once():
    kept, history, _ = fit(criteria=lambda epoch, scores: {"a": abs(epoch - 2), "b": -epoch, "c": abs(epoch - 2)})
    assert {epoch: names for epoch, (names, _) in kept.items()} == {2: ["a", "c"], 5: ["b"]}
    assert abs(kept[2][1] - 3) == history[1]["off"]


def test_early_stopping():
    assert len(fit(criteria=lambda epoch, scores: {"": epoch}, patience=2)[1]) == 3


def test_a_batch_that_does_not_fit_names_the_setting():
    with pytest.raises(RaypathError, match=r"Lower training\.batch_size"), enough_memory("training.batch_size"):
        torch.empty(2**60, dtype=torch.uint8)
