"""What users bring beside their images: masks, and tags for a few validation images."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from unspur import InputError
from unspur.data.images import Item
from unspur.data.layouts import read_data
from unspur.data.masks import read_mask
from unspur.data.rows import Data, Row, Split
from unspur.data.tags import COUNT, read_tags, with_tags, worth_tagging, write_tag_table
from unspur.tracker import Tracker

INSIDE = np.mgrid[:32, :32][0] >= 13


def as_palette():
    image = Image.fromarray(INSIDE.astype(np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("bits.png", Image.fromarray(INSIDE)),
        ("ones.png", Image.fromarray(INSIDE.astype(np.uint8))),
        ("deep.png", Image.fromarray(INSIDE.astype(np.uint16))),
        ("palette.png", as_palette()),
        ("red.png", Image.fromarray((INSIDE[..., None] * [128, 0, 0]).astype(np.uint8))),
        ("cut-out.png", Image.fromarray(np.dstack([np.full((32, 32, 3), 90), 255 * INSIDE]).astype(np.uint8))),
        ("lossy.jpg", Image.fromarray(255 * INSIDE.astype(np.uint8))),
    ],
)
def test_a_mask_reads_the_same_however_it_was_saved(tmp_path, name, image):
    image.save(tmp_path / name)
    assert (np.asarray(read_mask(tmp_path / name)) == 255 * INSIDE).all()


def test_a_benchmarks_outlines_are_read_only_on_request(tmp_path):
    (tmp_path / "metadata.csv").write_text("img_filename,y,split,place,mask\na.jpg,0,0,0,m/a.png\n")
    (tmp_path / "own.txt").write_text("path,label,mask\na.jpg,0,m/a.png\nb.jpg,0,\n")
    assert read_data(tmp_path).rows[0].mask is None
    assert read_data(tmp_path, {"mask": "mask"}).rows[0].mask == tmp_path / "m" / "a.png"
    assert [row.mask for row in read_data(tmp_path / "own.txt").rows] == [tmp_path / "m" / "a.png", None]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=400))
def test_the_images_to_tag_are_distinct_and_start_with_each_classes_rarest(labels):
    labels = torch.tensor(labels)
    rarity = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).float()
    rows = worth_tagging(labels, rarity)
    assert len(rows.unique()) == len(rows) == min(COUNT, len(labels))
    first = rows[: len(labels.unique())]
    assert sorted(rarity[first].tolist()) == sorted(float(rarity[labels == each].max()) for each in labels.unique())


@pytest.mark.parametrize("source", [lambda index: Path(f"{index}.png"), lambda index: Item([], index)])
def test_a_filled_in_table_comes_back_as_groups(tmp_path, source):
    rows = [Row(source(index), "=1+1", split="val") for index in range(3)]
    data, val = Data(rows, ("=1+1",)), Split.of(rows, ("=1+1",))
    write_tag_table(val, torch.tensor([0.0, 2, 1]), tmp_path)
    table = tmp_path / "to_tag.csv"
    header, first, *rest = table.read_text(encoding="utf-8-sig").splitlines()
    assert first.endswith(",'=1+1,")
    table.write_text("\n".join([header, first + " Sea", *rest]).replace(",", ";"))
    tagged = with_tags(val, read_tags(table, data), Tracker())
    assert [tagged.group_of(row) for row in range(3)] == [None, "Sea", None]
    table.write_text("path,group\nelse.png,sea\n")
    with pytest.raises(InputError, match=r"not in the data: .*else\.png"):
        read_tags(table, data)
