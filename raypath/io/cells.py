"""What a spreadsheet's cell shows, and whether the spreadsheet has spoilt the id that was typed there."""

import datetime
import re

UNCOMPUTED = "a formula without a value"
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|sept|oct|nov|dec|mär|mrz|mai|okt|dez|janv|févr|mars|juin|juil|août|déc"
# Before a number these are more likely a word, as in `Set-12`.
_MONTHS_AFTER_A_DAY = f"{_MONTHS}|avr|ene|abr|ago|dic|gen|mag|giu|lug|set|ott|mrt|mei|maj|fev|out"
_YEAR = r"(\d\d|\d{4})"
_WITH_MONTH = re.compile(
    rf"\d\d?[-./ ]+({_MONTHS_AFTER_A_DAY})\.?([-./ ]+{_YEAR})?|({_MONTHS})\.?[-./ ]+{_YEAR}", re.IGNORECASE
)
_NUMERIC_DATE = re.compile(
    r"(\d{4}-(0\d|1[0-2])-[0-3]\d|[0-3]?\d([./])[0-3]?\d\3\d{4}|[0-3]?\d/[0-3]?\d/\d\d)([T ]\d\d?:\d\d.*)?"
)
_EXPONENT = re.compile(r"\d([.,]\d+)?[Ee]\+\d{2,3}")
_ERROR = re.compile(r"#[A-Z/0]+[!?]|#{3,}")
_EXACT_DIGITS = 15  # a spreadsheet turns later ones into zeros
# A part of a number format: quoted text, an escaped character, a colour or padding (which shows nothing), or a code.
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].|(General|.)', re.DOTALL)
_TEXT_FORMAT = "@"
_DIGIT_PLACES = ("0", "#", "?")


class Cell(str):
    """The value of a workbook's cell, where there is more to know than that text.

    `shown` is how the cell displays it. `became` says what the spreadsheet made of what was typed, if that is lost.
    `is_text` is for a cell in the format Text, which keeps whatever is typed.
    """

    shown: str
    became: str | None
    is_text: bool
    is_percent = False  # a number that is shown times 100

    def __new__(cls, value: str, shown: str | None = None, became: str | None = None, is_text: bool = False) -> "Cell":
        cell = super().__new__(cls, value)
        cell.shown = shown or value
        cell.became = became
        cell.is_text = is_text
        return cell


def from_value(value: object, number_format: str = "General") -> str:
    """The text of a workbook's cell: a `Cell`, unless the text is all there is to it."""
    if isinstance(value, datetime.date):
        return Cell(value.isoformat(), became="a date")
    if isinstance(value, datetime.time | datetime.timedelta):
        return Cell(str(value), became="a time")
    if isinstance(value, bool) or not isinstance(value, int | float):
        text = str(value).strip()
        return Cell(text, is_text=True) if number_format == _TEXT_FORMAT else text
    text = str(int(value)) if float(value).is_integer() else str(value)
    if abs(value) >= 10**_EXACT_DIGITS or re.search(r"[0#]E[+-]", number_format, re.IGNORECASE):
        return Cell(text, became="a rounded number")
    if number_format in ("General", _TEXT_FORMAT):
        return text
    cell = Cell(text, _formatted(value, text, number_format))
    cell.is_percent = any(part[3] == "%" for part in _FORMAT_PART.finditer(number_format))
    return cell


def _formatted(value: float, plain: str, number_format: str) -> str:
    """As formats such as `0000`, `"P"-000` and `0.00` show a number. Thousands get no mark, as that varies."""
    for_positive_numbers = number_format.split(";")[0]
    codes = []  # None for a literal text
    pieces = []  # what each part shows
    for part in _FORMAT_PART.finditer(for_positive_numbers):
        quoted, escaped, code = part.groups()
        codes.append(code)
        if code is None:
            pieces.append(quoted or escaped or "")
        elif code == "General":
            pieces.append(plain)
        else:
            pieces.append("" if code == "," else code)
    shows_number = not {"General", *_DIGIT_PLACES}.isdisjoint(codes)
    if value < 0 or "%" in codes or not shows_number:
        return plain

    point = codes.index(".") if "." in codes else len(codes)
    whole_places = [index for index in range(point) if codes[index] in _DIGIT_PLACES]
    decimal_places = [index for index in range(point, len(codes)) if codes[index] in _DIGIT_PLACES]
    whole, _, fraction = f"{value:.{len(decimal_places)}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(codes[point:].count("0"), "0")  # only a `0` shows a trailing zero

    for index in reversed(whole_places):
        taken = len(whole) if index == whole_places[0] else 1  # the first place takes all digits that are left
        padding = "0" if codes[index] == "0" else ""
        pieces[index] = whole[-taken:] or padding
        whole = whole[:-taken]
    for index in decimal_places:
        pieces[index] = fraction[:1]
        fraction = fraction[1:]
    return "".join(pieces).strip().removesuffix(".")


def shown(cell: str) -> str:
    return cell.shown if isinstance(cell, Cell) else cell


def is_percent(cell: str) -> bool:
    return isinstance(cell, Cell) and cell.is_percent


def spoilt_id(cell: str) -> str | None:
    """Why this cell no longer holds the id that was typed, and the fix; None if it does."""
    became = None
    if isinstance(cell, Cell):
        if cell.is_text:
            return None
        became = cell.became
    if became == UNCOMPUTED:
        return f"'{cell}' is {became}. Open the file in a spreadsheet and save it, which stores the values"
    if _ERROR.fullmatch(cell):
        return f"'{cell}' is what a broken formula or a narrow column shows. Type the id there"
    # A spreadsheet writes no month in capitals, so `MAR-01` was typed so.
    if (_WITH_MONTH.fullmatch(cell) and not cell.isupper()) or _NUMERIC_DATE.fullmatch(cell):
        became = became or "a date"
    elif _EXPONENT.fullmatch(cell):
        became = "a rounded number"
    if not became:
        return None
    return (
        f"'{cell}' looks like {became} that a spreadsheet made of an id. Format the cells as Text, type the ids again "
        "from their source, and save as xlsx"
    )


def cell_name(row: int, column: int) -> str:
    """As a spreadsheet calls it: `B3` for row 2 and column 1, which count from 0."""
    letters = ""
    column += 1
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row + 1}"
