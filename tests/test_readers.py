import csv
import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layouts import facts, touch_images
from PIL import ExifTags, Image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

from unspur import InputError
from unspur.data.images import decode, inspect
from unspur.data.layouts import read_data
from unspur.data.survey import survey
from unspur.tracker import Tracker

CLEAN = "path,label,group,split\nx/a.png,NA,0,train\nx/b.png,01,1,val\nx/c.png,1,,test\n"


def read(folder, text, **options):
    (folder / "t.csv").write_bytes(text.encode())
    return facts(folder, read_data(folder / "t.csv", options))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        "My photos, 2026\n\n" + CLEAN + ",,,\n\n",
        CLEAN.replace("path,label", "Path,LABEL").replace("val", "Validation"),
        CLEAN.replace(",0,", ",0.0,").replace(",1,", ",1.0,"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    expected = [("x/a.png", "NA", "0", "train"), ("x/b.png", "01", "1", "val"), ("x/c.png", "1", None, "test")]
    assert read(tmp_path, text) == expected


@given(
    st.lists(st.text("abé猫,;|\"' =<", min_size=1, max_size=6).map(str.strip).filter(bool), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(["path", "label", "note"]),
)
def test_any_label_survives_any_dialect(tmp_path_factory, labels, separator, quoting, columns):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, delimiter=separator, quoting=quoting)
    writer.writeheader()
    writer.writerows({"path": "a.png", "label": label, "note": "two\nlines"} for label in labels)
    assert [fact[1] for fact in read(tmp_path_factory.mktemp("t"), text.getvalue())] == labels


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("path,label\n", "lists no images"),
        ("path,species\na.png,cat\n", "no column 'label'.*'species'.*--label-column"),
        ("path,label,label\na.png,cat,dog\n", "more than one column"),
        ("path,label\na.png,cat\nb.png,\n", "Line 3 .* has no label"),
        ("path,label\na.png,cat, tabby\n", "Line 2 .* more cells"),
        ('path,label\na.png,"cat\nb.png,dog\n', "close its quote"),
        ("path,label,split\na.png,cat,1\n", "Line 2 .* split '1'"),
        ("path,label\na.png,cat\nb.png,Cat\n", "'Cat' and 'cat'"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_options_name_other_columns(tmp_path):
    text = "file,species,site\na.png,cat,home\n"
    assert read(tmp_path, text, path="file", label="species", group="site") == [("a.png", "cat", "home", "train")]
    with pytest.raises(InputError, match="no column 'place'"):
        read(tmp_path, text, path="file", label="species", group="place")


def test_a_folder_with_a_faulty_table_is_not_read_as_class_folders(tmp_path):
    touch_images(tmp_path, "images/a.png", "masks/a.png")
    (tmp_path / "labels.csv").write_text("file,label\nimages/a.png,cat\n")
    with pytest.raises(InputError, match="no column 'path'"):
        read_data(tmp_path)


def test_class_folders_ignore_clutter_and_keep_a_class_that_a_split_lacks(tmp_path):
    touch_images(tmp_path, "train/10/a.PNG", "train/2/deep/b.png", "train/1/c.png", "Valid/10/d.png")
    touch_images(tmp_path, "train/1/._c.png", "__MACOSX/train/e.png", "train/.ipynb_checkpoints/f.png")
    data = read_data(tmp_path)
    assert data.classes == ("1", "2", "10")
    assert [(row.label, row.split) for row in data.rows] == [
        ("10", "val"),
        ("1", "train"),
        ("10", "train"),
        ("2", "train"),
    ]


@pytest.mark.parametrize(
    ("names", "cause"), [(["train/a/1.png", "holdout/a/2.png"], "holdout"), (["a/1.png", "2.png"], "outside any class")]
)
def test_images_are_never_passed_over_in_silence(tmp_path, names, cause):
    touch_images(tmp_path, *names)
    with pytest.raises(InputError, match=cause):
        read_data(tmp_path)


def test_datasets_give_names_groups_and_pictures(tmp_path):
    touch_images(tmp_path, "cat/1.png", "dog/2.png")
    assert read_data(Subset(ImageFolder(tmp_path), [1, 0])).classes == ("cat", "dog")
    data = read_data({"val": TensorDataset(torch.full((2, 3, 8, 6), 0.2), torch.tensor([1, 0]), torch.tensor([5, 7]))})
    assert [(row.label, row.group, row.split) for row in data.rows] == [("1", "5", "val"), ("0", "7", "val")]
    picture = decode(data.rows[0].source)
    assert (picture.size, picture.getpixel((0, 0))) == ((6, 8), (51, 51, 51))


def test_a_normalised_dataset_is_refused():
    with pytest.raises(InputError, match="outside 0 to 1"):
        survey(read_data(TensorDataset(torch.full((1, 3, 8, 8), -1.5), torch.tensor([0]))), Tracker())


def test_images_are_read_as_a_viewer_shows_them(tmp_path):
    Image.fromarray(np.array([[0, 32896, 65535]], dtype=np.uint16)).save(tmp_path / "deep.png")
    assert np.asarray(decode(tmp_path / "deep.png"))[0, :, 0].tolist() == [0, 128, 255]
    Image.new("RGBA", (1, 1), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert decode(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("CMYK", (8, 4)).save(tmp_path / "turned.jpg", exif=exif)
    turned = decode(tmp_path / "turned.jpg")
    assert (turned.mode, turned.size, inspect(tmp_path / "turned.jpg")[1]) == ("RGB", (4, 8), (8, 4))


def test_unreadable_images_are_named_together(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
    for name in ("cut.jpg", "cut.png"):
        noise.save(tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-900])
    (tmp_path / "empty.png").touch()
    (tmp_path / "t.csv").write_text("path,label\ncut.jpg,a\ncut.png,a\nempty.png,b\ngone.png,b\n")
    with pytest.raises(InputError, match=r"4 of 4 .*cut.jpg.*cut.png.*empty.png.*gone.png \(no such file\)"):
        survey(read_data(tmp_path), Tracker())


def test_a_class_named_train_is_not_a_split(tmp_path):
    for name in ("bus", "train"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / name / "a.png")
    assert read_data(tmp_path).classes == ("bus", "train")
