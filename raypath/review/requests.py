"""What the page may send, and the limits on it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MAX_BODY_BYTES = 1_000_000
MAX_COMMENT = 2000
_MAX_AT_ONCE = 500


def _name(text: str) -> str:
    if not (name := " ".join(text.split())) or not name.isprintable():
        raise ValueError("give your name")
    return name


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Signed(_Strict):
    reviewer: Annotated[str, Field(max_length=100), AfterValidator(_name)]


class CoreAnswer(_Strict):
    core_id: str
    label: str | None  # None takes the reviewer's answer back
    comment: Annotated[str, Field(max_length=MAX_COMMENT)] = ""
    how: Literal["single", "page", "undo"] = "single"


class CoreAnswers(Signed):
    answers: Annotated[list[CoreAnswer], Field(min_length=1, max_length=_MAX_AT_ONCE)]


class Reading(Signed):
    crop_id: str
    first: str | None  # None takes the reading back
    second: str | None = None
    confidence: Annotated[int, Field(ge=0, le=4)] | None = None


class GridEdit(Signed):
    """Rows of the corrections file, without their slide_id."""

    slide_id: str
    drop: Annotated[list[dict[str, str]], Field(max_length=_MAX_AT_ONCE)] = []
    put: Annotated[list[dict[str, str]], Field(max_length=_MAX_AT_ONCE)] = []


class NewFolder(Signed):
    folder: Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]+$")]
