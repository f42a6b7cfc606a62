"""The last lines of a command."""

import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from raypath.runtime.job import Outcome
    from raypath.store.ledger import SlideRecord

_MOST_PROBLEMS = 10
_PROBLEMS = {"failed": "Failed", "needs_review": "Needs review", "unscored": "Not scored"}


def say(line: str) -> None:
    """Print a line that may hold the user's text, which must not steer the terminal."""
    click.echo(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", line))


def show_problems(slides: Sequence["SlideRecord"]) -> None:
    for slide in slides[:_MOST_PROBLEMS]:
        say(f"{_PROBLEMS[slide.status]}: {slide.slide_id}: {slide.message}")
    if len(slides) > _MOST_PROBLEMS:
        say(f"… and {len(slides) - _MOST_PROBLEMS:,} more, in slides.csv.")


def show(outcome: "Outcome") -> None:
    show_problems(outcome.problems)
    for note in outcome.notes:
        say(note if note.startswith("WARNING") else f"Note: {note}")
    say(outcome.summary)
    say(f"Report: {outcome.out / 'report.html'}")


def close(outcome: "Outcome") -> None:
    show(outcome)
    if outcome.problems and all(slide.status == "failed" for slide in outcome.problems):
        say("Next: mend what failed, and run the command again. Finished work is kept.")
    else:
        say(f"Next: {outcome.next_command}")
    sys.exit(outcome.exit_status)
