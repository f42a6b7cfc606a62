"""Train the network that finds nuclei, and write it as ONNX.

    python benchmarks/nuclei_training.py raypath/tasks/ihc/nuclei.onnx

It reads only the folder `nuclei` of the real data. `raypath/tasks/ihc/network.py` says what goes in and comes out.
"""

import argparse
import warnings
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from common import real_data
from nuclei_fields import MPP, SIDE, Tissue, field, read_real
from torch import nn
from torch.nn import functional

from raypath.inference.engines import INPUTS
from raypath.tasks.ihc.network import GRID_UM, NETWORK_MPP, network_input
from raypath.tasks.ihc.rays import DIRECTIONS, RAYS
from raypath.tasks.ihc.stains import Stains, density_levels, separate

GLASS = Stains(white=(230, 230, 230))
COMPARTMENT_SHARES = {"nucleus": 0.55, "cytoplasm": 0.17, "membrane": 0.28}
MISSTATED_SHARE = 0.08  # a marker may also stain another compartment than the one that is measured
BATCH = 8
LEARNING_RATE = 6e-3
SMALLEST_UM2 = 6  # less is a sliver at the field's border
PEAK_WIDTH = 0.75  # of a nucleus's own standard deviation
NARROWEST_PEAK_UM = 1.1  # so that a peak cannot fall between the points of the grid
RAY_STEP_UM, LONGEST_RAY_UM = 0.25, 16


@dataclass(frozen=True)
class Example:
    stains: np.ndarray  # the network's input
    peaks: np.ndarray  # on the grid: 1 at a nucleus's centre, and falling to its edge
    owners: np.ndarray  # on the grid: the row of `shapes` that each point lies in
    shapes: np.ndarray  # of each nucleus: x, y, and the logarithm of each ray's length


def layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    """A U-Net at 2, 4 and 8 µm/px. Its widths are multiples of 16, which ONNX Runtime computes fastest."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(layer(3, 16, 4, 2), layer(16, 16))
        self.middle = nn.Sequential(layer(16, 48, stride=2), layer(48, 48))
        self.coarse = nn.Sequential(layer(48, 64, stride=2), layer(64, 64), layer(64, 48, 1))
        self.middle_up = nn.Sequential(layer(48, 48), layer(48, 16, 1))
        self.fine_up = layer(16, 32)
        self.head = nn.Conv2d(32, 3 + RAYS, 1)
        with torch.no_grad():
            self.head.bias.copy_(torch.tensor([-2.5, 0, 0] + [1.3] * RAYS))  # few points are centres; radii near 4 µm

    def forward(self, stains: torch.Tensor) -> torch.Tensor:
        fine = self.fine(stains)
        middle = self.middle(fine)
        middle = self.middle_up(middle + functional.interpolate(self.coarse(middle), scale_factor=2.0))
        return self.head(self.fine_up(fine + functional.interpolate(middle, scale_factor=2.0)))


def grid_points() -> np.ndarray:
    """x and y of each point of the output, in µm."""
    side = round(SIDE * MPP / GRID_UM)
    return (np.indices((side, side), np.float32)[::-1] + 0.5) * GRID_UM


def example(rng: np.random.Generator, real: list[Tissue]) -> Example:
    compartment = rng.choice(list(COMPARTMENT_SHARES), p=list(COMPARTMENT_SHARES.values()))
    image, labels = field(rng, real, compartment)
    shrink = MPP / NETWORK_MPP
    levels = separate(density_levels(image, GLASS), GLASS)
    haematoxylin, dab = (cv2.resize(one, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA) for one in levels)
    is_misstated = rng.random() < MISSTATED_SHARE
    stains = network_input(haematoxylin, dab, dab_is_nuclear=(compartment == "nucleus") != is_misstated)

    areas = np.bincount(labels.ravel())
    y, x = (np.indices(labels.shape) + 0.5) * MPP
    mean_x, mean_y, xx, yy, xy = (
        np.bincount(labels.ravel(), values.ravel()) / areas.clip(1) for values in (x, y, x * x, y * y, x * y)
    )
    covariances = np.array([[xx - mean_x**2, xy - mean_x * mean_y], [xy - mean_x * mean_y, yy - mean_y**2]]).T
    precisions = np.linalg.inv(PEAK_WIDTH**2 * covariances + NARROWEST_PEAK_UM**2 * np.eye(2))
    centres = np.column_stack([mean_x, mean_y])

    step = round(GRID_UM / MPP)
    owners = labels[step // 2 :: step, step // 2 :: step]
    offsets = grid_points().transpose(1, 2, 0) - centres[owners]
    peaks = np.exp(-0.5 * np.einsum("yxi,yxij,yxj->yx", offsets, precisions[owners], offsets))
    peaks *= (owners > 0) & (areas[owners] * MPP**2 >= SMALLEST_UM2)
    shapes = np.column_stack([centres, np.log(ray_lengths(labels, mean_x + 1j * mean_y))])
    return Example(stains.astype(np.float16), peaks.astype(np.float16), owners.astype(np.int16), shapes.astype("f4"))


def ray_lengths(labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    distances = np.arange(RAY_STEP_UM / 2, LONGEST_RAY_UM, RAY_STEP_UM)
    points = (centres[:, None, None] + DIRECTIONS[:, None] * distances) / MPP + (1 + 1j)
    rows, columns = (values.astype(int).clip(0, SIDE + 1) for values in (points.imag, points.real))
    is_inside = np.pad(labels, 1)[rows, columns] == np.arange(len(centres))[:, None, None]
    return (is_inside.sum(axis=2) * RAY_STEP_UM).clip(1)


def loss_of(network: Network, batch: list[Example]) -> torch.Tensor:
    stains = torch.from_numpy(np.stack([one.stains for one in batch])).float()
    peaks = torch.from_numpy(np.stack([one.peaks for one in batch])).float()
    shapes = torch.from_numpy(np.stack([one.shapes[one.owners] for one in batch]))
    shapes[..., :2] -= torch.from_numpy(grid_points()).permute(1, 2, 0)
    with torch.autocast("cpu", torch.bfloat16):
        output = network(stains.contiguous(memory_format=torch.channels_last))
    output = output.permute(0, 2, 3, 1)
    finding = functional.binary_cross_entropy_with_logits(output[..., 0].float(), peaks)
    is_central = peaks > 0.4
    errors = (output[is_central][:, 1:].float() - shapes[is_central]).abs()
    return finding + 0.02 * errors[:, :2].mean() + 0.15 * errors[:, 2:].mean()


def train(examples: list[Example], steps: int, rng: np.random.Generator) -> Network:
    network = Network().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps, pct_start=0.1)
    losses = []
    for step in range(1, steps + 1):
        loss = loss_of(network, [examples[number] for number in rng.integers(len(examples), size=BATCH)])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 500 == 0:
            print(f"step {step}: loss {np.mean(losses[-500:]):.4f}", flush=True)
    return network.eval()


def export(network: Network, file: Path) -> None:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the newer exporter needs onnxscript
        torch.onnx.export(
            network.to(memory_format=torch.contiguous_format),
            (torch.zeros(1, 3, 64, 64),),
            file,
            input_names=[INPUTS[0]],
            dynamic_axes={INPUTS[0]: {2: "height", 3: "width"}},
            opset_version=17,
            dynamo=False,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--fields", type=int, default=2500)
    parser.add_argument("--steps", type=int, default=5000)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    real = read_real(real_data() / "nuclei")
    examples = [example(rng, real) for _ in range(arguments.fields)]
    export(train(examples, arguments.steps, rng), arguments.out)


if __name__ == "__main__":
    main()
