"""The eight ways in which a section can lie on the glass, named for what was done to the map to get the image."""

from dataclasses import dataclass

from raypath.errors import UsageError
from raypath.words import canonical, nearest


@dataclass(frozen=True)
class Orientation:
    name: str
    swapped: bool  # the image's rows are the map's columns
    steps: tuple[int, int]  # which way the map's lines run down the image, and across it: 1 or -1

    @property
    def meaning(self) -> str:
        corner = f"{'top' if self.steps[0] > 0 else 'bottom'} {'left' if self.steps[1] > 0 else 'right'}"
        return f"the map starts at the {corner}, and its rows {'stand upright' if self.swapped else 'lie across'}"

    def then(self, turn: "Orientation") -> "Orientation":
        """How the map lies on an image that is made from this one by `turn`."""
        steps = tuple(turn.steps[axis] * self.steps[axis ^ turn.swapped] for axis in (0, 1))
        return next(one for one in EIGHT if (one.swapped, one.steps) == (self.swapped ^ turn.swapped, steps))


EIGHT = (
    Orientation("as-mapped", False, (1, 1)),
    Orientation("turned-right", True, (1, -1)),
    Orientation("turned-180", False, (-1, -1)),
    Orientation("turned-left", True, (-1, 1)),
    Orientation("mirrored-left-right", False, (1, -1)),
    Orientation("mirrored-top-bottom", False, (-1, 1)),
    Orientation("transposed", True, (1, 1)),
    Orientation("transposed-180", True, (-1, -1)),
)
ORIENTATIONS = tuple(orientation.name for orientation in EIGHT)


def parse_orientation(text: str, where: str = "--orientation") -> str:
    """One of ORIENTATIONS, whatever its case and spacing. Raises UsageError."""
    name = canonical(text).replace("_", "-")
    if name not in ORIENTATIONS:
        raise UsageError(f"{where}: '{text}' is not an orientation. {nearest(name, ORIENTATIONS)}")
    return name


def orientation_named(text: str) -> Orientation:
    return EIGHT[ORIENTATIONS.index(parse_orientation(text))]
