"""One training step, from a batch on the device to new weights. It reads no value back, unless it has a teacher."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from raypath.inference.engines import Precision, rounding
from raypath.models.devices import is_device_full
from raypath.recipes.schema import Training
from raypath.training.objective import Batch, Objective

Outcome = tuple[torch.Tensor, torch.Tensor]  # the loss, and how hard each example was
RunStep = Callable[[Batch], Outcome]


class Step:
    """Calling it makes a step at the rate that was last set. Between calls no weight has a gradient.

    A batch that does not fit the device goes through the network in `parts`, whose gradients are summed. Batch
    normalisation, and a loss that pools its images, then see one part at a time.
    """

    def __init__(
        self, objective: Objective, settings: Training, teacher: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> None:
        self.network = objective.network
        self.optimiser = _optimiser(objective, settings)
        self.precision = Precision.FP32
        self.parts = 1
        self._may_split = True
        self._prepare = objective.prepare
        self._teacher = teacher
        self._runner = objective.network
        self._loss_weight = 1.0

    def __call__(self, batch: Batch) -> Outcome:
        outcome = self.find_gradients(*self.examples(batch))
        self.optimiser.step()
        self.optimiser.zero_grad()
        return outcome

    def set_rate(self, rate: float) -> None:
        for group in self.optimiser.param_groups:
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(group["share"] * rate)
            else:
                group["lr"] = group["share"] * rate

    def examples(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The images and labels. A teacher's answers replace the labels."""
        images, labels = self._prepare(batch)
        if self._teacher:
            labels = torch.from_numpy(self._teacher(images.cpu().numpy())).to(images.device)
        return images, labels

    def find_gradients(self, images: torch.Tensor, labels: torch.Tensor) -> Outcome:
        while True:
            try:
                return self._sum_gradients(images, labels)
            except RuntimeError as error:
                if not self._may_split or self.parts >= len(images) or not is_device_full(error):
                    raise
            self.optimiser.zero_grad()
            self.parts = min(2 * self.parts, len(images))

    def exchange_gradients(self, loss_weight: float) -> None:
        """From now on, average them over the process group. `loss_weight` makes up for unequal shares of a batch."""
        # An encoder's stages past those that are read get no gradient.
        self._runner = DistributedDataParallel(self.network, find_unused_parameters=True)
        self._loss_weight = loss_weight
        self._may_split = False  # an exchange that has begun cannot be begun again

    @contextmanager
    def capturable(self) -> Iterator[None]:
        """For the time that a graph records the step. Adam demands this flag then, and warns of it otherwise."""
        flagged = [group for group in self.optimiser.param_groups if "capturable" in group]
        self._may_split = False  # the graph would hold the failed pass too
        for group in flagged:
            group["capturable"] = True
        try:
            yield
        finally:
            self._may_split = True
            for group in flagged:
                group["capturable"] = False

    def _sum_gradients(self, images: torch.Tensor, labels: torch.Tensor) -> Outcome:
        # What autocast leaves in fp32 may be rounded too.
        of_fp32 = Precision.FP32 if self.precision is Precision.FP32 else Precision.TF32
        losses, hardness = [], []
        parts = zip(images.tensor_split(self.parts), labels.tensor_split(self.parts), strict=True)
        for number, (some_images, some_labels) in enumerate(parts, 1):
            with rounding(of_fp32), self._exchanging(number == self.parts):
                with self._autocast(images.device):
                    loss, hard = self._runner(some_images, some_labels)
                loss = loss.float() * (len(some_images) / len(images))
                (loss * self._loss_weight).backward()
            losses.append(loss.detach())
            hardness.append(hard.detach().float())
        return torch.stack(losses).sum(), torch.cat(hardness)

    def _autocast(self, device: torch.device) -> AbstractContextManager[object]:
        if self.precision is Precision.BF16:
            return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)  # graphs cannot use its cache
        return nullcontext()

    def _exchanging(self, is_last_part: bool) -> AbstractContextManager[object]:
        """Workers exchange once in a step, however many parts each has."""
        if isinstance(self._runner, DistributedDataParallel) and not is_last_part:
            return self._runner.no_sync()
        return nullcontext()


def _optimiser(objective: Objective, settings: Training) -> torch.optim.Optimizer:
    """Where it can be fused, its rates are tensors: a graph would keep a number as it was when captured."""
    pretrained = set(objective.pretrained)
    fresh = [weight for weight in objective.network.parameters() if weight not in pretrained]
    groups: list[dict[str, object]] = [
        {"params": fresh, "share": 1.0},
        {"params": list(objective.pretrained), "share": settings.encoder_rate},
    ]
    fused = objective.device.type in ("cpu", "cuda")
    if fused:
        for group in groups:
            group["lr"] = torch.tensor(settings.learning_rate, dtype=torch.float32, device=objective.device)
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, rate, settings.momentum, weight_decay=decay, fused=fused)
    return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=fused)
