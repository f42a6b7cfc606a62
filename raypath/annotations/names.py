"""Turn the names in an annotation file into class indices."""

import difflib
import json
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from raypath.annotations.base import IGNORE, refused
from raypath.words import canonical, some

Names = tuple[str, ...]  # a shape's own name, then those of the groups around it

SKIP = -1
FRAME = -2  # the shape bounds what is labelled
FRAME_NAME = "Region*"  # QuPath's class for an area to work in
UNCLASSIFIED = "unclassified"
BACKGROUND = "background"
PLACEHOLDER = "<class>"  # in a suggested setting: only the user knows what a name or a value means
_IGNORED = {"ignore": IGNORE, "ignore*": IGNORE}
_FRAME = canonical(FRAME_NAME)
_NOT_LABELS = {"skip": SKIP, _FRAME: FRAME}
_QUPATH = {"ignore*": "ignore", _FRAME: _FRAME}  # its own classes
_DENIALS = {"no", "non", "not"}
_LISTED = 30
_PLAINLY_BACKGROUND = {BACKGROUND, "other", "none", "rest", UNCLASSIFIED}
_MISSPELT = 0.85  # how alike two names are that differ by a letter or two


def _key(name: str) -> str:
    return canonical(unicodedata.normalize("NFC", name))  # macOS may store é as two characters


def is_frame(names: Names) -> bool:
    """Whether a shape is QuPath's `Region*`."""
    return any(_key(name) == _FRAME for name in names)


def names_of(classes: Names, own: str) -> Names:
    """A class counts before a typed name. But a box named `Region*` may have got its class from the drawing tool."""
    return classes if classes and not is_frame((own,)) else (own,)


def is_short_for(key: str, name: str) -> bool:
    """`cribriform` is short for `g4_cribriform`, but `tumor` is not for `non_tumor`."""
    return name.endswith("_" + key) and _DENIALS.isdisjoint(name.removesuffix(key).split("_"))


def _digits(name: str) -> str:
    return "".join(filter(str.isdigit, name))


class Naming:
    """The classes that the user asked for, if any, and their `class_map`."""

    def __init__(self, path: Path, classes: Sequence[str], class_map: Mapping[str, str]) -> None:
        self.path = path
        self.given = tuple(classes)
        self._stated = dict(class_map)
        own = set(map(_key, classes))
        self._map = {name: target for name, target in _QUPATH.items() if name not in own}
        self._map |= {_key(str(name)): _key(target) for name, target in class_map.items()}

    @property
    def is_framing(self) -> bool:
        """Whether `Region*` bounds what is labelled, as it does unless it is mapped."""
        return self._map[_FRAME] == _FRAME

    def assign(self, found: Iterable[Names]) -> tuple[tuple[str, ...], dict[Names, int], list[str]]:
        """The classes, the label (an index, IGNORE, SKIP or FRAME) of each of `found`, and notes.

        Raises SlideError if a name is no class.
        """
        chains = {names: [key for key in map(_key, names) if key] or [UNCLASSIFIED] for names in set(found)}
        classes = self.given or self._discover(chains.values())
        if len(classes) > IGNORE:
            cause = f"{len(classes):,} classes are over the limit of {IGNORE}"
            raise refused(self.path, cause, "Give shapes of one class the same name, or merge names with class_map.")
        index = {**_IGNORED, **{_key(name): label for label, name in enumerate(classes)}}
        labels, notes, unknown = {}, set(), set()
        for names, chain in chains.items():
            own = next((name.strip() for name in names if _key(name)), UNCLASSIFIED)
            # `Fused` in the group `G4` is `g4_fused`; failing that, a subgroup is of its parent's class.
            for key in (chain[0], "_".join(chain[1::-1]), *chain[1:]):
                if (label := self._label(key, index)) is not None:
                    labels[names] = label
                    if key in chain[1:] and key != chain[0]:
                        notes.add(f"'{own}' as '{key}'")
                    break
            else:
                unknown.add(own)
        if unknown:
            everything = sorted({names[0].strip() or UNCLASSIFIED if names else UNCLASSIFIED for names in chains})
            to_fill = self._stated | dict.fromkeys(sorted(unknown)[:_LISTED], PLACEHOLDER)
            example = shlex.quote("class_map=" + json.dumps(to_fill, ensure_ascii=False))
            raise refused(
                self.path,
                f"no class fits {some(map(repr, sorted(unknown)), _LISTED)}",
                f"The names found are {some(everything, _LISTED)}, and the classes are {', '.join(classes)}. "
                f"A box around the part that you outlined is {FRAME_NAME}: with skip, the rest would be background. "
                f"Put a class, {FRAME_NAME}, ignore or skip for each {PLACEHOLDER} in --set {example}",
            )
        inherited = f"These names are no classes, so each took the class of its group: {some(sorted(notes))}."
        remarks = [inherited] if notes else []
        return classes, labels, remarks + self._misspellings({key for chain in chains.values() for key in chain})

    def background_notes(self, labels: Iterable[int]) -> list[str]:
        """Someone whose shapes have the label 0 may not know that the first class fills the rest too."""
        if not self.given or _key(self.given[0]) in _PLAINLY_BACKGROUND or 0 not in labels:
            return []
        return [
            f"The first of the classes is the background, so all that no shape covers is {self.given[0]} too. "
            f"If only the outlined areas are {self.given[0]}, put {BACKGROUND} before it in classes."
        ]

    def _misspellings(self, found: set[str]) -> list[str]:
        """Another slide may have a name that this one lacks, so only a near miss is remarked on."""
        unmapped = sorted(found - self._map.keys() - set(map(_key, self.given)))
        remarks = []
        for name in (name for name in map(str, self._stated) if _key(name) not in found):
            near = difflib.get_close_matches(_key(name), unmapped, 1, _MISSPELT)
            if near and _digits(near[0]) == _digits(name):  # G3 is no slip for G4
                remarks.append(f"class_map has '{name}', which did nothing, as the file's name is '{near[0]}'.")
        return remarks

    def _discover(self, chains: Iterable[list[str]]) -> tuple[str, ...]:
        names = {next((self._map[key] for key in chain if key in self._map), chain[0]) for chain in chains}
        return BACKGROUND, *sorted(names - {BACKGROUND, *_NOT_LABELS, *_IGNORED})

    def _label(self, key: str, index: Mapping[str, int]) -> int | None:
        target = self._map.get(key, key)
        if target in _NOT_LABELS:
            return index.get(target, _NOT_LABELS[target])
        if target in index:
            return index[target]
        tails = [label for name, label in index.items() if self.given and is_short_for(target, name)]
        if len(tails) == 1:
            return tails[0]
        if key in self._map:
            cause = f"class_map turns '{key}' into '{target}', which is no class"
            raise refused(self.path, cause, f"Choose from: {', '.join(self.given)}, ignore, skip.")
        return None
