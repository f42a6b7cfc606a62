"""What the slides that share a map say about each other.

A map belongs to one block. So its slides get patients only if all look like sections of one block, or look like a slide
that a person has confirmed. Among sections of one block, one that is settled settles the others.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from raypath.tma.orientation import orientation_named
from raypath.tma.sections import Match, Place, Section, Standing, match_sections


@dataclass(frozen=True)
class Objection:
    """Why a slide cannot be settled, however well it fits."""

    reason: str


@dataclass(frozen=True)
class Lead:
    """How the map lies on a slide, going by the settled section `leader`. `places` is by the name of the core."""

    leader: str
    orientation: str
    places: tuple[tuple[str, Place], ...]
    confirmed: bool


Verdict = Objection | Lead


def judge_block(sections: Mapping[str, Section], is_vouched: bool = False) -> dict[str, Verdict]:
    """By slide id. A slide has no verdict if what it shows by itself stands.

    `is_vouched` says that the manifest calls the slides one block, and that each is settled by itself. Then they need
    not look alike, if they are too small to show it.
    """
    if len(sections) < 2:
        return {}
    ranked = sorted(sections, key=lambda slide_id: (-sections[slide_id].standing, slide_id))
    confirmed = [slide_id for slide_id in ranked if sections[slide_id].standing == Standing.CONFIRMED]
    leaders = confirmed or ranked[:1]
    leads = dict(_spread(sections, leaders, [slide_id for slide_id in ranked if slide_id not in leaders]))
    strangers = [slide_id for slide_id in ranked if slide_id not in leads and slide_id not in leaders]
    if is_vouched and not any(section.is_telling for section in sections.values()):
        strangers = []
    if confirmed:
        reason = f"This map is confirmed for {confirmed[0]}, and this slide does not look like a section of that block."
        followers = {key: lead for key, lead in leads.items() if lead}
        return followers | dict.fromkeys(strangers, Objection(reason))
    if objection := _objection(sections, leaders[0], leads, strangers):
        return dict.fromkeys(ranked, Objection(objection))
    return {key: lead for key, lead in leads.items() if lead and sections[key].places is None}


def _objection(
    sections: Mapping[str, Section], leader: str, leads: Mapping[str, Lead | None], strangers: list[str]
) -> str | None:
    """Why none of these slides can be settled before a person has confirmed one."""
    if strangers and not any(section.is_telling for section in sections.values()):
        return (
            f"{leader} and {strangers[0]} have one map, and their cores are too few or too evenly set to show that "
            "they are sections of one block. Confirm each slide of this map, and give other blocks their own."
        )
    if strangers:
        return (
            f"{leader} and {strangers[0]} have one map, but do not look like sections of one block. "
            "Give each block its own map, or confirm the slides that this map belongs to."
        )
    for slide_id, lead in leads.items():
        section = sections[slide_id]
        if lead and section.standing == Standing.CONTRADICTS_MAP:
            return f"{slide_id} has a core where the map has a blank, and is a section of one block with {leader}."
        own = dict(zip(section.names, section.places or [], strict=False))
        if lead and any(place and own.get(name) not in (None, place) for name, place in lead.places):
            return (
                f"{leader} and {slide_id} are sections of one block, but would give the same punch different patients. "
                "If an orientation is given, it is wrong for one of them."
            )
    return None


def _spread(
    sections: Mapping[str, Section], leaders: list[str], others: list[str]
) -> Iterator[tuple[str, Lead | None]]:
    """The `others` that match a leader, or a slide that does. They get a lead if the leader is settled.

    A section from deep in the block may resemble only its neighbours.
    """
    reached = [(slide_id, _own_lead(slide_id, sections[slide_id])) for slide_id in leaders]
    while reached and others:
        slide_id, lead = reached.pop(0)
        matches = {other: match_sections(sections[slide_id], sections[other]) for other in others}
        others = [other for other, match in matches.items() if not match]
        for other, match in matches.items():
            if match:
                reached.append((other, lead and _passed_on(lead, sections[slide_id], sections[other], match)))
                yield reached[-1]


def _own_lead(slide_id: str, section: Section) -> Lead | None:
    if section.places is None or section.orientation is None:
        return None
    places = tuple(zip(section.names, section.places, strict=True))
    return Lead(slide_id, section.orientation, places, section.standing == Standing.CONFIRMED)


def _passed_on(lead: Lead, first: Section, second: Section, match: Match) -> Lead:
    known = dict(lead.places)
    pairs = ((first.names[ours], second.names[theirs]) for ours, theirs in match.pairs)
    places = tuple((theirs, known[ours]) for ours, theirs in pairs if ours in known)
    return Lead(lead.leader, orientation_named(lead.orientation).then(match.turn).name, places, lead.confirmed)
