"""Apply a model's members to cores. Each encoder runs once, however many members and flows use it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from raypath.inference.decision import Opinion, decide, flag
from raypath.inference.members import Ensemble, checked_images
from raypath.models.heads import core_probabilities, logits, novelty, softmax
from raypath.models.inputs import core_tiles, resized, sharpness
from raypath.models.transforms import generator_for, jitter
from raypath.store.pixels import decode

Record = dict[str, Any]

WITHOUT_RTS = "-without-RTS"
_PIXELS_AT_ONCE = 15_000_000


@dataclass(frozen=True)
class Look:
    """What encoders made of a core: by their file, features of shape (1 + draws, tiles, width), the first unchanged."""

    folds: Sequence[int]
    exposure: str
    sharpness: float | None
    features: dict[str, np.ndarray] = field(default_factory=dict)


class Model(Ensemble):
    """A trained classifier of cores.

    The first of `flows` fills a core's result columns. If there are more, all go into its `flows` column as JSON.
    """

    def predict(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Class probabilities, of shape (images, classes), for RGB uint8 images at the model's `mpp`.

        Each image is tiled as a core is, and all members vote. There is no RTS.
        """
        every, networks = range(len(self._bundle.seen.trained)), next(iter(self._flows.values()))
        cores = ((image, "", (every, "")) for image in checked_images(images))
        rows = []
        for looks in self._looks(cores, draws=0):
            for opinions in self._opinions(looks):
                opinion = _mean([opinions[network] for network in networks])
                use_learned = opinion.learned is not None and self.recipe.decision.rule == "learned"
                rows.append(opinion.learned if use_learned else opinion.scores.mean((0, 1)))
        return np.array(rows).reshape(len(rows), len(self.classes))

    def __call__(self, cores: list[Record]) -> list[Record]:
        """Add result columns to the rows of present cores. Each gets only the members that its patient is new to."""
        present = [core for core in cores if core["status"] == "present"]
        wanted = ((decode(core["image"]), core["core_id"], self._bundle.seen.folds_for(core)) for core in present)
        waiting = iter(present)
        for looks in self._looks(wanted, self.recipe.rts):
            self.judge(list(islice(waiting, len(looks))), looks)
        return [{"needs_review": False, **core} for core in cores]

    def judge(self, cores: Sequence[Record], looks: Sequence[Look]) -> None:
        """Add result columns to cores whose features are at hand."""
        recipe, floor = self.recipe, self._bundle.sharpness
        for core, look, opinions in zip(cores, looks, self._opinions(looks), strict=True):
            relative = look.sharpness / floor if look.sharpness is not None and floor else None
            results: dict[str, Record] = {}
            for name, networks in self._flows.items():
                opinion = _mean([opinions[network] for network in networks])
                members = sum(one.network in networks and one.fold in look.folds for one in self._members)
                choices = {name: opinion.scores[1:] if recipe.rts else opinion.scores}
                if recipe.rts and len(self._flows) > 1 and not results:  # it comes for free
                    choices[name + WITHOUT_RTS] = opinion.scores[:1]
                for title, scores in choices.items():
                    sampled = bool(recipe.rts) and title == name
                    result = decide(replace(opinion, scores=scores), recipe, sampled, core["expected_label"])
                    results[title] = flag(result, recipe, opinion.novelty, relative, core["tissue_fraction"])
                    results[title]["members"] = members
            core |= next(iter(results.values())) | {"exposure": look.exposure}
            core["flows"] = json.dumps(results) if len(results) > 1 else None

    def _looks(
        self, cores: Iterable[tuple[np.ndarray, str, tuple[Sequence[int], str]]], draws: int
    ) -> Iterator[list[Look]]:
        """Looks at (image, id, (folds, exposure)), in batches, which change nothing: the id seeds the draws."""
        batch: list[tuple[Look, list[np.ndarray]]] = []
        pixels = 0
        for image, core_id, folds in cores:
            tiles, rng = core_tiles(image, self.recipe), generator_for(core_id, "rts")
            tiles += [jitter(tile, rng) for _ in range(draws) for tile in tiles]
            batch.append((Look(*folds, sharpness(image)), tiles))
            if (pixels := pixels + len(tiles) * self.size_px**2) > _PIXELS_AT_ONCE:
                yield self._encode(batch, draws)
                batch, pixels = [], 0
        if batch:
            yield self._encode(batch, draws)

    def _encode(self, batch: list[tuple[Look, list[np.ndarray]]], draws: int) -> list[Look]:
        for encoder, size in {member.encoder: member.spec["size"] for member in self._members}.items():
            folds = {member.fold for member in self._members if member.encoder == encoder}
            if mine := [(look, tiles) for look, tiles in batch if folds.intersection(look.folds)]:
                features = self._backend(encoder)(resized([tile for _, tiles in mine for tile in tiles], size))
                ends = np.cumsum([len(tiles) for _, tiles in mine])
                for (look, _), part in zip(mine, np.split(features, ends[:-1]), strict=True):
                    look.features[encoder] = part.reshape(1 + draws, -1, part.shape[1])
        return [look for look, _ in batch]

    def _opinions(self, looks: Sequence[Look]) -> list[dict[str, Opinion]]:
        """For each core, the mean of each network's members."""
        given: list[dict[str, list[Opinion]]] = [{} for _ in looks]
        for member in self._members:
            head = self._heads[member.head]
            mine = [index for index, look in enumerate(looks) if member.fold in look.folds]
            if not mine:
                continue
            features = [looks[index].features[member.encoder] for index in mine]
            flat = np.concatenate([one.reshape(-1, one.shape[2]) for one in features])
            ends = np.cumsum([one.shape[0] * one.shape[1] for one in features])[:-1]
            parts = zip(np.split(softmax(logits(head, flat)), ends), np.split(novelty(head, flat), ends), strict=True)
            for index, one, (scores, distances) in zip(mine, features, parts, strict=True):
                scores = scores.reshape(*one.shape[:2], -1)
                learned = core_probabilities(head, scores[0]) if "core_weight" in head else None
                opinion = Opinion(scores, float(distances[: one.shape[1]].mean()), learned)
                given[index].setdefault(member.network, []).append(opinion)
        return [{network: _mean(opinions) for network, opinions in networks.items()} for networks in given]


def _mean(opinions: Sequence[Opinion]) -> Opinion:
    if len(opinions) == 1:
        return opinions[0]
    learned = [one.learned for one in opinions if one.learned is not None]
    scores = np.mean([one.scores for one in opinions], 0)
    return Opinion(scores, float(np.mean([one.novelty for one in opinions])), np.mean(learned, 0) if learned else None)


def by_flow(cores: Sequence[Record]) -> dict[str, list[Record]]:
    """The rows of each flow, where several ran."""
    results = [json.loads(core.get("flows") or "{}") for core in cores]
    names = dict.fromkeys(name for result in results for name in result)
    return {name: [core | result.get(name, {}) for core, result in zip(cores, results, strict=True)] for name in names}
