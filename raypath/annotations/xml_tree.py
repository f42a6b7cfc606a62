"""Parse annotation XML into a small tree. Points go straight into arrays, as a file may hold millions."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

import numpy as np

from raypath.annotations.outlines import MAX_NESTING, Points, checked

MAX_ELEMENTS = 2_000_000  # points aside


@dataclass(slots=True)
class Node:
    """An element. `tag` is in lower case."""

    tag: str
    attributes: dict[str, str]
    children: list["Node"] = field(default_factory=list)
    text: str = ""
    numbers: array | None = None  # x, y and order of each point directly within

    def get(self, name: str) -> str:
        return self.attributes.get(name, "").strip()

    def find(self, *tags: str) -> Iterator["Node"]:
        """The elements at the end of a path of tags."""
        for child in self.children:
            if child.tag == tags[0]:
                yield from child.find(*tags[1:]) if tags[1:] else (child,)

    def text_of(self, tag: str) -> str:
        return next((child.text.strip() for child in self.find(tag)), "")

    def points(self, tag: str) -> Points:
        """The points within the child `tag`, in their stated order."""
        rows = np.concatenate([[], *(child.numbers or () for child in self.find(tag))]).reshape(-1, 3)
        return checked(rows[np.argsort(rows[:, 2], kind="stable"), :2])


def number(text: str) -> float:
    """Viewers write numbers in the computer's locale, with a decimal comma but never with grouped thousands."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"the coordinate '{text[:40]}' is not a number") from None


def parse_xml(text: str) -> Node:
    """The root element. Raises ValueError if the text is malformed, declares entities or is past a limit."""
    stack, texts, elements = [Node("", {})], list[str](), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) > MAX_NESTING:
            raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING}")
        stack.append(Node(tag.lower(), attributes))
        texts.clear()

    def end(tag: str) -> None:
        nonlocal elements
        node = stack.pop()
        parent = stack[-1]
        if node.tag in ("coordinate", "vertex", "v"):
            point = number(node.get("X")), number(node.get("Y")), number(node.get("Order") or "0")
        elif node.tag == "point":
            point = number(node.text_of("x")), number(node.text_of("y")), 0
        else:
            node.text = "" if node.children else "".join(texts)
            texts.clear()
            parent.children.append(node)
            elements += parent.tag != "point" or len(parent.children) > 2
            if elements > MAX_ELEMENTS:
                raise ValueError(f"it has over the limit of {MAX_ELEMENTS:,} elements besides points")
            return
        parent.numbers = parent.numbers or array("d")
        parent.numbers.extend(point)

    def doctype(name: str, system: str | None, public: str | None, has_subset: bool) -> None:
        if has_subset or system:
            raise ValueError("it has a DOCTYPE that can declare entities, which no annotation tool writes")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = texts.append, doctype
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise ValueError(f"it is not well-formed XML: {error}") from error
    if not stack[0].children:
        raise ValueError("it holds a point and nothing else")
    return stack[0].children[0]
