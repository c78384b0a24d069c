"""Chart attention on the core and on the rest by loss quantile, for pets beside dominoes.

    python benchmarks/attention.py PETS PETS_MODEL DOMINOES DOMINOES_MODEL OUT.png

The core is a pet's outline, and a domino's lower half.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from matplotlib.figure import Figure
from PIL import Image

from unspur.dac.attribution import last_block_maps
from unspur.data.layouts import read_data
from unspur.data.rows import Row, Split
from unspur.engine.runner import Engine
from unspur.models.files import load
from unspur.report.charts import BLUE, ORANGE
from unspur.report.workings import QUANTILES, attention_by_loss
from unspur.tracker import Tracker


def measure(rows: list[Row], model: str) -> list[list[float]]:
    engine = Engine(load(model).classifier, torch.device("cpu"), Tracker())
    train = Split.of(rows, engine.classifier.names)
    return attention_by_loss(engine, train, engine.explained(train.sources, None, last_block_maps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("pets", "pets_model", "dominoes", "dominoes_model", "out"):
        parser.add_argument(name)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lower_half, mask = Image.new("L", (32, 64)), Path(folder, "mask.png")
        lower_half.paste(255, (0, 32, 32, 64))
        lower_half.save(mask)
        pets = read_data(options.pets, {"mask": "mask"}).part("train")
        dominoes = [replace(row, mask=mask) for row in read_data(options.dominoes).part("train")]
        curves = {
            ("pets", "pet", "background"): measure(pets, options.pets_model),
            ("dominoes", "vehicle", "digit"): measure(dominoes, options.dominoes_model),
        }
    figure = Figure((8, 3), layout="constrained")
    for axes, ((title, core, rest), lines) in zip(figure.subplots(1, 2, sharey=True), curves.items(), strict=True):
        print(title, *(" ".join(f"{value:.2f}" for value in line) for line in lines), sep="\n  ")
        axes.plot(range(1, QUANTILES + 1), lines[0], "o-", color=BLUE, label=f"Core: the {core}")
        axes.plot(range(1, QUANTILES + 1), lines[1], "s--", color=ORANGE, label=f"Shortcut: the {rest}")
        axes.set(title=title, xlabel="Fifth of the loss, lowest first", xticks=range(1, QUANTILES + 1), ylim=(0, 1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    figure.axes[0].set_ylabel("Attention per pixel")
    figure.savefig(options.out, dpi=110)


if __name__ == "__main__":
    main()
