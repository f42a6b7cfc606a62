"""A segmenter's networks: on the windows of any slides, on a user's images, and as a teacher."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np

from raypath.errors import enough_memory
from raypath.extract.work import Rows
from raypath.inference.agreement import error_if_masks_agree, holds_enough_target
from raypath.inference.backends import Backend
from raypath.inference.members import Ensemble, checked_images
from raypath.models.arrays import Array, all_on_host, as_type, library_of, on_host
from raypath.models.heads import Head
from raypath.models.window_batches import WindowBatch, pooled
from raypath.models.windows import STEP_PX, Window, centres, cut_window, enlarged
from raypath.slides.frame import Box
from raypath.store.heatmaps import FULL
from raypath.tasks.segment.messages import MESSAGE, OTHERS_FULL, CutWindow, SegmentedWindow
from raypath.tasks.segment.stitching import members_of, network_weights

_MEMORY_SETTING = "regions.window"
_IMAGE_BYTES_AT_ONCE = 24_000_000  # of the windows of a user's images: as much as a job gives its networks


@dataclass(frozen=True)
class _Started:
    """A batch whose answers may still be on their way, on the device. `files` are those of its networks.

    `values` has the shape (windows, networks, rows, columns), in cells of `stride` px. `novelties` is for each patch.
    `others` is as a `SegmentedWindow` has it, for each window.
    """

    batch: WindowBatch
    files: Sequence[str]
    stride: int
    values: Array
    novelties: Array
    others: Array


class Segmenter(Ensemble):
    """A trained ensemble that outlines regions."""

    def predict(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Probabilities of shape (images, classes, height, width), for RGB uint8 images of one size at `mpp`."""
        answers = []
        waiting: list[tuple[Window, np.ndarray]] = []
        for image in checked_images(images, one_size=True):
            answer = np.zeros((len(self.classes), *image.shape[:2]), np.float32)
            answer[0] = 1  # glass is background
            answers.append(answer)
            for window in self._windows_of(image):
                waiting.append((window, answer))
                if sum(held.image.nbytes for held, _ in waiting) >= _IMAGE_BYTES_AT_ONCE:
                    self._fill_in(waiting)
                    waiting = []
        self._fill_in(waiting)
        return np.array(answers)

    def cells(self, images: np.ndarray, stride: int) -> np.ndarray:
        """The same for each cell of `stride` px, from one pass over images whose sides are multiples of 32."""
        probabilities = self._mean_probabilities(self._put(images))
        if stride >= self._stride:
            return on_host(pooled(probabilities, stride // self._stride))
        zoom = self._stride // stride
        interpolated = partial(cv2.resize, dsize=None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)
        return np.array([[interpolated(cells) for cells in classes] for classes in on_host(probabilities)])

    def __call__(self, rows: Rows) -> Rows:
        """A job's rows, in their order, with each `CutWindow` segmented. Raises RaypathError if memory runs out."""
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for number, row in enumerate(rows):
            cut = row[MESSAGE]
            if isinstance(cut, CutWindow):
                alike[cut.window.image.shape, cut.folds, cut.stride].append(number)
        answers = self._segment([[rows[number][MESSAGE] for number in numbers] for numbers in alike.values()])
        changed = list(rows)
        for numbers, segmented in zip(alike.values(), answers, strict=True):
            for number, window in zip(numbers, segmented, strict=True):
                changed[number] = rows[number] | {MESSAGE: window}
        return changed

    def _segment(self, groups: Sequence[Sequence[CutWindow]]) -> list[list[SegmentedWindow]]:
        """Each group is a batch. All are started before anything is read back, so that the device never runs dry."""
        with enough_memory(_MEMORY_SETTING):
            all_started = [self._start(group) for group in groups]
            all_values = all_on_host([started.values for started in all_started])
            all_novelties = all_on_host([started.novelties for started in all_started])
            all_others = all_on_host([started.others for started in all_started])
            for started, values in zip(all_started, all_values, strict=True):
                self._check_fewer_bits(started, values)

        answers = []
        for index, (group, started) in enumerate(zip(groups, all_started, strict=True)):
            batch, stride = started.batch, started.stride
            own_values = batch.split(all_values[index], stride)
            novelties = batch.split_patches(all_novelties[index])
            others = batch.split(all_others[index], stride)
            segmented = []
            for number, cut in enumerate(group):
                left, top = cut.window.corner
                row, column = top // stride, left // stride
                segmented.append(SegmentedWindow(row, column, own_values[number], novelties[number], others[number]))
            answers.append(segmented)
        return answers

    def _start(self, group: Sequence[CutWindow]) -> _Started:
        folds, stride = group[0].folds, group[0].stride
        weights = network_weights(members_of(self._bundle, folds))
        files = list(weights)
        put = self._backend(files[0]).put
        batch = WindowBatch([cut.window for cut in group], put)
        has_others = self._maps_other_classes
        values, distances = [], []
        mean: Array = 0
        for file, weight in weights.items():
            probabilities, features = self._backend(file).forward(batch.images)
            target = self._kept_target(batch, probabilities, stride)
            values.append(as_type((target * FULL).round(), "uint16"))
            if has_others:
                mean = mean + weight * probabilities
            if novelty := self._head_of[file].beside(features).novelty:
                distances.append(novelty.distances(batch.patch_features(features)))
        library = library_of(batch.images)
        novelties = library.stack(distances).mean(0) if distances else put(np.zeros(0, np.float32))
        others = self._likeliest_others(batch.kept(mean, self._stride, stride)) if has_others else target[:, :0]
        return _Started(batch, files, stride, library.concatenate(values, 1), novelties, as_type(others, "uint8"))

    def _likeliest_others(self, probabilities: Array) -> Array:
        """The background must outweigh the other classes together, or it would win wherever those look alike.

        On glass all probabilities are 0, and it wins.
        """
        library, index = library_of(probabilities), self.recipe.target_index
        background = probabilities[:, 0]
        others = library.concatenate([probabilities[:, 1:index], probabilities[:, index + 1 :]], 1)
        is_other = others.sum(1) > background
        place = (others.argmax(1) + 1) * is_other
        probability = library.where(is_other, library.amax(others, 1), background)
        return library.stack([as_type(place, "uint8"), as_type((probability * OTHERS_FULL).round(), "uint8")], 1)

    def _kept_target(self, batch: WindowBatch, probabilities: Array, stride: int) -> Array:
        index = self.recipe.target_index
        return batch.kept(probabilities[:, index : index + 1], self._stride, stride)

    def _check_fewer_bits(self, started: _Started, values: np.ndarray) -> None:
        """For each network, once: on the first batch in which it has found enough of the target."""

        def error_of(full: Backend, on_trial: Backend) -> float | None:
            outputs = (backend.forward(started.batch.images)[0] for backend in (full, on_trial))
            expected, found = all_on_host([self._kept_target(started.batch, own, started.stride) for own in outputs])
            return error_if_masks_agree(expected, found)

        for number, file in enumerate(started.files):
            if file in self._unchecked and holds_enough_target(values[:, number] / np.float32(FULL)):
                self._unchecked.remove(file)
                self._try_fewer_bits(file, error_of)

    def _windows_of(self, image: np.ndarray) -> Iterator[Window]:
        height, width = image.shape[:2]

        def read(box: Box) -> np.ndarray:
            left, top, right, bottom = box
            return image[top:bottom, left:right]

        only_tile = np.zeros((1, 2), int)
        for centre in centres((width, height), only_tile, max(width, height), self.recipe):
            if window := cut_window(read, (width, height), centre, self.recipe, trim=not self._exact):
                yield window

    def _fill_in(self, waiting: Sequence[tuple[Window, np.ndarray]]) -> None:
        """Write each window's probabilities of all classes into the answer for its image, which comes with it."""
        alike = defaultdict(list)
        for window, answer in waiting:
            alike[window.image.shape].append((window, answer))
        stride = self._stride
        with enough_memory(_MEMORY_SETTING):
            batches = [WindowBatch([window for window, _ in group], self._put) for group in alike.values()]
            all_kept = all_on_host(
                [batch.kept(self._mean_probabilities(batch.images), stride, stride) for batch in batches]
            )
        for group, batch, kept in zip(alike.values(), batches, all_kept, strict=True):
            for (window, answer), cells in zip(group, batch.split(kept, stride), strict=True):
                is_glass = enlarged(~window.segmented, STEP_PX // stride)
                cells[0, is_glass] = 1
                _paste(enlarged(cells, stride), answer, window.corner)

    def _mean_probabilities(self, images: Array) -> Array:
        """Of all members and classes. The images are on the device, and so is the answer."""
        weights = network_weights(self._members)
        return sum(weight * self._backend(file).forward(images)[0] for file, weight in weights.items())

    def _put(self, values: np.ndarray) -> Array:
        return self._backend(self._members[0].encoder).put(values)

    @property
    def _maps_other_classes(self) -> bool:
        return len(self.classes) > 2

    @property
    def _stride(self) -> int:
        """The side of the networks' own cells, in px."""
        return self._members[0].spec.stride

    @cached_property
    def _head_of(self) -> dict[str, Head]:
        """By the file of its network."""
        return {member.encoder: self._heads[member.head] for member in self._members}

    @cached_property
    def _unchecked(self) -> set[str]:
        """The files of the networks that have not been tried with fewer bits."""
        return {member.encoder for member in self._members}


class TargetSegmenter(Segmenter):
    """For a job that reads only the target's heatmap, and so can spare the work on the other classes."""

    _maps_other_classes = False


def _paste(part: np.ndarray, whole: np.ndarray, corner: tuple[int, int]) -> None:
    """Both have the shape (classes, height, width). What passes the edge of `whole` is left out."""
    left, top = corner
    _, height, width = part.shape
    room = whole[:, top : top + height, left : left + width]
    room[:] = part[:, : room.shape[1], : room.shape[2]]
