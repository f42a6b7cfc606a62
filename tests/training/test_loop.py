import pytest
import torch

from raypath.training.loop import cosine_rate


def test_the_schedule_is_pytorchs_cosine_annealing_with_warm_restarts():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, T_0=40)
    for step in range(200):
        assert cosine_rate(step, 40, 0.1) == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()
    assert [cosine_rate(step, 40, 0.1) for step in (0, 20, 40)] == pytest.approx([0.1, 0.05, 0.1])
