"""The commands beside `run`."""

import sys
from collections import Counter
from contextlib import suppress

import click

import raypath
from raypath.cli.closing import close, say, show, show_problems
from raypath.cli.run import inputs, slide_mpp, tracking_uri
from raypath.words import count


@click.command()
@click.argument("study", type=click.Choice(["tma", "cribriform"]), default="tma")
@click.option("--out", metavar="DIR", help="Default: raypath-demo, or raypath-demo-cribriform.")
@click.option("--inputs-only", is_flag=True, help="Only write the slides and what goes with them, to practise on.")
@tracking_uri
def demo(study: str, out: str | None, inputs_only: bool, tracking_uri: str | None) -> None:
    """Run the whole pipeline on generated slides."""
    if not out:
        out = "raypath-demo" if study == "tma" else f"raypath-demo-{study}"
    if inputs_only:
        from raypath.jobs.demo import GENERATED, write_inputs

        say(f"The inputs are in {write_inputs(out, study)}. {GENERATED}")
        return
    close(raypath.run_demo(out, study=study, tracking_uri=tracking_uri, on_step=show))


@click.command()
@inputs
@slide_mpp
def inspect(inputs: tuple[str, ...], slide_mpp: float | None) -> None:
    """Show the format, size, resolution and problems of slides, and the files that a job would pass over."""
    from raypath.jobs.inspect import inspect_inputs

    found = inspect_inputs(inputs, slide_mpp)
    slides = found.slides
    width = max(len(slide["slide_id"]) for slide in slides)
    for slide in slides:
        facts = "unreadable"
        if "format" in slide:
            resolution = f"{slide['mpp']:.4g} µm/px" if slide["mpp"] else "no resolution"
            size = f"{slide['width']} × {slide['height']} px"
            facts = f"{slide['format']:14} {size:22} {resolution:14} {count(slide['levels'], 'level')}"
        say(f"{slide['slide_id']:{width}}  {facts}")
        if slide["message"]:
            say(f"  {slide['message']}")
    failed = sum(slide["status"] == "failed" for slide in slides)
    for reason in dict.fromkeys(file.reason for file in found.unread):
        say(f"Passed over: {reason}")
        for file in found.unread:
            if file.reason == reason:
                say(f"  {file.name}")
    for note in found.notes:
        say(f"Note: {note}")
    passed_over = f" {count(len(found.unread), 'file')} passed over." if found.unread else ""
    say(f"{count(len(slides), 'slide')}, {failed:,} with a problem.{passed_over}")
    sys.exit(3 if failed else 0)


@click.command()
@click.argument("source", metavar="MODEL|DATASET")
@click.option(
    "--out",
    metavar="FILE.zip|DIR",
    required=True,
    help="For a model, a new file. For a dataset, a new folder, which gets a folder for each class.",
)
@click.option("--slide", "slides", metavar="ID", multiple=True, help="Only this slide; may be repeated.")
@click.option(
    "--class", "classes", metavar="NAME", multiple=True, help="Only tiles mostly of this class; may be repeated."
)
@click.option("--format", "kind", type=click.Choice(["png", "jpg"]), help="Of tiles. Default: png.")
@click.option("--masks", metavar="DIR", help="Also write each tile's labels there, as PNG.")
@tracking_uri
def export(
    source: str,
    out: str,
    slides: tuple[str, ...],
    classes: tuple[str, ...],
    kind: str | None,
    masks: str | None,
    tracking_uri: str | None,
) -> None:
    """Write a model as one file to share, or the tiles of a dataset as image files."""
    from raypath.jobs.export_model import is_model

    if is_model(source):
        if slides or classes or kind or masks:
            raise click.UsageError(f"{source} is a model. Leave out the options for tiles.")
        raypath.export_model(source, out, tracking_uri=tracking_uri)
        say(f"{out} holds the model and its card, and no patient id. --model and load_model take it.")
        return
    tiles = raypath.export_tiles(
        source, out, slides=slides or None, classes=classes or None, format=kind or "png", masks=masks
    )
    say(f"{count(tiles, 'tile')} written to {out}, and listed in its tiles.csv.")


@click.command()
@click.argument("folder", metavar="DIR")
def status(folder: str) -> None:
    """Show how far the job in an output folder has come."""
    run = raypath.read_status(folder)
    say(f"run {run['job']}, recipe {run['recipe']['name']}, started {run['started']}: {run['state']}")
    slides = run["slides_done"]
    if slides:
        statuses = Counter(slide.status for slide in slides)
        counts = ", ".join(f"{number:,} {name}" for name, number in statuses.items())
        say(f"{len(slides):,} of {count(run['slides'], 'slide')} done: {counts}")
        show_problems([slide for slide in slides if slide.status != "ok"])
    if run["job"] in ("train", "tune"):
        say(f"{count(run['trials_done'], 'trial')} done")
    if run["state"] == "finished":
        say(run["summary"])
    elif run["state"] == "stopped":
        say("Next: run the same command again to resume.")


@click.command()
@click.argument("folder", metavar="[DIR]", required=False)
@click.option("--port", type=click.IntRange(1, 65535), help="Default: any free port.")
@tracking_uri
def ui(folder: str | None, port: int | None, tracking_uri: str | None) -> None:
    """Open MLflow: the store that DIR was logged to, or the default one."""
    from raypath.jobs.ui import mlflow_ui

    with suppress(KeyboardInterrupt), mlflow_ui(folder, tracking_uri, port) as (link, server):
        say(f"MLflow is at\n{link}")
        if sys.stdout.isatty():
            click.launch(link)
        if server:
            say("It has no password, and only this machine can reach it. Press Ctrl-C to stop it.")
            server.wait()


@click.group()
def recipe() -> None:
    """List the built-in recipes, or show one."""


@recipe.command("list")
def list_recipes() -> None:
    """List the built-in recipes and the foundation models."""
    from raypath.recipes.foundation import foundation_models
    from raypath.recipes.load import builtin_names, load_recipe

    for name in builtin_names():
        say(f"{name:16}{load_recipe(name).description}")
    say("\nFoundation models, for --set network.encoder=NAME:")
    for name, model in foundation_models().items():
        tiles = f"{model.size} px at {model.mpp:g} µm/px"
        size = f"{model.million_parameters:>5,}M parameters, {model.width:>5,} features of {tiles}"
        say(f"{name:16}{size}. {model.licence}{'; gated' if model.is_gated else ''}")


@recipe.command("show")
@click.argument("name", metavar="NAME|FILE")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Override a key; the value is YAML.")
def show_recipe(name: str, settings: tuple[str, ...]) -> None:
    """Print every key of a recipe, as YAML that --recipe takes."""
    from raypath.recipes.load import load_recipe, to_yaml

    click.echo(to_yaml(load_recipe(name, settings)), nl=False)
