import pytest

from unspur import InputError
from unspur.runs.output import staged


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_files_appear_only_at_the_end(tmp_path):
    with staged(tmp_path / "out") as staging:
        (staging / "results.json").touch()
        assert not (tmp_path / "out" / "results.json").exists()
    assert names(tmp_path / "out") == ["results.json"]


def test_an_interrupted_run_leaves_nothing(tmp_path):
    def run():
        with staged(tmp_path / "out") as staging:
            (staging / "model").mkdir()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run()
    assert names(tmp_path) == []


def test_what_a_killed_run_left_does_not_block_or_join_the_next(tmp_path):
    (tmp_path / ".unspur-staging" / "model").mkdir(parents=True)
    (tmp_path / ".unspur-lock").touch()
    with staged(tmp_path) as staging:
        (staging / "results.json").touch()
    assert names(tmp_path) == ["results.json"]


def test_a_folder_in_use_is_refused_and_the_first_run_finishes(tmp_path):
    with staged(tmp_path) as staging:
        (staging / "results.json").touch()
        with pytest.raises(InputError, match="in use"), staged(tmp_path):
            pass
    assert names(tmp_path) == ["results.json"]


def test_a_file_that_appears_during_the_run_is_kept_and_so_are_the_results(tmp_path):
    def run():
        with staged(tmp_path) as staging:
            (staging / "results.json").write_text("ours")
            (tmp_path / "results.json").write_text("theirs")

    with pytest.raises(InputError, match="appeared"):
        run()
    assert sorted(path.read_text() for path in tmp_path.rglob("results.json")) == ["ours", "theirs"]
