"""Synthetic folders in the published benchmarks' exact layouts."""

import shutil
from collections import Counter

import numpy as np
import pytest
from layouts import facts, touch_images, write

from unspur import InputError
from unspur.data.images import decode
from unspur.data.layouts import read_data, read_images

BIRDS = [("001.Gull/Gull_1.jpg", "1", "1", "train"), ("002.Wren/Wren_7.jpg", "0", "1", "test")]
FACES = [("900001.jpg", "1", "0", "train"), ("900002.jpg", "0", "1", "val"), ("900003.jpg", "0", "0", "test")]
ATTRIBUTES_TXT = (
    "3\r\nBald Blond_Hair Male Young \r\n900001.jpg -1  1 -1  1\r\n900002.jpg  1 -1  1  1\r\n900003.jpg -1 -1 -1 -1\r\n"
)
ATTRIBUTES_CSV = (
    "image_id,Bald,Blond_Hair,Male,Young\n900001.jpg,-1,1,-1,1\n900002.jpg,1,-1,1,1\n900003.jpg,-1,-1,-1,-1\n"
)
PARTITION = "900003.jpg 2\r\n900001.jpg 0\r\n900002.jpg 1\r\n"
ORIGINAL = {"list_attr_celeba.txt": ATTRIBUTES_TXT, "list_eval_partition.txt": PARTITION}
KAGGLE = {
    "list_attr_celeba.csv": ATTRIBUTES_CSV,
    "list_eval_partition.csv": "image_id,partition\r\n" + PARTITION.replace(" ", ","),
}
DAC_CONTEXTS = {
    "train/cat/cat(sofa)": 231,
    "train/cat/cat(bed)": 380,
    "train/dog/dog(bench)": 145,
    "train/dog/dog(bike)": 367,
    "test/cat/cat(shelf)": 235,
    "test/dog/dog(shelf)": 306,
    "train/dog/dog(boat)": 5,
}
POOLED = "MetaShift-Cat-Dog-indoor-outdoor"


def waterbirds(folder):
    touch_images(folder, *(bird[0] for bird in BIRDS))
    lines = "1,001.Gull/Gull_1.jpg,1,0,1,/o/ocean/1.jpg\n2,002.Wren/Wren_7.jpg,0,2,1,/l/lake/2.jpg\n"
    write(folder / "metadata.csv", "img_id,img_filename,y,split,place,place_filename\n" + lines)
    return folder


def celeba(folder, tables, images="img_align_celeba"):
    touch_images(folder / images, *(face[0] for face in FACES))
    for name, text in tables.items():
        write(folder / name, text)
    return folder / images


def contexts(folder, counts):
    for name, count in counts.items():
        for number in range(count):
            write(folder / name / f"{9000000 + number}.jpg", "")
    return folder


def dominoes(folder):
    folder.mkdir(exist_ok=True)
    for split in ("train", "val", "test"):
        np.save(folder / f"X_{split}.npy", np.full((4, 3, 64, 32), 0.2, np.float32))
        np.save(folder / f"y_{split}.npy", np.array([0.0, 0, 1, 1]))
        np.save(folder / f"env_{split}.npy", np.arange(4.0)[:, None])
    return folder


def counts(data):
    return Counter((row.label, row.group, row.split) for row in data.rows)


@pytest.mark.parametrize("name", ["waterbird_complete95_forest2water2", "waterbirds_v1.0", "cub/birds"])
def test_waterbirds_is_read_from_its_table_its_folder_or_the_one_above(tmp_path, name):
    folder = waterbirds(tmp_path / name)
    for path in (tmp_path, folder, folder / "metadata.csv"):
        assert facts(folder, read_data(path)) == BIRDS
    assert read_images(folder / "metadata.csv") == [folder / bird[0] for bird in BIRDS]


@pytest.mark.parametrize(
    ("name", "tables", "images"),
    [
        ("celeba", ORIGINAL | {"identity_CelebA.txt": "900001.jpg 7\n"}, "img_align_celeba"),
        (
            "CelebA",
            {"Anno/list_attr_celeba.txt": ATTRIBUTES_TXT, "Eval/list_eval_partition.txt": PARTITION},
            "Img/img_align_celeba",
        ),
        ("archive", KAGGLE | {"list_bbox_celeba.csv": "image_id,x_1\n"}, "img_align_celeba/img_align_celeba"),
        ("celebA/data", KAGGLE, "img_align_celeba"),
        ("celebA_v1.0", KAGGLE | {"RELEASE_v1.0.txt": ""}, "img_align_celeba"),
        ("celebA", KAGGLE | {"list_eval_partition.csv": "image_id partition\n" + PARTITION}, "img_align_celeba"),
        (
            "faces",
            {
                "celeba_split.csv": ",image_id,Blond_Hair,Male,split\n"
                "0,900001.jpg,1,0,0\n1,900002.jpg,0,1,1\n2,900003.jpg,0,0,2\n"
            },
            "img_align_celeba",
        ),
        (
            "celeba",
            {
                "metadata.csv": "img_filename,y,split,place\nimg_align_celeba/900001.jpg,1,0,0\n"
                "img_align_celeba/900002.jpg,0,1,1\nimg_align_celeba/900003.jpg,0,2,0\n"
            },
            "img_align_celeba",
        ),
        (
            "celeba",
            {
                "metadata_celeba.csv": "id,filename,split,y,a\n"
                "1,900001.jpg,0,1,0\n2,900002.jpg,1,0,1\n3,900003.jpg,2,0,0\n"
            },
            "img_align_celeba",
        ),
    ],
    ids=["torchvision", "original", "Kaggle", "Group DRO", "WILDS", "CnC", "DaC", "DFR", "SubpopBench"],
)
def test_celeba_reads_the_same_in_every_layout(tmp_path, name, tables, images):
    folder = celeba(tmp_path / name, tables, images)
    for path in (tmp_path, tmp_path / name, tmp_path / name / next(iter(tables))):
        assert facts(folder, read_data(path, benchmark="celeba")) == FACES


@pytest.mark.parametrize("tables", [ORIGINAL, KAGGLE])
def test_columns_pick_other_attributes_of_celeba(tmp_path, tables):
    images = celeba(tmp_path, tables)
    data = read_data(images, {"label": "young", "group": "Bald"})
    assert [(row.label, row.group) for row in data.rows] == [("1", "0"), ("1", "1"), ("0", "0")]
    with pytest.raises(InputError, match=r"no column 'Tall'.*'Young' with --label-column"):
        read_data(tmp_path, {"label": "Tall"})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"list_attr_celeba.txt": ATTRIBUTES_TXT[:-8]}, "damaged at line 5"),
        ({"list_attr_celeba.txt": ATTRIBUTES_TXT[: ATTRIBUTES_TXT.index("900003")]}, "only 2 of the 3"),
        ({"list_eval_partition.txt": "900001.jpg 0\n"}, "gives 900002.jpg no split"),
    ],
)
def test_a_table_of_celeba_that_was_cut_short_is_refused(tmp_path, change, cause):
    celeba(tmp_path, ORIGINAL | change)
    with pytest.raises(InputError, match=cause):
        read_data(tmp_path)


def test_dacs_metashift_has_the_published_counts(tmp_path):
    contexts(tmp_path / "metashifts/MetaDatasetCatDog", DAC_CONTEXTS)
    assert counts(read_data(tmp_path)) == {
        ("cat", "sofa", "train"): 231,
        ("cat", "bed", "train"): 380,
        ("dog", "bench", "train"): 145,
        ("dog", "bike", "train"): 367,
        ("cat", "shelf", "val"): 34,
        ("dog", "shelf", "val"): 47,
        ("cat", "shelf", "test"): 201,
        ("dog", "shelf", "test"): 259,
    }


def test_another_set_from_metashifts_generator_is_read_as_class_folders(tmp_path):
    contexts(tmp_path, {"train/cat/cat(sofa)": 1, "train/dog/dog(cabinet)": 1})
    assert counts(read_data(tmp_path)) == {("cat", None, "train"): 1, ("dog", None, "train"): 1}


def test_subpopbenchs_metashift_without_its_table_has_the_published_counts(tmp_path):
    sizes = {
        "train/dog/dog(outdoor)": (784, 127, 273),
        "test/dog/dog(indoor)": (507, 75, 191),
        "test/cat/cat(outdoor)": (196, 33, 65),
        "train/cat/cat(indoor)": (789, 114, 345),
    }
    contexts(tmp_path / "metashift" / POOLED, {name: sum(parts) for name, parts in sizes.items()})
    data = read_data(tmp_path)
    found = Counter((row.source.parent, row.split) for row in data.rows)
    for name, parts in sizes.items():
        assert (
            tuple(found[tmp_path / "metashift" / POOLED / name, split] for split in ("train", "val", "test")) == parts
        )
    assert (data.classes, data.indexed) == (("dog", "cat"), True)


def test_subpopbenchs_metashift_follows_its_table_to_where_the_images_are_now(tmp_path):
    folder = contexts(tmp_path / "metashift" / POOLED, {"test/dog/dog(indoor)": 1, "train/cat/cat(indoor)": 1})
    table = write(
        tmp_path / "metashift/metadata_metashift.csv",
        f"filename,y,a,split\n/old/{POOLED}/test/dog/dog(indoor)/9000000.jpg,0,1,0\n"
        f"C:\\old\\{POOLED}\\train\\cat\\cat(indoor)\\9000000.jpg,1,1,2\n",
    )
    for path in (tmp_path, table.parent, table, folder):
        assert facts(folder, read_data(path, benchmark="metashift-subpopbench")) == [
            ("test/dog/dog(indoor)/9000000.jpg", "dog", "indoor", "train"),
            ("train/cat/cat(indoor)/9000000.jpg", "cat", "indoor", "test"),
        ]


def test_subpopbenchs_waterbirds_finds_its_images_in_the_folder_beside_it(tmp_path):
    folder = waterbirds(tmp_path / "waterbird_complete95_forest2water2")
    lines = "1,001.Gull/Gull_1.jpg,1,1,0\n2,002.Wren/Wren_7.jpg,2,0,1\n"
    table = write(tmp_path / "metadata_waterbirds.csv", "id,filename,split,y,a\n" + lines)
    assert facts(folder, read_data(tmp_path)) == [("001.Gull/Gull_1.jpg", "1", "0", "val"), BIRDS[1]]
    assert read_images(table) == [folder / bird[0] for bird in BIRDS]


def test_imagenet_bg_has_no_groups_and_its_further_splits_are_left_out(tmp_path, caplog):
    touch_images(tmp_path, "a.JPEG", "b.JPEG", "c.JPEG")
    write(tmp_path / "metadata.csv", "split,filename,y,a\ntrain,a.JPEG,0,0\nval,b.JPEG,1,0\nmixed_rand,c.JPEG,1,0\n")
    assert facts(tmp_path, read_data(tmp_path)) == [("a.JPEG", "0", None, "train"), ("b.JPEG", "1", None, "val")]
    assert "Left out 1 rows" in caplog.text


def test_subpopbenchs_text_sets_are_refused(tmp_path):
    with pytest.raises(InputError, match="lists no image files"):
        read_data(write(tmp_path / "metadata_multinli.csv", "id,filename,split,y,a\n0,0,0,1,0\n1,1,0,2,1\n"))


def test_dominoes_arrays_stay_on_disk(tmp_path):
    dominoes(tmp_path / "Dominoes")
    data = read_data(tmp_path)
    assert counts(data) == {(y, digit, split): 1 for y in "01" for digit in "01" for split in ("train", "val", "test")}
    assert isinstance(data.rows[0].source.dataset[0], np.memmap)
    picture = decode(data.rows[0].source)
    assert (picture.size, picture.getpixel((0, 0))) == ((32, 64), (51, 51, 51))


@pytest.mark.parametrize(("env", "cause"), [([0, 2, 1, 3], r"2 \* y \+ digit"), ([0, 1], "one y and one env")])
def test_dominoes_groups_must_fit_the_labels(tmp_path, env, cause):
    np.save(dominoes(tmp_path) / "env_val.npy", env)
    with pytest.raises(InputError, match=cause):
        read_data(tmp_path)


@pytest.mark.parametrize(
    ("name", "benchmark", "words"),
    [
        ("waterbirds", None, "nlp.stanford.edu.*non-commercial"),
        ("celebA_v1.0", None, "kaggle.*non-commercial"),
        ("MetaDatasetCatDog", None, "drive.google.*CC BY"),
        (POOLED, None, "dropbox.*CC BY"),
        ("Dominoes", None, "no licence.*unspur data dominoes"),
        ("data", "metashift-subpopbench", "dropbox"),
        ("metashift", "metashift-subpopbench", "dropbox"),
    ],
)
def test_a_missing_benchmark_says_where_to_get_it(tmp_path, name, benchmark, words):
    with pytest.raises(InputError, match=f"does not exist.*{words}"):
        read_data(tmp_path / name, benchmark=benchmark)
    write(tmp_path / name / "download.tar.gz", "")
    with pytest.raises(InputError, match=f"holds no images.*{words}"):
        read_data(tmp_path / name, benchmark=benchmark)


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        ("waterbirds_v1.0/0*", "without its images.*nlp.stanford.edu"),
        ("waterbirds_v1.0/metadata.csv", "metadata.csv does not exist.*nlp.stanford.edu"),
        ("celeba/img_align_celeba", "without its images.*kaggle"),
        ("celeba/list_eval*", "has no list_eval_partition.*kaggle"),
        ("celeba/list_*", "list_attr_celeba.txt does not exist.*kaggle"),
        ("MetaDatasetCatDog/test/dog", r"no images in test/dog/dog\(shelf\).*drive.google"),
        ("dominoes/X_*", "has no X_train.npy.*drive.google"),
    ],
)
def test_half_a_benchmark_says_where_to_get_the_rest(tmp_path, lost, words):
    waterbirds(tmp_path / "waterbirds_v1.0")
    celeba(tmp_path / "celeba", ORIGINAL)
    contexts(tmp_path / "MetaDatasetCatDog", dict.fromkeys(DAC_CONTEXTS, 4))
    dominoes(tmp_path / "dominoes")
    for path in list(tmp_path.glob(lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(InputError, match=words):
        read_data(tmp_path / lost.split("/")[0])


def test_a_table_without_images_is_sent_to_the_benchmark_that_was_expected(tmp_path):
    with pytest.raises(InputError, match=r"without its images.*nlp.stanford.edu"):
        read_data(write(tmp_path / "t.csv", "path,label\na.jpg,0\n"), benchmark="waterbirds")


def test_the_name_picks_among_several_benchmarks(tmp_path):
    folder = waterbirds(tmp_path / "waterbirds_v1.0")
    dominoes(tmp_path / "dominoes")
    assert facts(folder, read_data(tmp_path, benchmark="waterbirds")) == BIRDS
    with pytest.raises(InputError, match="several benchmarks"):
        read_data(tmp_path)
    with pytest.raises(InputError, match=r"holds no CelebA.*kaggle"):
        read_data(tmp_path, benchmark="celeba")
    with pytest.raises(InputError, match="no benchmark 'birds'"):
        read_data(tmp_path, benchmark="birds")


def test_the_users_own_data_is_not_taken_for_a_benchmark(tmp_path):
    touch_images(tmp_path / "waterbirds", "waterbirds/a.jpg", "landbirds/b.jpg")
    assert read_data(tmp_path / "waterbirds", benchmark="waterbirds").classes == ("landbirds", "waterbirds")
    celeba(tmp_path / "celeba", KAGGLE | {"mine.csv": "path,label\nimg_align_celeba/900001.jpg,hat\n"})
    assert read_data(tmp_path / "celeba").classes == ("hat",)
