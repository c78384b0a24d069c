"""Data as people download it: what must be read, and what must not pass for something else."""

import struct

import pytest
from layouts import facts, touch_images, write
from PIL import ExifTags, Image, ImageOps

from unspur import InputError
from unspur.data.images import Item, decode, inspect
from unspur.data.layouts import read_data, read_images
from unspur.data.survey import survey
from unspur.tracker import Tracker


def fill(root, folders):
    touch_images(root, *(f"{folder}/{number}.png" for number, folder in enumerate(folders.split())))


@pytest.mark.parametrize(
    "folders",
    [
        "images_001/images images_002/images",
        "HAM10000_images_part_1 HAM10000_images_part_2",
        "batch1/cat batch1/dog batch2/cat batch2/dog",
        "fold_0/cat fold_1/cat",
        "train/shard-00 train/shard-01 val/shard-00",
        "train/images val/images",
        "images/cat images/dog masks/cat masks/dog",
        "cat dog images",
        "original/cat augmented/cat",
        "cat_train cat_test dog_train dog_test",
        "train_1 train_2",
        "train eval",
    ],
)
def test_shards_splits_and_holders_are_not_classes(tmp_path, folders):
    fill(tmp_path, folders)
    with pytest.raises(InputError, match=r"not like classes|beside other folders"):
        read_data(tmp_path)


@pytest.mark.parametrize(
    "folders",
    [
        "c1 c2",
        "class_001 class_002",
        "0 1",
        "paintings photos",
        "masks no_masks",
        "invalid valid",
        "bolt part_1",
        "cat_images dog_images",
        "bullet_train/x test_tube/y train_station/z",
        "cat/images dog/images",
    ],
)
def test_classes_with_like_names_stay_classes(tmp_path, folders, caplog):
    fill(tmp_path, folders)
    assert list(read_data(tmp_path).classes) == [folder.split("/")[0] for folder in folders.split()]
    assert not caplog.text


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train_images", "test_images"),
        ("TrainingImages", "test"),
        ("train2017", "test2017"),
        ("train/images", "test/images"),
        ("images/train", "images/test"),
    ],
)
def test_splits_are_found_under_other_names_and_around_holders(tmp_path, train, test):
    fill(tmp_path, f"{train}/cat {train}/dog {test}/dog")
    write(tmp_path / "annotations/0.xml", "")
    found = sorted((row.split, row.label) for row in read_data(tmp_path).rows)
    assert found == [("test", "dog"), ("train", "cat"), ("train", "dog")]


def test_the_table_beside_shards_is_named_and_then_read(tmp_path):
    fill(tmp_path, "images_001/images images_002/images")
    write(tmp_path / "BBox.csv", "Image Index,x\n0.png,4\n")
    write(tmp_path / "Data_Entry.csv", "Image Index,Finding\n0.png,Mass\n1.png,Edema\n")
    with pytest.raises(InputError, match=r"Data_Entry.csv has no column 'path'.*'Image Index'"):
        read_data(tmp_path)
    columns = {"path": "Image Index", "label": "Finding"}
    assert [fact[:2] for fact in facts(tmp_path, read_data(tmp_path, columns))] == [
        ("images_001/images/0.png", "Mass"),
        ("images_002/images/1.png", "Edema"),
    ]
    touch_images(tmp_path, "images_002/images/0.png")
    with pytest.raises(InputError, match=r"0.png, which may be .*images_001.*images_002"):
        read_data(tmp_path, columns)


def test_folders_that_may_not_be_the_classes_get_a_warning(tmp_path, caplog):
    touch_images(tmp_path, "00/cat/x1.png", "00/dog/x2.png", "01/cat/x3.png", "01/dog/x4.png")
    write(tmp_path / "truth.csv", "id,breed\nx1,cat\nx2,dog\n")
    assert read_data(tmp_path).classes == ("00", "01")
    assert "truth.csv, which lists the images" in caplog.text
    assert "each holds the same folders (cat, dog)" in caplog.text


PETS = [
    ("test/cat/2.png", "cat", "yard", "test"),
    ("test/dog/3.png", "dog", None, "test"),
    ("train/cat/0.png", "cat", "sofa", "train"),
    ("train/dog/1.png", "dog", "yard", "train"),
]


@pytest.mark.parametrize(
    ("tables", "columns"),
    [
        (
            {
                "train/metadata.csv": "file_name,label,group\ncat/0.png,cat,sofa\ndog/1.png,dog,yard\n",
                "test/metadata.csv": "file_name,label,group\ncat/2.png,cat,yard\ndog/3.png,dog,\n",
            },
            {},
        ),
        (
            {
                "train/metadata.csv": "file_name,label,place\n0.png,0,sofa\n1.png,1,yard\n",
                "test/metadata.jsonl": '{"file_name": "cat/2.png", "place": "yard"}\n',
            },
            {"group": "place"},
        ),
        ({"metadata.csv": "file_name,group\ntrain/cat/0.png,sofa\ntrain/dog/1.png,yard\ntest/cat/2.png,yard\n"}, {}),
    ],
)
def test_metadata_gives_class_folders_their_groups(tmp_path, tables, columns, caplog):
    touch_images(tmp_path, *(pet[0] for pet in PETS))
    for name, text in tables.items():
        write(tmp_path / name, text)
    assert facts(tmp_path, read_data(tmp_path, columns)) == PETS
    assert not caplog.text


def test_metadata_labels_images_that_lie_in_no_class_folder(tmp_path, caplog):
    fill(tmp_path, "train train val test")
    write(tmp_path / "train/metadata.csv", "file_name,label,group\n0.png,cat,sofa\n1.png,dog,yard\n")
    write(tmp_path / "val/metadata.jsonl", '{"file_name": "2.png", "label": "dog"}\n')
    assert facts(tmp_path, read_data(tmp_path)) == [
        ("train/0.png", "cat", "sofa", "train"),
        ("train/1.png", "dog", "yard", "train"),
        ("val/2.png", "dog", None, "val"),
    ]
    assert "test, whose images no metadata table lists" in caplog.text


def test_metadata_that_contradicts_the_folders_is_refused_unless_it_is_chosen(tmp_path):
    fill(tmp_path, "train/cat train/dog")
    write(tmp_path / "train/metadata.csv", "file_name,label\ncat/0.png,dog\ndog/1.png,cat\n")
    with pytest.raises(InputError, match="label 'dog' to an image in the folder 'cat'"):
        read_data(tmp_path)
    assert [row.label for row in read_data(tmp_path, {"label": "label"}).rows] == ["dog", "cat"]


def test_tables_and_rows_in_split_folders_that_are_not_read_are_named(tmp_path, caplog):
    fill(tmp_path, "train/cat train/dog val/cat")
    write(tmp_path / "train/metadata.csv", "file_name,group\ncat/0.png,sofa\ncat/9.png,yard\n")
    write(tmp_path / "val/places.csv", "file,place\n2.png,sofa\n")
    assert [row.group for row in read_data(tmp_path).rows] == ["sofa", None, None]
    assert "9.png; check their paths" in caplog.text
    assert "places.csv lists images and is not read" in caplog.text


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("7.png", "7_mask.png"),
        ("scan (7).jpg", "scan (7)-Mask.png"),
        ("ISIC_7.jpg", "ISIC_7_segmentation.png"),
        ("image_7.png", "mask_7.png"),
        ("7.jpg", "masks/7.png"),
        ("images/7.png", "masks/7.png"),
        ("images/left/7.png", "lung masks/left/7_mask.png"),
    ],
)
def test_masks_beside_photos_are_read_as_their_masks(tmp_path, photo, mask, caplog):
    touch_images(tmp_path, f"a/{photo}", f"a/{mask}", f"b/{photo}")
    found = [(row.source, row.mask) for row in read_data(tmp_path).rows]
    assert found == [(tmp_path / "a" / photo, tmp_path / "a" / mask), (tmp_path / "b" / photo, None)]
    assert "Took 1 files for masks" in caplog.text
    assert read_images(tmp_path) == [source for source, _ in found]


def test_masks_that_fit_no_one_photo_are_left_out_and_named(tmp_path, caplog):
    touch_images(
        tmp_path, "a/1.png", "a/1_mask.png", "a/1_mask_1.png", "a/2_mask.png", "b/images/3.png", "b/masks/x.png"
    )
    found = [(row.source.name, row.mask) for row in read_data(tmp_path).rows]
    assert found == [("1.png", None), ("3.png", None)]
    assert "left out 4 of them" in caplog.text


def test_photos_of_masks_stay_photos(tmp_path):
    names = ["bare/1.png", "gear/gloves/1.png", "gear/masks/1.png", "with_mask/1_mask.png", "with_mask/mask_2.png"]
    touch_images(tmp_path, *names)
    for name in names:
        Image.linear_gradient("L").save(tmp_path / name)
    assert [fact[0] for fact in facts(tmp_path, read_data(tmp_path))] == names


def test_a_folder_of_masks_is_no_class(tmp_path):
    touch_images(tmp_path, "cat/1.png", "dog/2.png", "masks/1.png", "masks/2.png")
    for name in ("cat/1.png", "dog/2.png"):
        Image.linear_gradient("L").save(tmp_path / name)
    with pytest.raises(InputError, match="masks holds masks and not a class"):
        read_data(tmp_path)


def labelled(folder, labels):
    return write(folder / "t.csv", "path,label\n" + "".join(f'{n}.png,"{label}"\n' for n, label in enumerate(labels)))


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", "a|b", "b|a"],
        ["No Finding", "Mass", "Edema|Mass"],
        ["a", "b", "a; b"],
        ["a, b", "b, a", "c"],
        ["a", "b", "a/b"],
        ["['a']", "['b', 'c']"],
        ["0", "1", "2", "0 1", "2 0"],
    ],
)
def test_several_labels_in_a_cell_are_refused(tmp_path, labels):
    with pytest.raises(InputError, match="several labels in one cell"):
        read_data(labelled(tmp_path, labels))


@pytest.mark.parametrize(
    "labels",
    [
        ["tench, Tinca tinca", "crane", "crane, bird"],
        ["T-shirt/top", "top", "Shirt"],
        ["animal|cat", "animal|dog"],
        ["tiger", "cat", "tiger cat"],
        ["1", "2", "1/2", "3+4", "4+3"],
        ["a", "b", "a_b"],
    ],
)
def test_a_class_may_have_a_separator_in_its_name(tmp_path, labels):
    assert [row.label for row in read_data(labelled(tmp_path, labels)).rows] == labels


@pytest.mark.parametrize(
    ("row", "words"),
    [("a.pgm,dog", "a.pgm is 'cat' and 'dog'"), ("copy.pgm,dog", "copy.pgm is 'dog'"), ("copy.pgm,cat", None)],
)
def test_an_image_under_two_labels_is_named(tmp_path, row, words):
    for name, shade in {"a": "a", "copy": "a", "b": "b"}.items():
        write(tmp_path / f"{name}.pgm", f"P5 1 1 255 {shade}")
    tracker = Tracker()
    survey(read_data(write(tmp_path / "t.csv", f"path,label\na.pgm,cat\nb.pgm,dog\n{row}\n")), tracker)
    assert [note.startswith("1 images have more") and words in note for note in tracker.notes] == [True] * bool(words)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("{}.png", r"may be \S*train/0.png, so write the paths relative"),
        ("train/{}", r"may be \S*train/0.png, so .* its ending, .png"),
        ("train/{}.jpg", r"its ending, .png"),
        ("data/train/{}.png", r"may be \S*data/train/0.png"),
        ("gone/x{}.png", r"there is no folder \S*gone"),
        ("https://example.org/{}.png", "web addresses"),
        ("x{}", "--path-column"),
    ],
)
def test_the_cause_is_guessed_when_every_file_is_missing(tmp_path, cell, cause, caplog):
    touch_images(tmp_path, "data/train/0.png")
    table = write(tmp_path / "data/t.csv", "path,label\n" + "".join(f"{cell.format(n)},a\n" for n in range(20)))
    with pytest.raises(InputError, match=f"^20 of 20 .*{cause}"):
        survey(read_data(table), Tracker(), skip_unreadable=True)
    assert not caplog.text


def test_a_long_table_without_any_of_its_files_is_refused_before_it_is_read(tmp_path):
    table = write(tmp_path / "t.csv", "path,label\n" + "".join(f"{n}.png,a\n" for n in range(10_000)))
    with pytest.raises(InputError, match=r"^10000 of 10000 .* and 9997 more; put the images there") as caught:
        read_data(table)
    assert len(caught.value.images) == 10_000
    touch_images(tmp_path, "images_001/9999.png")
    assert read_data(table).rows[-1].source == tmp_path / "images_001/9999.png"


def test_the_list_of_unreadable_images_is_bounded(tmp_path, caplog):
    touch_images(tmp_path, "0.png")
    with pytest.raises(InputError, match=r"^299 of 300"):
        survey(read_data(labelled(tmp_path, ["a"] * 300)), Tracker())
    assert caplog.text.count("no such file") == 100


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(("tag", "kind"), [(282, 2), (296, 2), (305, 11)], ids=["resolution", "unit", "software"])
def test_a_rotated_image_with_a_mistyped_exif_entry_is_read(tmp_path, suffix, tag, kind):
    entries = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6) + struct.pack(
        "<HHI4s", tag, kind, 1 if kind == 11 else 4, b"abc\0"
    )
    path = tmp_path / f"turned.{suffix}"
    Image.new("RGB", (8, 4)).save(path, exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4))
    assert inspect(path)[1] == (8, 4)
    assert decode(path).size == decode(Item([path], 0)).size == (4, 8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_an_exif_block_that_cannot_be_read_is_ignored(tmp_path, suffix):
    Image.new("RGB", (8, 4)).save(path := tmp_path / f"a.{suffix}", exif=b"Exif\0\0not a TIFF header")
    assert inspect(path)[1] == decode(path).size[::-1] == (4, 8)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.frombytes("RGB", (3, 2), bytes(range(18))).save(path := tmp_path / "a.png", exif=exif)
    with Image.open(path) as stored:
        assert decode(path).tobytes() == ImageOps.exif_transpose(stored).tobytes()
