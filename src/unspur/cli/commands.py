"""The command line. Each command parses its options, calls the function of the same name, and prints the result."""

import io
import json
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import unspur
from unspur.cli import terminal
from unspur.cli.memory import tune_memory
from unspur.cli.options import (
    Backbone,
    Checkpoint,
    Classes,
    Column,
    Data,
    Device,
    Groups,
    IdColumn,
    ImageSize,
    Labels,
    LooksAt,
    Mean,
    Model,
    Out,
    Preset,
    Pretrained,
    Seed,
    Set,
    Skip,
    Std,
    Unlabelled,
    arguments,
)
from unspur.errors import InputError

app = typer.Typer(
    help="Repair an image classifier that has learned a shortcut.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
sets = typer.Typer(help="Build a data set.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(sets, name="data")


@app.callback()
def start() -> None:
    if "WORLD_SIZE" in os.environ:  # --help should not wait for torch
        from unspur.parallel import processes

        processes.join_processes()
        if not processes.leads():
            logging.getLogger("unspur").setLevel(logging.ERROR)
            sys.stdout = io.StringIO()


@app.command()
def demo(out: Annotated[Path | None, Option(help="By default a new temporary folder.")] = None, seed: Seed = 0) -> None:
    """Plant a shortcut in built-in data, train a small model on it, and repair the model."""
    terminal.show_repair(unspur.demo(out, seed=seed, progress=True))


@app.command()
def train(
    data: Data,
    model: Model,
    out: Out,
    epochs: Annotated[int | None, Option(help="By default 5, or more on a small set.")] = None,
    learning_rate: Annotated[float | None, Option(help="AdamW's peak step size. By default 0.0001 to 0.0003.")] = None,
    batch_size: Annotated[int | None, Option(help="By default 32.")] = None,
    settings: Set = None,
    preset: Preset = None,
    seed: Seed = 0,
    checkpoint: Checkpoint = None,
    classes: Classes = None,
    image_size: ImageSize = None,
    mean: Mean = None,
    std: Std = None,
    path_column: Column = None,
    label_column: Column = None,
    group_column: Column = None,
    split_column: Column = None,
    id_column: IdColumn = None,
    skip_unreadable: Skip = False,
    device: Device = None,
) -> None:
    """Fine-tune a starting model."""
    terminal.show_training(unspur.train(**arguments(locals())))


@app.command()
def audit(
    data: Data,
    model: Model,
    out: Annotated[Path, Option(help="A new or empty folder for the report.")],
    attributes: Annotated[str | None, Option(metavar="A,B,...", help="Columns to test, in place of group.")] = None,
    looks_at: LooksAt = None,
    fail_on: Annotated[
        Literal["shortcut", "doubt"] | None,
        Option(help="Exit with status 3 on a shortcut, or with doubt also if it cannot tell."),
    ] = None,
    mask_column: Column = None,
    seed: Seed = 0,
    checkpoint: Checkpoint = None,
    classes: Classes = None,
    image_size: ImageSize = None,
    mean: Mean = None,
    std: Std = None,
    path_column: Column = None,
    label_column: Column = None,
    group_column: Column = None,
    split_column: Column = None,
    id_column: IdColumn = None,
    skip_unreadable: Skip = False,
    device: Device = None,
) -> None:
    """Test whether a model leans on a shortcut, and show where."""
    result = unspur.audit(**arguments(locals() | {"fail_on": None}))
    terminal.show_audit(result)
    if (fail_on and result.verdict == "shortcut") or (fail_on == "doubt" and result.verdict == "cannot tell"):
        raise typer.Exit(3)


@app.command()
def repair(
    data: Data,
    model: Model,
    out: Out,
    method: Annotated[
        str, Option(help="auto, dac, dfr, jtt, group-dro or another; a wrong name lists them all.")
    ] = "auto",
    looks_at: LooksAt = None,
    groups: Groups = None,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Also train the whole network. Slower, and often better.")
    ] = False,
    unlabelled: Unlabelled = None,
    labels: Labels = None,
    backbone: Backbone = None,
    settings: Set = None,
    preset: Preset = None,
    pretrained: Pretrained = None,
    mask_column: Column = None,
    seed: Seed = 0,
    checkpoint: Checkpoint = None,
    classes: Classes = None,
    image_size: ImageSize = None,
    mean: Mean = None,
    std: Std = None,
    path_column: Column = None,
    label_column: Column = None,
    group_column: Column = None,
    split_column: Column = None,
    id_column: IdColumn = None,
    skip_unreadable: Skip = False,
    device: Device = None,
) -> None:
    """Retrain a model so that it no longer leans on the shortcut."""
    terminal.show_repair(unspur.repair(**arguments(locals())))


@app.command()
def compare(
    data: Data,
    model: Model,
    out: Annotated[Path, Option(help="A new or empty folder, or that of a comparison to go on with.")],
    methods: Annotated[
        str | None, Option(metavar="A,B,...", help="By default all that the data has groups for.")
    ] = None,
    seeds: Annotated[int | None, Option(help="Runs of each method. By default 3.")] = None,
    network_seeds: Annotated[int | None, Option(help="Runs of those that train a whole network, if fewer.")] = None,
    looks_at: LooksAt = None,
    groups: Groups = None,
    unlabelled: Unlabelled = None,
    settings: Set = None,
    preset: Preset = None,
    pretrained: Pretrained = None,
    mask_column: Column = None,
    checkpoint: Checkpoint = None,
    classes: Classes = None,
    image_size: ImageSize = None,
    mean: Mean = None,
    std: Std = None,
    path_column: Column = None,
    label_column: Column = None,
    group_column: Column = None,
    split_column: Column = None,
    id_column: IdColumn = None,
    skip_unreadable: Skip = False,
    device: Device = None,
) -> None:
    """Run several methods on the same data and starting model, and write their table."""
    terminal.show_standings(unspur.compare(**arguments(locals())))


@app.command()
def rerun(
    record: Annotated[Path, Argument(help="The results.json of a repair, or of one run of a comparison.")],
    out: Out,
    data: Annotated[Path | None, Option(help="Where the data is, if it has moved.")] = None,
    model: Annotated[str | None, Option(help="Where the starting model is, if it has moved.")] = None,
    checkpoint: Checkpoint = None,
    groups: Groups = None,
    pretrained: Pretrained = None,
    unlabelled: Unlabelled = None,
    labels: Labels = None,
    backbone: Backbone = None,
    device: Device = None,
) -> None:
    """Make a repair again from its record."""
    terminal.show_repair(unspur.rerun(**locals(), progress=True))


@app.command()
def evaluate(
    data: Data,
    model: Model,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    checkpoint: Checkpoint = None,
    classes: Classes = None,
    image_size: ImageSize = None,
    mean: Mean = None,
    std: Std = None,
    path_column: Column = None,
    label_column: Column = None,
    group_column: Column = None,
    split_column: Column = None,
    id_column: IdColumn = None,
    skip_unreadable: Skip = False,
    device: Device = None,
) -> None:
    """Score a model by group, on the test split or else on validation."""
    result = unspur.evaluate(**arguments(locals() | {"as_json": None}))
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        terminal.show_scores(f"{result.scored_on} images", {"Accuracy": result.scores})


@app.command()
def predict(
    images: Annotated[list[Path], Argument(help="Image files, folders of them, or CSV tables.")],
    model: Model,
    checkpoint: Checkpoint = None,
    classes: Classes = None,
    image_size: ImageSize = None,
    mean: Mean = None,
    std: Std = None,
    path_column: Column = None,
    skip_unreadable: Skip = False,
    device: Device = None,
) -> None:
    """Classify images, and print CSV."""
    terminal.write_predictions(unspur.predict(**arguments(locals())))


@sets.command()
def dominoes(
    out: Annotated[Path, Option(help="A new or empty folder for the images and their table.")],
    correlation: Annotated[float, Option(help="The share of training images whose digit goes with the class.")] = 0.9,
    mnist: Annotated[Path | None, Option(help="A folder that holds MNIST. By default it is downloaded.")] = None,
    cifar: Annotated[Path | None, Option(help="The same for CIFAR-10.")] = None,
    seed: Seed = 0,
) -> None:
    """Stack MNIST's digits above CIFAR-10's vehicles."""
    terminal.show_saved(
        unspur.dominoes(out, correlation=correlation, mnist=mnist, cifar=cifar, seed=seed, progress=True)
    )


def main() -> None:
    log, handler = logging.getLogger("unspur"), logging.StreamHandler()
    handler.setFormatter(terminal.MessageFormatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    tune_memory()
    try:
        app()
    except (InputError, OSError) as error:
        log.error("%s", error)
        sys.exit(1)
