"""A job's advice names its options. In the page, a person does the same in another way."""

_FOR_THE_PAGE = {
    "Take the --orientation from the block or its drawing: the placement that fits best may be wrong.": (
        "Choose the placement that agrees with the block or its drawing: the one that fits best may be wrong."
    ),
    "Check it on the overlay, correct a copy of ": "Check it here. To confirm it, put the rows of ",
    " where needed, and give that to --corrections.": (
        ", mended where needed, into review/corrections.csv. Then reload the page, and press Apply."
    ),
    ": --core-diameter-mm sets it.": ".",
    # Teaching takes its encoder from the dataset's recipe, so the setting is of no use to the job that failed.
    "Check the keys under `network`. Without a network connection, give a file with --set network.weights=FILE.": (
        "On a computer that stays offline, repeat your `raypath run cores` with --set network.weights=FILE, and "
        "reload the page."
    ),
}


def for_the_page(message: str) -> str:
    """A job's message, with its advice in terms of the page."""
    for on_command_line, in_page in _FOR_THE_PAGE.items():
        message = message.replace(on_command_line, in_page)
    return message
