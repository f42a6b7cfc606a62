"""What the page may send, and the limits on it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from raypath.tma.corrections import MAX_CORRECTIONS

MAX_BODY_BYTES = 1_000_000
MAX_COMMENT = 2000
_MAX_NAME = 100
_MAX_CLASS_NAME = 40
_MAX_AT_ONCE = 500
MAX_POINTS = 5000  # of a drawing
_FURTHEST_UM = 1e7  # far beyond any slide
_THINNEST_BRUSH_UM = 0.01

_Coordinate = Annotated[float, Field(ge=-_FURTHEST_UM, le=_FURTHEST_UM, allow_inf_nan=False, strict=True)]
_Point = tuple[_Coordinate, _Coordinate]  # µm from the corner of level 0


def tidy_name(text: str) -> str:
    """Raises ValueError."""
    name = " ".join(text.split())
    if not name or not name.isprintable() or len(name) > _MAX_NAME:
        raise ValueError(f"give a name of 1 to {_MAX_NAME} characters")
    return name


class Signature(BaseModel):
    """Who sent a request, whatever else it holds."""

    reviewer: Annotated[str, AfterValidator(tidy_name)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Signed(_Strict, Signature):
    pass


class CoreAnswer(_Strict):
    """A field that is left out stays as the reviewer last gave it."""

    core_id: str
    label: str | None = None  # None takes the reviewer's class back, and may go with a comment
    comment: Annotated[str, Field(max_length=MAX_COMMENT)] = ""
    how: Literal["single", "page"] = "single"  # `page` if it was accepted with a page of the gallery


class CoreAnswers(Signed):
    answers: Annotated[list[CoreAnswer], Field(min_length=1, max_length=_MAX_AT_ONCE)]


class ScoreAnswer(_Strict):
    """A field that is left out stays as the reviewer last gave it. None takes a figure back."""

    core_id: str
    h_score: Annotated[float, Field(ge=0, le=300, strict=True)] | None = None
    positive_percent: Annotated[float, Field(ge=0, le=100, strict=True)] | None = None
    excluded: bool = False
    comment: Annotated[str, Field(max_length=MAX_COMMENT)] = ""


class ScoreAnswers(Signed):
    answers: Annotated[list[ScoreAnswer], Field(min_length=1, max_length=_MAX_AT_ONCE)]


class ThresholdChoice(Signed):
    """The page makes up `choice_id`, so that a request that comes twice counts once, and undo can name it."""

    marker: int
    choice_id: Annotated[str, Field(min_length=1, max_length=_MAX_NAME)]
    thresholds: list[float] | None = None  # None goes back to the job's
    undone: bool = False


class _OnSlide(Signed):
    """The page makes up `answer_id`, so that a request that comes twice counts once, and undo can name it."""

    slide_id: str
    answer_id: Annotated[str, Field(min_length=1, max_length=_MAX_NAME)]


class RegionClass(_OnSlide):
    region_id: str
    label: str


class Drawing(_OnSlide):
    """The path of a brush, or without `radius_um` the corners of a polygon."""

    label: str
    points: Annotated[list[_Point], Field(min_length=1, max_length=MAX_POINTS)]
    radius_um: Annotated[float, Field(ge=_THINNEST_BRUSH_UM, le=_FURTHEST_UM, allow_inf_nan=False)] | None = None


class CheckedArea(_OnSlide):
    corners: tuple[_Point, _Point] | None  # two opposite ones. None is the whole slide


class Withdrawal(_OnSlide):
    withdrawn: bool  # False restores the answer


class ClassChange(Signed):
    old: str | None = None  # None adds a class
    new: Annotated[str, Field(max_length=_MAX_CLASS_NAME), AfterValidator(tidy_name)] | None = None  # None removes one


class TeachingStep(Signed):
    """`ask` only learns the answers so far. `pause` ends the encoding that `start` began, and `stop` ends a check."""

    step: Literal["ask", "start", "pause", "check", "stop"]


class Reading(Signed):
    crop_id: str
    first: str | None  # None takes the reading back
    second: str | None = None
    confidence: Annotated[int, Field(ge=0, le=4)] | None = None


class SlideEdit(_Strict):
    """Rows of the corrections file, without their slide_id."""

    slide_id: str
    drop: Annotated[list[dict[str, str]], Field(max_length=MAX_CORRECTIONS)] = []
    put: Annotated[list[dict[str, str]], Field(max_length=MAX_CORRECTIONS)] = []


class GridEdit(Signed, SlideEdit):
    """One action. `sections` are what it changes on other slides."""

    sections: Annotated[list[SlideEdit], Field(max_length=_MAX_AT_ONCE)] = []


class NewFolder(Signed):
    folder: Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]+$")]
