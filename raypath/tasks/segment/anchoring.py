"""Hold a segmenter to its earlier answers wherever nothing is labelled, so that a few corrections do not undo the rest.

This is Learning without Forgetting (Li and Hoiem 2017). The earlier probabilities are no labels: a network that still
gives them learns nothing from them, and so grows no surer of a mistake that nobody has looked at.
"""

from copy import deepcopy

import torch

from raypath.models.segmenters import Segmenter

# Of a labelled cell, against an unlabelled one. Doubtful regions look like the target, so if a few rejected ones
# weighed as much as all other tissue, the network would learn to find nothing.
_LABEL_WEIGHT = 2
_LEAST_CLASS_SHARE = 0.01  # of the unlabelled cells. A rarer class weighs less, or single cells would steer a step
_BATCH = (0, 2, 3)


class Anchor:
    """A copy of the network as it is now. It is no Module, so that it is neither trained nor saved with its owner."""

    def __init__(self, network: Segmenter, device: torch.device) -> None:
        self.earlier = deepcopy(network).eval().requires_grad_(False)
        self.earlier.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def held(
        self, loss: torch.Tensor, images: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The labels' `loss` joined with the drift, each by the area that it speaks for; and each image's drift."""
        labelled_share = labels.sum(1).mean()
        of_labels, of_anchor = _LABEL_WEIGHT * labelled_share, 1 - labelled_share
        drift = self._drift(images, logits, labels)
        return (of_labels * loss + of_anchor * drift.sum()) / (of_labels + of_anchor), drift

    def _drift(self, images: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Each image's part of the mean divergence. Each class of the earlier answers weighs the same in that mean."""
        earlier_logits, _ = self.earlier.run(images)
        log_earlier = earlier_logits.float().log_softmax(1)
        earlier = log_earlier.exp()
        divergence = (earlier * (log_earlier - logits.log_softmax(1))).sum(1)

        unlabelled = earlier * (1 - labels.sum(1, keepdim=True))
        class_areas = unlabelled.sum(_BATCH, keepdim=True)
        least_area = 1 + _LEAST_CLASS_SHARE * class_areas.sum()
        weights = (unlabelled / class_areas.clamp(min=least_area)).sum(1)
        return (weights * divergence).sum((1, 2)) / weights.sum().clamp(min=1)
