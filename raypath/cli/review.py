"""`raypath review`."""

import sys
import time
from contextlib import suppress

import click

import raypath
from raypath.cli.closing import close, say
from raypath.cli.run import tracking_uri


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--export", is_flag=True, help="Write the tables and reports of the answers so far, and start no page.")
@click.option(
    "--reviewer", metavar="NAME", multiple=True, help="Gets a link of their own. Repeat it. Default: the page asks."
)
@click.option("--port", type=click.IntRange(1, 65535), help="Default: any free port.")
@click.option("--annotations", metavar="PATH", help="A folder of annotation files, to show on whole slides.")
@click.option("--corrections", metavar="FILE", help="More corrections, to add to those of the Grids view.")
@click.option("--model", metavar="MODEL", help="Someone else's classifier, which teaching starts from.")
@click.option("--finish", is_flag=True, help="Make a model and results of a dataset's answers, and start no page.")
@click.option("--out", metavar="OUT", help="For --finish: where model/ and results/ go. Default: DIR/finished.")
@tracking_uri
def review(
    folder: str,
    export: bool,
    reviewer: tuple[str, ...],
    port: int | None,
    annotations: str | None,
    corrections: str | None,
    model: str | None,
    finish: bool,
    out: str | None,
    tracking_uri: str | None,
) -> None:
    """Check and correct a job's output in the browser."""
    if finish:
        if export or port or annotations or corrections or reviewer:
            raise click.UsageError("--finish starts no page, so it goes only with --model, --out and --tracking-uri.")
        close(raypath.finish_review(folder, out, model=model, tracking_uri=tracking_uri))
    if out or tracking_uri:
        raise click.UsageError("--out and --tracking-uri go only with --finish.")
    if export:
        if port or annotations or corrections or reviewer or model:
            raise click.UsageError("--export starts no page, so it goes with no other option.")
        done = raypath.export_review(folder)
        for line in (*(f"Note: {note}" for note in done.notes), done.summary, *map(str, done.files)):
            say(line)
        for words in done.commands:
            say(f"Next: {words}")
        return
    serving = raypath.serve_review(
        folder, port=port, reviewer=reviewer, annotations=annotations, corrections=corrections, model=model
    )
    with suppress(KeyboardInterrupt), serving as page:
        for note in page.notes:
            say(f"Note: {note}")
        told = page.links
        if len(told) > 1:
            _tell(told)
        else:
            say(f"The review is at\n{page.link}")
        saved = f"Answers are saved in {page.answers}. " if page.answers else ""
        say(f"{saved}Only this machine can reach the page. Press Ctrl-C to stop it.")
        if sys.stdout.isatty() and len(told) < 2:
            click.launch(page.link)
        while True:
            time.sleep(1)
            links = page.links
            _tell({name: link for name, link in links.items() if told.get(name) != link})
            told = links


def _tell(links: dict[str, str]) -> None:
    for name, link in links.items():
        say(f"The link of {name} is\n{link}")
