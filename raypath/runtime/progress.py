"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from raypath.runtime.metrics import Meter

_LINE_EVERY_S = 15


@contextmanager
def progress(doing: str, total: int, things: str, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number of `things` just finished. `doing` and `things` also label metrics."""
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    bar = Progress(
        SpinnerColumn(),
        TextColumn(doing),
        BarColumn(),
        TextColumn("{task.description}"),
        console=console,
        disable=not console.is_terminal,
        transient=True,
        refresh_per_second=4,
    )
    resumed, started = done, time.monotonic()
    printed = started
    meter = Meter(doing)
    meter.add("planned", things, total - done)

    def state() -> str:
        rate = (done - resumed) / max(time.monotonic() - started, 1e-6)
        left = f", {timedelta(seconds=round((total - done) / rate))} left" if rate and done < total else ""
        speed = f", {rate:,.1f} a second" if rate >= 1 else f", {rate * 60:.1f} a minute" if rate else ""
        return f"{done:,}/{total:,} {things}{speed}{left}"

    def advance(count: int) -> None:
        nonlocal done, printed
        done += count
        meter.add("done", things, count)
        bar.update(task, completed=done, description=state())
        if bar.disable and time.monotonic() - printed > _LINE_EVERY_S and done < total:
            printed = time.monotonic()
            console.print(f"{doing}: {state()}")

    task = bar.add_task(state(), total=total, completed=done)
    bar.start()
    try:
        yield advance
    finally:
        if not bar.disable:
            bar.stop()
    console.print(f"{doing}: {state()}")
