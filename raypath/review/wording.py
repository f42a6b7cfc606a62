"""A job's advice names its options. In the page, a person does the same in another way."""

import re

_FOR_THE_PAGE = {
    r"Take the --orientation from the block or its drawing: the placement that fits best may be wrong\.": (
        "Choose the placement that agrees with the block or its drawing: the one that fits best may be wrong."
    ),
    r"Check it on the overlay, correct a copy of .* where needed, and give that to --corrections\.": (
        "Check the names of the cores, and confirm them. You can then still add, move and remove cores."
    ),
    r": --core-diameter-mm sets it\.": ".",
    # Teaching takes its encoder from the dataset's recipe, so the setting is of no use to the job that failed.
    r"give its (?:file|folder) with (--set network\.\w+=\w+)\.": (
        r"repeat your `raypath run cores` with \1. Then reload the page."
    ),
}


def for_the_page(message: str) -> str:
    """A job's message, with its advice in terms of the page."""
    for on_command_line, in_page in _FOR_THE_PAGE.items():
        message = re.sub(on_command_line, in_page, message)
    return message
