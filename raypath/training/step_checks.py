"""Faster ways to make a training step. Each is used only if it does what the plain way does, on real batches.

No check leaves a trace in the weights, the optimiser's state or the statistics of batch normalisation.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch

from raypath.inference.engines import Precision
from raypath.models.devices import is_device_full
from raypath.training.graphs import Capture, GraphedStep
from raypath.training.objective import Batch
from raypath.training.step import RunStep, Step

_log = logging.getLogger("raypath")

_LOSS_ERROR = 0.02  # the most that fewer bits may change the loss, as a share of it or of 1, whichever is more
# And the gradient, as a share of its length. Unrelated gradients differ by 1.4. bf16 gives up to 0.1 in the default
# networks, and 0.2 to 0.4 in the random first weights of `se_resnet`, which learns well with it.
_GRADIENT_ERROR = 0.7
# A card sums in no fixed order, so two eager runs differ too. A graph may differ so many times as much, within limits.
_NOISE_FACTOR = 3
_LEAST_TOLERANCE = 0.02
_MOST_TOLERANCE = 0.5  # a graph that misses a batch, a rate or an update is wrong by about 1 or more
_CHECKED_RATES = (1 / 16, 1 / 8)  # of the rate at the capture. Small steps do not magnify that noise


def check_precisions(step: Step, batch: Batch, candidates: Sequence[Precision]) -> None:
    """Give the step the first of the candidates whose loss and gradient are close to those of fp32, or else fp32."""
    try:
        chosen = _first_close_precision(step, batch, candidates)
    except RuntimeError as error:
        if not is_device_full(error):
            raise
        _log.warning("The device has too little memory to check %s against fp32", candidates[0])
        chosen = Precision.FP32
    step.precision = chosen
    step.parts = 1  # fp32 may have needed more than fewer bits do


def _first_close_precision(step: Step, batch: Batch, candidates: Sequence[Precision]) -> Precision:
    images, labels = step.examples(batch)

    def loss_and_gradient(precision: Precision) -> tuple[float, torch.Tensor]:
        step.precision = precision
        with _undone(step), _without_dropout(step.network):
            loss, _ = step.find_gradients(images, labels)
            return loss.item(), _joined(weight.grad for weight in step.network.parameters() if weight.grad is not None)

    exact_loss, exact_gradient = loss_and_gradient(Precision.FP32)
    for precision in candidates:
        loss, gradient = loss_and_gradient(precision)
        loss_error = abs(loss - exact_loss) / max(1, abs(exact_loss))
        gradient_error = _relative_error(gradient, exact_gradient)
        if loss_error <= _LOSS_ERROR and gradient_error <= _GRADIENT_ERROR:
            return precision
        _log.info("%s changes the loss by %.3g and the gradient by %.3g", precision, loss_error, gradient_error)
    return Precision.FP32


def find_parts(step: Step, batch: Batch) -> None:
    """Let the step learn in how many parts a batch fits, while it may still try again."""
    with _undone(step):
        step.find_gradients(*step.examples(batch))


def checked_graph(step: Step, batches: Sequence[Batch], rate: float, capture: Capture) -> RunStep:
    """The step as a graph, if that trains on two `batches` as the step does. Otherwise the step itself."""
    try:
        find_parts(step, batches[0])
        expected = _effects(step, step, batches, rate)
        noise = list(map(_relative_error, _effects(step, step, batches, rate), expected))
        with _undone(step):
            step.set_rate(rate)
            graphed = GraphedStep(step, batches[-1], capture)
        errors = list(map(_relative_error, _effects(graphed, step, batches, rate), expected))
    except Exception:  # not every network can be captured. If the step is at fault, it fails again by itself
        _log.warning("The training step could not be captured as a graph, so it runs without", exc_info=True)
        return step
    tolerances = [min(_MOST_TOLERANCE, _LEAST_TOLERANCE + _NOISE_FACTOR * usual) for usual in noise]
    if all(error <= tolerance for error, tolerance in zip(errors, tolerances, strict=True)):
        return graphed
    _log.warning("A graph of the training step is wrong by %s, over %s, so the step runs without", errors, tolerances)
    return step


def _effects(run: RunStep, step: Step, batches: Sequence[Batch], rate: float) -> list[torch.Tensor]:
    """What a step on each batch gives, and how much the steps together change the weights and the statistics."""
    network = step.network
    statistics = [buffer for buffer in network.buffers() if buffer.is_floating_point()]
    with _undone(step):
        weights_before, statistics_before = _joined(network.parameters()), _joined(statistics)
        torch.manual_seed(0)  # dropout then draws the same in a graph
        outcomes = []
        for batch, share in zip(batches, _CHECKED_RATES, strict=True):
            step.set_rate(share * rate)
            outcomes.append(run(batch))
        losses, hardness = map(_joined, zip(*outcomes, strict=True))
        weights_change = _joined(network.parameters()).sub_(weights_before)
        return [losses, hardness, weights_change, _joined(statistics).sub_(statistics_before)]


@contextmanager
def _undone(step: Step) -> Iterator[None]:
    """Put back all that steps change, into the same tensors, since a graph holds their addresses."""

    def optimiser_state() -> list[torch.Tensor]:
        values = (value for state in step.optimiser.state.values() for value in state.values())
        return [value for value in values if isinstance(value, torch.Tensor)]

    tensors = [*step.network.parameters(), *step.network.buffers(), *optimiser_state()]
    saved = [tensor.detach().clone() for tensor in tensors]
    try:
        yield
    finally:
        step.optimiser.zero_grad()
        with torch.no_grad():
            for tensor in optimiser_state():
                tensor.zero_()  # what the steps have created stays: to SGD and AdamW, 0 is the same as none
            for tensor, before in zip(tensors, saved, strict=True):
                tensor.copy_(before)


@contextmanager
def _without_dropout(network: torch.nn.Module) -> Iterator[None]:
    """A card drops other values in another precision. Batch normalisation stays as in training."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train()
    try:
        yield
    finally:
        network.train()


def _joined(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    """A copy of all their values, in one row."""
    rows = [tensor.detach().flatten() for tensor in tensors]
    return torch.cat(rows) if rows else torch.zeros(0)


def _relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """0 if both are all 0. If either is not finite, it is NaN or infinite, and so within no tolerance."""
    return ((found - expected).norm() / expected.norm().clamp(min=1e-30)).item()
