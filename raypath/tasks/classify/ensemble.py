"""Apply a model's members to cores. Each encoder runs once, however many members and flows use it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from raypath.inference.agreement import CHECKED_TILES, error_if_probabilities_agree
from raypath.inference.backends import Backend
from raypath.inference.members import Ensemble, checked_images
from raypath.inference.views import Encoder, View, encode_views, first_views
from raypath.models.arrays import Array, library_of, on_host
from raypath.models.bundle import Member
from raypath.models.focus import relative_sharpness
from raypath.models.inputs import CorePixels, core_pixels
from raypath.recipes.schema import WITHOUT_RTS
from raypath.store.shards import Record
from raypath.tasks.classify.answers import CoreAnswers, tile_answers
from raypath.tasks.classify.decision import CoreResult, MemberScores, decide, flags, is_settled
from raypath.tasks.classify.preparing import PREPARED, PreparedCore

_BYTES_AT_ONCE = 24_000_000  # of a user's own images
_FIRST_ENCODERS = 2  # of each network, which look at a core before the others are asked
# A core gets no more draws of RTS once, after so many, enough of its tiles lead by so much in every one.
_ROUNDS = ((1, 0.4), (3, 0.2), (6, 0.1))
_MOST_NOVELTY_CHANGE = 0.03  # on average, where the limit is 1. More would flag noticeably more cores


class Model(Ensemble):
    """A trained classifier of cores.

    The first of `flows` fills a core's result columns. If there are more, all go into its `flows` column as JSON.
    """

    def predict(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Class probabilities, of shape (images, classes), for RGB uint8 images at the model's `mpp`.

        Each image is tiled as a core is, and all members vote. There is no RTS.
        """
        spec = self._members[0].spec
        rows: list[np.ndarray] = []
        for batch in _in_batches(core_pixels(image, self.recipe, spec) for image in checked_images(images)):
            cores = [CoreAnswers(self._members, pixels) for pixels in batch]
            self._complete(cores, draws=0)
            rows += map(self._probabilities, cores)
        return np.array(rows).reshape(len(rows), len(self.classes))

    def predict_features(self, features: Sequence[np.ndarray]) -> np.ndarray:
        """As `predict`, for cores of which the one frozen encoder has given the features, each (tiles, width)."""
        cores = [CoreAnswers(self._members) for _ in features]
        joined = {self._members[0].encoder: np.concatenate(features)}
        self._record(cores, [len(own) for own in features], self._members, joined)
        return np.array([self._probabilities(core) for core in cores])

    def _probabilities(self, core: CoreAnswers) -> np.ndarray:
        opinion = self._opinion(core)
        if opinion.learned is not None and self.recipe.decision.rule == "learned":
            return opinion.learned
        return opinion.scores.mean((0, 1))

    def __call__(self, rows: list[Record]) -> list[Record]:
        """From the rows that `preparing.for_model` gives, to rows of results."""
        prepared: dict[int, PreparedCore] = {number: row[PREPARED] for number, row in enumerate(rows) if row[PREPARED]}
        answers = {
            number: CoreAnswers(self._members_of(core.folds), core.pixels, rows[number]["core_id"], self.recipe.rts)
            for number, core in prepared.items()
        }
        self._complete(self._in_doubt(list(answers.values())), self.recipe.rts)
        results = [row | {PREPARED: None, "needs_review": False} for row in rows]
        for number, core in prepared.items():
            results[number] |= self._columns(rows[number], answers[number], core.sharpness, core.exposure)
        return results

    def from_features(
        self, rows: Sequence[Record], features: Sequence[np.ndarray], sharpnesses: Sequence[float | None]
    ) -> list[Record]:
        """The results of cores of which the one frozen encoder has given the features, each (tiles, width)."""
        known = [self._bundle.seen.folds_for(row) for row in rows]
        cores = [CoreAnswers(self._members_of(folds)) for folds, _ in known]
        by_folds = defaultdict(list)
        for number, (folds, _) in enumerate(known):
            by_folds[tuple(folds)].append(number)
        for numbers in by_folds.values():
            members = cores[numbers[0]].members
            joined = {members[0].encoder: np.concatenate([features[number] for number in numbers])}
            tiles = [len(features[number]) for number in numbers]
            self._record([cores[number] for number in numbers], tiles, members, joined)
        return [
            row | self._columns(row, core, sharpness, exposure)
            for row, core, sharpness, (_, exposure) in zip(rows, cores, sharpnesses, known, strict=True)
        ]

    def _members_of(self, folds: Sequence[int]) -> list[Member]:
        return [member for member in self._members if member.fold in folds]

    def _opinion(self, core: CoreAnswers, flow: str | None = None) -> MemberScores:
        return core.of_flow(self._flows[flow or next(iter(self._flows))], self._heads)

    def _columns(self, row: Record, core: CoreAnswers, sharpness: float | None, exposure: str) -> Record:
        recipe, tissue = self.recipe, row["tissue_fraction"]
        relative = relative_sharpness(recipe, sharpness, self._bundle.sharpness)

        def result(opinion: MemberScores, flow: str, draws: int) -> Record:
            decision = decide(opinion, recipe, draws > 0, row["expected_label"])
            raised = flags(recipe, decision.confidence, opinion.novelty, relative, tissue, decision.predicted)
            members = sum(member.network in self._flows[flow] for member in core.members)
            return CoreResult(decision, raised, opinion.novelty, members, draws).columns(recipe)

        results: dict[str, Record] = {}
        for number, flow in enumerate(self._flows):
            opinion = self._opinion(core, flow)
            draws = len(opinion.scores) - 1
            # Where RTS has stopped early, the unchanged view counts as a draw too.
            counted = opinion.scores[1:] if 0 < draws == recipe.rts else opinion.scores
            results[flow] = result(replace(opinion, scores=counted), flow, draws)
            if number == 0 and recipe.rts and len(self._flows) > 1:  # it comes for free, and the paper compares it
                results[flow + WITHOUT_RTS] = result(replace(opinion, scores=opinion.scores[:1]), flow, 0)
        every_flow = json.dumps(results) if len(results) > 1 else None
        return next(iter(results.values())) | {"exposure": exposure, "flows": every_flow}

    def _in_doubt(self, cores: list[CoreAnswers]) -> list[CoreAnswers]:
        """Give cores more members and draws only while they are in doubt, and return those that still are."""
        # Flows are run together to be compared, so none may be cut short.
        if self._exact or len(self._flows) > 1:
            return cores
        for number, (most_draws, lead) in enumerate(_ROUNDS):
            draws = min(most_draws, self.recipe.rts)
            everyone = [core.members for core in cores]
            asked = everyone if number else [_first_members(members) for members in everyone]
            if draws == self.recipe.rts and asked == everyone:
                break
            for core, members in zip(cores, asked, strict=True):
                core.members = members
            self._ask(cores, draws)
            needed_lead = max(lead, self._lead_from_rounding(cores, draws))
            doubtful = []
            for core, members in zip(cores, everyone, strict=True):
                if not is_settled(self._opinion(core), self.recipe, needed_lead, unanimous=True):
                    core.members = members
                    doubtful.append(core)
            cores = doubtful
        return cores

    def _complete(self, cores: list[CoreAnswers], draws: int) -> None:
        """Have every member see every draw; again in fp32 where fewer bits could have decided a core's class."""
        self._ask(cores, draws)
        lead = self._lead_from_rounding(cores, draws)
        if not lead:
            return
        close_calls = [
            core
            for core in cores
            if not all(is_settled(self._opinion(core, flow), self.recipe, lead) for flow in self._flows)
        ]
        for core in close_calls:
            for member in core.members:
                if self._backend(member.encoder).error:
                    del core.given[member.name]
        self._ask(close_calls, draws, fp32=True)

    def _lead_from_rounding(self, cores: list[CoreAnswers], draws: int) -> float:
        """The most that fewer bits could have put one class ahead of another."""
        files = {member.encoder for core in cores for member in core.members}
        error = max((self._backend(file).error for file in files), default=0)
        if self.recipe.decision.rule == "votes" and draws:  # they vote by their mean, in which errors partly cancel
            error /= draws**0.5
        return 2 * error

    def _ask(self, cores: list[CoreAnswers], draws: int, fp32: bool = False) -> None:
        """Add the answers that are missing. Views that the same members have yet to see go together."""
        by_name = {member.name: member for member in self._members}
        for view_number in range(1 + draws):
            waiting = defaultdict(list)
            for core in cores:
                waiting[tuple(member.name for member in core.yet_to_see(view_number))].append(core)
            waiting.pop((), None)
            for names, group in waiting.items():
                members = [by_name[name] for name in names]
                views = [core.view(view_number) for core in group]
                tiles = [view.pixels.tiles for view in views]
                self._record(group, tiles, members, self._features(members, views, fp32))

    def _features(self, members: Sequence[Member], views: Sequence[View], fp32: bool) -> dict[str, Array]:
        """By the file of each encoder that these members use."""
        users = {member.encoder: member for member in members}
        for member in users.values():
            self._check_fewer_bits(member, views)
        encoders = [Encoder(member.spec, self._backend(file, fp32)) for file, member in users.items()]
        return dict(zip(users, encode_views(encoders, views), strict=True))

    def _check_fewer_bits(self, member: Member, views: Sequence[View]) -> None:
        sample = first_views(views, CHECKED_TILES)
        if not sample:
            return

        def error_of(full: Backend, on_trial: Backend) -> float | None:
            features = encode_views([Encoder(member.spec, full), Encoder(member.spec, on_trial)], sample)
            expected, found = (on_host(tile_answers(self._heads[member.head], rows)) for rows in features)
            if np.abs(found[:, -1] - expected[:, -1]).mean() > _MOST_NOVELTY_CHANGE:
                return None
            return error_if_probabilities_agree(expected[:, :-1], found[:, :-1])

        self._try_fewer_bits(member.encoder, error_of)

    def _record(
        self, cores: Sequence[CoreAnswers], tiles: Sequence[int], members: Sequence[Member], features: dict[str, Array]
    ) -> None:
        """`features` are of one more view of each core, which has so many `tiles`."""
        on_device = [tile_answers(self._heads[member.head], features[member.encoder]) for member in members]
        answers = on_host(library_of(on_device[0]).stack(on_device))  # the one wait for the device
        for core, own in zip(cores, np.split(answers, np.cumsum(tiles)[:-1], axis=1), strict=True):
            for member, answer in zip(members, own, strict=True):
                core.given.setdefault(member.name, []).append(answer)


def _in_batches(cores: Iterable[CorePixels]) -> Iterator[list[CorePixels]]:
    batch: list[CorePixels] = []
    size_bytes = 0
    for pixels in cores:
        batch.append(pixels)
        size_bytes += pixels.images.nbytes
        if size_bytes > _BYTES_AT_ONCE:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch


def _first_members(members: Sequence[Member]) -> list[Member]:
    """Those on the first few encoders of each network."""
    files: dict[str, list[str]] = {}
    for network, file in dict.fromkeys((member.network, member.encoder) for member in members):
        files.setdefault(network, []).append(file)
    return [member for member in members if member.encoder in files[member.network][:_FIRST_ENCODERS]]


def by_flow(cores: Sequence[Record]) -> dict[str, list[Record]]:
    """The rows of each flow, where several ran."""
    results = [json.loads(core.get("flows") or "{}") for core in cores]
    names = dict.fromkeys(name for result in results for name in result)
    return {name: [core | result.get(name, {}) for core, result in zip(cores, results, strict=True)] for name in names}
