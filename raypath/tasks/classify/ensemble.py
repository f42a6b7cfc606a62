"""Apply a model's members to cores. Each encoder runs once, however many members and flows use it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from raypath.inference.members import Ensemble, checked_images
from raypath.models.bundle import Member
from raypath.models.heads import softmax
from raypath.models.inputs import core_tiles, resized, sharpness
from raypath.models.transforms import generator_for, jitter
from raypath.recipes.schema import WITHOUT_RTS
from raypath.store.pixels import decode
from raypath.tasks.classify.decision import MemberScores, decide, flag, is_settled

Record = dict[str, Any]

_PIXELS_AT_ONCE = 15_000_000
_FIRST_ENCODERS = 2  # of each network, which look at a core before the others are asked
_RUNGS = ((1, 0.4), (3, 0.2), (6, 0.1))  # after so many draws, the lead that settles a tile's vote


@dataclass
class CoreFeatures:
    """What the encoders of `members` made of a core's `views`: its tiles unchanged, and then each draw of them.

    `features` has an array of shape (views, tiles, width) by each encoder's file.
    """

    members: Sequence[Member]
    exposure: str
    sharpness: float | None
    features: dict[str, np.ndarray] = field(default_factory=dict)
    views: list[list[np.ndarray]] = field(default_factory=list)
    core_id: str = ""


class Model(Ensemble):
    """A trained classifier of cores.

    The first of `flows` fills a core's result columns. If there are more, all go into its `flows` column as JSON.
    """

    def predict(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Class probabilities, of shape (images, classes), for RGB uint8 images at the model's `mpp`.

        Each image is tiled as a core is, and all members vote. There is no RTS.
        """
        looks = (
            CoreFeatures(self._members, "", None, views=[core_tiles(one, self.recipe)])
            for one in checked_images(images)
        )
        rows = []
        for batch in self._in_batches(looks, draws=0):
            self._complete(batch, draws=0)
            for opinion in map(self._of_flow, self._opinions(batch)):
                use_learned = opinion.learned is not None and self.recipe.decision.rule == "learned"
                rows.append(opinion.learned if use_learned else opinion.scores.mean((0, 1)))
        return np.array(rows).reshape(len(rows), len(self.classes))

    def __call__(self, cores: list[Record]) -> list[Record]:
        """Add result columns to the rows of present cores."""
        present = [core for core in cores if core["status"] == "present"]
        done = 0
        for batch in self._in_batches(map(self._prepared, present), self.recipe.rts):
            self._complete(self._unsettled(batch), self.recipe.rts)
            self.judge(present[done : (done := done + len(batch))], batch)
        return [{"needs_review": False, **core} for core in cores]

    def look(self, core: Record, sharpness: float | None) -> CoreFeatures:
        """An empty look, for only the members that the core's patient is new to."""
        folds, exposure = self._bundle.seen.folds_for(core)
        return CoreFeatures(
            [one for one in self._members if one.fold in folds], exposure, sharpness, core_id=core["core_id"]
        )

    def judge(self, cores: Sequence[Record], looks: Sequence[CoreFeatures]) -> None:
        """Add result columns to cores whose features are at hand."""
        recipe, floor = self.recipe, self._bundle.sharpness
        for core, look, opinions in zip(cores, looks, self._opinions(looks), strict=True):
            relative = look.sharpness / floor if look.sharpness is not None and floor else None
            results: dict[str, Record] = {}
            for name, networks in self._flows.items():
                opinion = self._of_flow(opinions, name)
                draws = len(opinion.scores) - 1
                # Where RTS stopped early, the unchanged view is a sample too.
                choices = {name: opinion.scores[1:] if 0 < draws == recipe.rts else opinion.scores}
                if recipe.rts and len(self._flows) > 1 and not results:  # it comes for free
                    choices[name + WITHOUT_RTS] = opinion.scores[:1]
                for title, scores in choices.items():
                    sampled = bool(recipe.rts) and title == name
                    result = decide(replace(opinion, scores=scores), recipe, sampled, core["expected_label"])
                    results[title] = flag(result, recipe, opinion.novelty, relative, core["tissue_fraction"])
                    results[title]["members"] = sum(one.network in networks for one in look.members)
                    results[title]["draws"] = draws * sampled
            core |= next(iter(results.values())) | {"exposure": look.exposure}
            core["flows"] = json.dumps(results) if len(results) > 1 else None

    def _prepared(self, core: Record) -> CoreFeatures:
        image = decode(core["image"])
        return replace(self.look(core, sharpness(image)), views=[core_tiles(image, self.recipe)])

    def _in_batches(self, looks: Iterable[CoreFeatures], draws: int) -> Iterator[list[CoreFeatures]]:
        batch: list[CoreFeatures] = []
        tiles = 0
        for look in looks:
            batch.append(look)
            if (tiles := tiles + len(look.views[0]) * (1 + draws)) * self.size_px**2 > _PIXELS_AT_ONCE:
                yield batch
                batch, tiles = [], 0
        if batch:
            yield batch

    def _unsettled(self, looks: list[CoreFeatures]) -> list[CoreFeatures]:
        """Give cores more draws only while they are in doubt, and return those that still are."""
        # Flows are run together to be compared, so none may be cut short.
        if self._exact or len(self._flows) > 1:
            return looks
        for rung, (draws, lead) in enumerate(_RUNGS):
            voters, draws = [look.members for look in looks], min(draws, self.recipe.rts)
            asked = voters if rung else [_first(members) for members in voters]
            if draws == self.recipe.rts and asked == voters:
                break
            for look, members in zip(looks, asked, strict=True):
                look.members = members
            self._encode(looks, draws)
            doubtful, lead = [], max(lead, self._rounding(looks, draws))
            for look, members, opinions in zip(looks, voters, self._opinions(looks), strict=True):
                if not is_settled(self._of_flow(opinions), self.recipe, lead, unanimous=True):
                    look.members = members
                    doubtful.append(look)
            looks = doubtful
        return looks

    def _rounding(self, looks: list[CoreFeatures], draws: int) -> float:
        """The lead that fewer bits could have given a class. The errors of draws partly cancel, where they count."""
        draws *= self.recipe.decision.rule == "votes"
        errors = [self._backend(file).error for look in looks for file in look.features]
        return 2 * max(errors, default=0) / max(draws, 1) ** 0.5

    def _complete(self, looks: list[CoreFeatures], draws: int) -> None:
        """Have every member see every draw; again in fp32 where fewer bits could have decided a core's class."""
        self._encode(looks, draws)
        if not (lead := self._rounding(looks, draws)):
            return
        close = [
            look
            for look, opinions in zip(looks, self._opinions(looks), strict=True)
            if not all(is_settled(self._of_flow(opinions, name), self.recipe, lead) for name in self._flows)
        ]
        for look in close:
            look.features = {file: one for file, one in look.features.items() if not self._backend(file).error}
        self._encode(close, draws, fp32=True)

    def _encode(self, looks: list[CoreFeatures], draws: int, fp32: bool = False) -> None:
        """Add the features that are missing. A draw is seeded by the core's id, so batches change nothing."""
        for look in (look for look in looks if len(look.views) <= draws):
            rng = generator_for(look.core_id, "rts")
            look.views[1:] = [[jitter(tile, rng) for tile in look.views[0]] for _ in range(draws)]
        for file, size in {member.encoder: member.spec.size for member in self._members}.items():
            mine = [look for look in looks if any(member.encoder == file for member in look.members)]
            wanted = [(look, views) for look in mine if (views := look.views[len(look.features.get(file, ())) :])]
            if wanted:
                tiles = [tile for _, views in wanted for view in views for tile in view]
                features = self._backend(file, fp32)(resized(tiles, size))
                ends = np.cumsum([len(views) * len(views[0]) for _, views in wanted])
                for (look, views), part in zip(wanted, np.split(features, ends[:-1]), strict=True):
                    new = part.reshape(len(views), -1, part.shape[1])
                    look.features[file] = np.concatenate([look.features.get(file, new[:0]), new])

    def _of_flow(self, opinions: dict[str, MemberScores], name: str | None = None) -> MemberScores:
        return _mean([opinions[network] for network in self._flows[name or next(iter(self._flows))]])

    def _opinions(self, looks: Sequence[CoreFeatures]) -> list[dict[str, MemberScores]]:
        """For each core, the mean of each network's members."""
        given: list[dict[str, list[MemberScores]]] = [{} for _ in looks]
        voters = [{member.name for member in look.members} for look in looks]
        for member in self._members:
            head = self._heads[member.head]
            mine = [index for index, names in enumerate(voters) if member.name in names]
            if not mine:
                continue
            features = [looks[index].features[member.encoder] for index in mine]
            flat = np.concatenate([one.reshape(-1, one.shape[2]) for one in features])
            ends = np.cumsum([one.shape[0] * one.shape[1] for one in features])[:-1]
            assert head.novelty
            of_tiles = (softmax(head.logits(flat)), head.novelty.distances(flat))
            parts = zip(*(np.split(values, ends) for values in of_tiles), strict=True)
            for index, one, (scores, distances) in zip(mine, features, parts, strict=True):
                scores = scores.reshape(*one.shape[:2], -1)
                learned = head.core_probabilities(scores[0]) if head.cores else None
                opinion = MemberScores(scores, float(distances[: one.shape[1]].mean()), learned)
                given[index].setdefault(member.network, []).append(opinion)
        return [{network: _mean(opinions) for network, opinions in networks.items()} for networks in given]


def _first(members: Sequence[Member]) -> list[Member]:
    files: dict[str, list[str]] = {}
    for network, file in dict.fromkeys((member.network, member.encoder) for member in members):
        files.setdefault(network, []).append(file)
    return [member for member in members if member.encoder in files[member.network][:_FIRST_ENCODERS]]


def _mean(opinions: Sequence[MemberScores]) -> MemberScores:
    if len(opinions) == 1:
        return opinions[0]
    learned = [one.learned for one in opinions if one.learned is not None]
    scores = np.mean([one.scores for one in opinions], 0)
    return MemberScores(
        scores, float(np.mean([one.novelty for one in opinions])), np.mean(learned, 0) if learned else None
    )


def by_flow(cores: Sequence[Record]) -> dict[str, list[Record]]:
    """The rows of each flow, where several ran."""
    results = [json.loads(core.get("flows") or "{}") for core in cores]
    names = dict.fromkeys(name for result in results for name in result)
    return {name: [core | result.get(name, {}) for core, result in zip(cores, results, strict=True)] for name in names}
