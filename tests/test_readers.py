import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layouts import facts, touch_images
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

from unspur import InputError
from unspur.data.images import decode
from unspur.data.layouts import read_data
from unspur.data.rows import Split
from unspur.data.survey import survey
from unspur.tracker import Tracker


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


def test_a_class_named_train_is_not_a_split(tmp_path):
    for name in ("bus", "train"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / name / "a.png")
    assert read_data(tmp_path).classes == ("bus", "train")


CLEAN = ["train/a/1.jpg", "train/b/2.jpg", "train/c/3.jpg", "val/a/4.jpg", "val/c/5.jpg"]
LITTER = [".DS_Store", "._x.jpg", "__MACOSX/a/x.jpg", ".ipynb_checkpoints/x.jpg", "Thumbs.db", "$RECYCLE.BIN/x.jpg"]


@given(
    st.sampled_from(["", "photos/", "photos/photos/"]),
    st.sampled_from(["train", "Training", "train/train", "TRAIN_SET"]),
    st.sampled_from(["val", "valid", "Validation"]),
    st.sampled_from([".jpg", ".JPG", ".Jpeg", "/deeper/x.webp"]),
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from(LITTER)), max_size=4),
)
def test_an_untidy_folder_reads_as_the_clean_one(tmp_path_factory, wrapper, train, val, ending, litter):
    root = tmp_path_factory.mktemp("untidy")
    names = [name.replace("train", train).replace("val", val).replace(".jpg", ending) for name in CLEAN]
    touch_images(root / wrapper, *names, *(["", f"{val}/", f"{val}/b/"][depth] + name for depth, name in litter))
    data = read_data(root)
    assert sorted((row.split, row.label) for row in data.rows) == [tuple(name.split("/")[:2]) for name in CLEAN]
    val_rows = data.part("val")
    assert Split.of(val_rows, data.classes).labels.tolist() == [0, 2]


def test_a_folder_that_is_empty_in_every_split_is_no_class_and_is_named(tmp_path, caplog):
    touch_images(tmp_path, *CLEAN)
    (tmp_path / "train/New folder").mkdir()
    assert read_data(tmp_path).classes == ("a", "b", "c")
    assert "not classes: New folder" in caplog.text


def test_a_class_is_not_split_by_its_folders_spelling(tmp_path):
    touch_images(tmp_path, "train/caf\u00e9/1.png", "val/cafe\u0301/2.png", "train/Aa/3.png", "train/aA2/4.png")
    assert read_data(tmp_path).classes == ("Aa", "aA2", "caf\u00e9")
    touch_images(tmp_path, "test/AA/5.png")
    with pytest.raises(InputError, match="class folders 'AA' and 'Aa'"):
        read_data(tmp_path)


def test_a_link_back_to_a_folder_above_adds_no_images(tmp_path):
    touch_images(tmp_path, *CLEAN)
    (tmp_path / "train/a/loop").symlink_to(tmp_path / "train")
    assert [fact[0] for fact in facts(tmp_path, read_data(tmp_path))] == CLEAN
