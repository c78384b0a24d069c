"""The options that commands share, and how their text becomes a function's arguments."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from unspur.errors import InputError

Data = Annotated[Path, Argument(help="A folder of class folders, a table, or a published benchmark's folder.")]
Model = Annotated[str, Option(help="A timm name, torchvision:NAME, a Hugging Face id, or a model folder.")]
Out = Annotated[Path, Option(help="A new or empty folder for the model and its results.")]
Checkpoint = Annotated[Path | None, Option(help="A file of weights for the architecture that --model names.")]
Classes = Annotated[str | None, Option(metavar="A,B,...", help="The class that each output of the model stands for.")]
ImageSize = Annotated[str | None, Option(metavar="N|HxW", help="The size that images are resized to.")]
Mean = Annotated[str | None, Option(metavar="X|R,G,B", help="What is subtracted from pixels that run from 0 to 1.")]
Std = Annotated[str | None, Option(metavar="X|R,G,B", help="What they are then divided by.")]
Column = Annotated[str | None, Option(metavar="NAME", help="The table's name for this column.")]
IdColumn = Annotated[
    str | None, Option(metavar="NAME", help="A column, such as the patient, whose values must not be in two splits.")
]
Skip = Annotated[bool, Option("--skip-unreadable", help="Leave out broken and missing images, and list them.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="[METHOD.]NAME=VALUE", help="Change a setting. Values with commas between are all tried."),
]
Preset = Annotated[
    str | None, Option(help="Published settings: waterbirds, celeba, metashift, metashift-subpopbench or dominoes.")
]
Pretrained = Annotated[str | None, Option(help="The model that methods which train from the start begin with.")]
LooksAt = Annotated[
    Literal["object", "shortcut"] | None,
    Option(help="What the starting model attends to. By default groups decide, or else the object is kept."),
]
Groups = Annotated[Path | None, Option(help="A table of validation images' groups, such as to_tag.csv.")]
Unlabelled = Annotated[
    list[Path] | None,
    Option(metavar="IMAGES", help="Photos from where the model will be used: a folder, a table or a file. Repeatable."),
]
Labels = Annotated[Path | None, Option(help="to_label.csv, filled in. It measures the gain on the unlabelled photos.")]
Backbone = Annotated[
    str | None,
    Option(metavar="siglip|dinov2|MODEL", help="Hand back this encoder under a new head, in place of your network."),
]
Seed = Annotated[int, Option(help="Seeds every random draw.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default a GPU if there is one.")]


def arguments(options: dict[str, Any]) -> dict[str, Any]:
    """A command's options as its function's arguments. Those not given keep the function's defaults."""
    given = {name: value for name, value in options.items() if value is not None}
    columns = {name.removesuffix("_column"): given.pop(name) for name in list(given) if name.endswith("_column")}
    for name in given.keys() & {"classes", "methods", "attributes"}:
        given[name] = [each.strip() for each in given[name].split(",")]
    if "settings" in given:
        given["settings"] = dict(map(_setting, given["settings"]))
    if "image_size" in given:
        size = re.fullmatch(r"(\d+)(?:x(\d+))?", given["image_size"].lower())
        if size is None:
            raise InputError(
                f"--image-size must be like 160, or 64x32 for height and width, not {given['image_size']!r}."
            )
        given["image_size"] = (int(size[1]), int(size[2] or size[1]))
    for name in given.keys() & {"mean", "std"}:
        try:
            given[name] = [float(value) for value in given[name].split(",")]
        except ValueError as error:
            raise InputError(f"--{name} must be like 0.5, or 0.485,0.456,0.406, not {given[name]!r}.") from error
    return given | {"columns": columns, "progress": True}


def _setting(text: str) -> tuple[str, str | list[str]]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes a name and a value, as in epochs=3, not {text!r}.")
    values = [each.strip() for each in value.split(",") if each.strip()]
    return name.strip(), values[0] if len(values) == 1 else values
