import csv
import io

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from layouts import facts, touch_images, write

from unspur import InputError
from unspur.data.layouts import read_data, read_images
from unspur.data.multilabel import combination
from unspur.data.names import likeness

EXPECTED = [("x/a.png", "NA", "0", "train"), ("x/b.png", "01", "1", "val"), ("x/c.png", "1", None, "test")]
FRAME = pd.DataFrame(EXPECTED, columns=["path", "label", "group", "split"]).astype({"group": float})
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
        CLEAN.replace(",", " ").replace("1  test", '1 "" test'),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN,
        "path\n" + CLEAN + "Total,3\nTaken by us, at sea, in May, with care, mostly\n",
        CLEAN + "PATH,Label,Group,Split\n",
        CLEAN.replace("train", "Training set").replace("test", "TEST."),
        CLEAN.replace("NA,", "\u200bNA\u00a0,").replace("x/b", "\ufeffx/b"),
        FRAME.to_csv(),
        FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


@given(
    st.lists(st.text("abé猫,;|\"' =<", min_size=1, max_size=6).map(str.strip).filter(bool), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(["path", "label", "note"]),
)
def test_any_label_survives_any_dialect(tmp_path_factory, labels, separator, quoting, columns):
    assume(not combination(set(labels)) and len(set(map(likeness, labels))) == len(set(labels)))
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
        ("path,label\na.png,wren\nb.png,wren.\n", "'wren' and 'wren.'"),
        ("path;label\na.png;1\nb.png;1,0\n", "'1' and '1,0'"),
        ('path,label,note\na.png,cat,"5 inch\nb.png,dog,\n', "line 2 .* close its quote"),
        ("path,label\na.png,cat\n,cat\n", "Line 3 .* has no path"),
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


def with_title_and_notes(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Read me"], ["path"]]).to_excel(book, sheet_name="Notes", header=False, index=False)
        FRAME.to_excel(book, sheet_name="Photos", startrow=3, startcol=2)
        book.sheets["Photos"]["A1"] = "My photos"


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.xlsx", lambda path: FRAME.to_excel(path, index=False)),
        ("t.xlsx", with_title_and_notes),
        ("t.parquet", FRAME.to_parquet),
        ("T.PARQUET", FRAME.astype({"label": "category", "group": "Int64"}).set_index("path").to_parquet),
    ],
)
def test_excel_and_parquet_read_as_the_csv_does(tmp_path, name, save):
    save(tmp_path / name)
    write(tmp_path / "~$t.xlsx", "Excel's lock")
    assert facts(tmp_path, read_data(tmp_path)) == facts(tmp_path, read_data(tmp_path / name)) == EXPECTED
    assert read_images(tmp_path / name) == [tmp_path / row[0] for row in EXPECTED]


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    frame = pd.DataFrame({"group": ["sea", "sea"], "label": [1, 2], "path": ["a.png", "b.png"]})
    frame.set_index(["group", "label"]).to_excel(tmp_path / "t.xlsx")
    assert [fact[1:3] for fact in facts(tmp_path, read_data(tmp_path))] == [("1", "sea"), ("2", "sea")]


def test_a_csv_is_read_before_the_workbook_beside_it(tmp_path):
    FRAME[:1].to_excel(tmp_path / "t.xlsx")
    write(tmp_path / "t.csv", CLEAN)
    assert facts(tmp_path, read_data(tmp_path)) == EXPECTED


def test_doubtful_workbooks_and_parquet_files_are_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        FRAME.to_excel(book, sheet_name="May")
        FRAME.to_excel(book, sheet_name="June")
    FRAME.assign(label=[[0, 1]] * 3).to_parquet(tmp_path / "lists.parquet")
    FRAME.to_csv(tmp_path / "wide.csv", encoding="utf-16")
    causes = {
        tmp_path / "two.xlsx": r"several sheets \(May, June\)",
        tmp_path / "lists.parquet": "several values as its label",
        tmp_path / "wide.csv": "not UTF-8",
        write(tmp_path / "text.xlsx", CLEAN): "not a readable workbook",
        write(tmp_path / "text.parquet", CLEAN): "not a readable Parquet",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_data(path)


def test_no_class_is_lost_merged_or_split(tmp_path):
    apart = ["NA", "None", "nan", "01", "1", "1.5", "A", "a", "A+", "A-", "caf\u00e9", "cafe", "猫", "кот", "wren", "."]
    twins = {"1.0": "1", "cafe\u0301": "caf\u00e9", "\uff57\uff52\uff45\uff4e": "wren", "\uff11": "1"}
    text = "path,label\n" + "".join(f"a.png,{label}\n" for label in [*apart, *twins])
    assert [fact[1] for fact in read(tmp_path, text)] == [*apart, *twins.values()]


def test_what_is_passed_over_or_may_be_misread_gets_a_warning(tmp_path, caplog):
    text = "path,label,group,who\na.png,cat,NA,\nb,cat,sea,7\nTotal,2\n"
    assert [fact[0] for fact in read(tmp_path, text, id="who")] == ["a.png", "b"]
    for words in ("name no image: 4", "'NA' in", "1 rows of"):
        assert words in caplog.text


def test_ids_are_read_only_if_their_column_is_named(tmp_path):
    table = write(tmp_path / "t.csv", "id,path,label\n7,a.png,cat\n7.0,b.png,dog\n07,c.png,dog\n")
    assert [row.id for row in read_data(table).rows] == [None] * 3
    assert [row.id for row in read_data(table, {"id": "id"}).rows] == ["7", "7", "07"]


def test_a_workbook_of_other_things_leaves_class_folders_alone(tmp_path):
    touch_images(tmp_path, "cat/a.png", "dog/b.png")
    pd.DataFrame({"cost": [1]}).to_excel(tmp_path / "budget.xlsx")
    assert read_data(tmp_path).classes == ("cat", "dog")


@given(st.lists(st.sampled_from(["a.png", "cat", "val", "path", ",", ",", ";", "\n", "\r", '"', " ", "\0", "é"])))
def test_any_text_gives_rows_or_one_line_of_error(tmp_path_factory, pieces):
    try:
        outcome = read(tmp_path_factory.mktemp("t"), "path,label\n" + "".join(pieces))
    except InputError as error:
        outcome = str(error)
    assert "\n" not in outcome if isinstance(outcome, str) else all(path and label for path, label, *_ in outcome)


def test_a_file_whose_name_has_an_invisible_mark_is_found(tmp_path):
    touch_images(tmp_path, "\u200ea.png", "b.png")
    found = read(tmp_path, "path,label,group\n\u200ea.png,cat,\u200b\n\u200eb.png\u200b,dog,sea\n")
    assert [(fact[0], fact[2]) for fact in found] == [("\u200ea.png", None), ("b.png", "sea")]
