"""The frame of every report.html: one file, with its pictures inside it."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from raypath.recipes.load import flatten
from raypath.reports.methods import Describe, caveat, methods, references
from raypath.reports.tables import table

if TYPE_CHECKING:
    from jinja2 import Template

MAX_TABLE_ROWS = 300
_OPEN_PICTURES = 6  # of a longer row, the rest are folded away
_SECRET_KEY = re.compile(r"(?i)(token|passw(or)?d|secret|credentials?|(api|access)_?key)$")
_URI = re.compile(r"(?<=://)(?:[^\s/]*@|[^\s/:]*:\S*@)?([^\s?]*)(?:\?\S*)?")


@dataclass(frozen=True)
class Chart:
    svg: bytes
    png: bytes


@dataclass(frozen=True)
class Original:
    """The JPEG that a picture is a smaller view of, for the reader to save."""

    file_name: str
    content: bytes

    @property
    def uri(self) -> str:
        return f"data:image/jpeg;base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class Picture:
    """A chart, or the bytes of an SVG, a PNG or a JPEG. One with a `name` is also saved under plots/.

    Only one that is `anonymous`, showing no id of a patient, slide or core, goes to MLflow too.
    """

    content: Chart | bytes
    caption: str
    name: str | None = None
    anonymous: bool = False
    original: Original | None = None

    @property
    def formats(self) -> dict[str, bytes]:
        """By file ending. The page shows the first."""
        if isinstance(self.content, Chart):
            return {"svg": self.content.svg, "png": self.content.png}
        if self.content.startswith(b"<svg"):
            return {"svg": self.content}
        if self.content.startswith(b"\x89PNG"):
            return {"png": self.content}
        return {"jpeg": self.content}

    @property
    def size(self) -> int:
        """The bytes that it brings into the page."""
        size = sum(len(content) for content in self.formats.values())
        if self.original:
            size += len(self.original.content)
        return size

    @property
    def uris(self) -> dict[str, str]:
        return {
            ending: f"data:image/{ending.replace('svg', 'svg+xml')};base64,{base64.b64encode(content).decode()}"
            for ending, content in self.formats.items()
        }


@dataclass(frozen=True)
class Section:
    """Pictures are two abreast, unless `small` or `wide`. A section with neither pictures nor rows is left out."""

    title: str
    text: str = ""
    pictures: Sequence[Picture] = ()
    rows: Sequence[Mapping[str, Any]] = ()
    small: bool = False
    table_first: bool = False
    wide: bool = False


@dataclass(frozen=True)
class Report:
    """`methods` is added to the paragraph that `describe` makes of the run. `alerts` stand before the job's notes."""

    title: str
    finding: str
    sections: Sequence[Section]
    methods: str = ""
    alerts: Sequence[str] = ()
    describe: Describe | None = None

    def plot_files(self, anonymous_only: bool = False) -> dict[str, bytes]:
        """The content of each picture that has a name, by its file's name."""
        files = {}
        for section in self.sections:
            for picture in section.pictures:
                if not picture.name or (anonymous_only and not picture.anonymous):
                    continue
                for ending, content in picture.formats.items():
                    files[f"plots/{picture.name}.{ending}"] = content
        return files


def template(name: str) -> "Template":
    """It escapes every value, and takes the logins out of URIs."""
    from jinja2 import Environment, PackageLoader

    loader = PackageLoader(__package__, ".")
    return Environment(loader=loader, autoescape=True, trim_blocks=True, finalize=_without_logins).get_template(name)


def render(report: Report, run: Mapping[str, Any], notes: Sequence[str]) -> str:
    """The page is sent to other people, so it names no tracking server, and no URI keeps its login or query."""
    details = flatten({key: run[key] for key in ("started", "recipe", "versions", "backend") if key in run})
    details |= {"mlflow.run_id": run.get("mlflow", {}).get("run_id")}
    paragraph = f"{methods(run, report.describe)} {report.methods}".strip()
    sections = [section for section in report.sections if section.pictures or section.rows]
    return template("page.html").render(
        report=report,
        sections=[(section, table(section.rows[:MAX_TABLE_ROWS])) for section in sections],
        run=run,
        notes=[*filter(None, [caveat(run)]), *report.alerts, *notes],
        methods=paragraph,
        references=references(paragraph),
        details={key: _setting(key, value) for key, value in details.items() if value not in (None, "", [])},
        open_pictures=_OPEN_PICTURES,
    )


def _setting(key: str, value: Any) -> str:
    if _SECRET_KEY.search(key) and isinstance(value, str):
        return "(hidden)"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _without_logins(value: Any) -> Any:
    return _URI.sub(r"\1", value) if type(value) is str and "://" in value else value
