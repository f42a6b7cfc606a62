"""What each member has made of a core so far, and the means over members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from raypath.inference.views import View, changed_views
from raypath.models.arrays import Array, as_type, library_of
from raypath.models.bundle import Member
from raypath.models.changes import draw_rts, generator_for
from raypath.models.heads import Head, softmax, summarise
from raypath.models.inputs import CorePixels
from raypath.tasks.classify.decision import MemberScores


@dataclass
class CoreAnswers:
    """`members` are those that count. View 0 is the core as it is, and views 1 to `most_draws` are draws of RTS.

    `given` has, by a member's name, its answer to each view so far: a row of `tile_answers` for each tile.
    """

    members: Sequence[Member]
    pixels: CorePixels | None = None
    core_id: str = ""
    most_draws: int = 0
    given: dict[str, list[np.ndarray]] = field(default_factory=dict)

    def view(self, number: int) -> View:
        assert self.pixels
        return self._draws[number - 1] if number else View(self.pixels)

    def yet_to_see(self, view: int) -> list[Member]:
        return [member for member in self.members if len(self.given.get(member.name, ())) <= view]

    def of_flow(self, networks: Sequence[str], heads: Mapping[str, Head]) -> MemberScores:
        """Each of the flow's networks counts alike, however many members it has."""
        each = [self._of_network(network, heads) for network in networks]
        if len(each) == 1:
            return each[0]
        learned = [opinion.learned for opinion in each if opinion.learned is not None]
        return MemberScores(
            np.mean([opinion.scores for opinion in each], 0),
            float(np.mean([opinion.novelty for opinion in each])),
            np.mean(learned, 0) if learned else None,
        )

    def _of_network(self, network: str, heads: Mapping[str, Head]) -> MemberScores:
        members = [member for member in self.members if member.network == network]
        answers = np.array([self.given[member.name] for member in members])  # (members, views, tiles, classes + 1)
        scores, novelties = answers[..., :-1], answers[:, 0, :, -1]
        layers = [heads[member.head].cores for member in members]
        summaries = summarise(scores[:, 0])
        logits = [
            summary @ layer.weight + layer.bias for layer, summary in zip(layers, summaries, strict=True) if layer
        ]
        learned = softmax(np.array(logits)).mean(0) if logits else None
        return MemberScores(scores.mean(0), float(novelties.mean()), learned)

    @cached_property
    def _draws(self) -> list[View]:
        """Seeded by the core's id, so that batches and workers change nothing."""
        assert self.pixels
        generators = [generator_for(self.core_id, "rts")] * (self.most_draws * len(self.pixels.images))
        return changed_views(self.pixels, draw_rts(self.pixels.side_px, generators))


def tile_answers(head: Head, features: Array) -> Array:
    """For each tile, the probability of each class and then its novelty. They stay on the features' device."""
    head = head.beside(features)
    novelty = as_type(head.novelties(features), "float64")
    return library_of(features).concatenate([softmax(head.logits(features)), novelty[:, None]], 1)
