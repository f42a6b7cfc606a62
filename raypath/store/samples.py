"""What a model learns from."""

from dataclasses import dataclass
from typing import Any

from raypath.store.shards import Record


@dataclass(frozen=True)
class Sample:
    """A core or a slide. `row` is what its dataset holds of it, without pixels, and `label` is a class's number.

    `identity` changes with anything that would change a training on it.
    """

    row: Record
    label: int
    identity: list[Any]

    @property
    def slide_id(self) -> str:
        return self.row["slide_id"]

    @property
    def patient_id(self) -> str | None:
        return self.row["patient_id"]
