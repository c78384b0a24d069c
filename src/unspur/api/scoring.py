"""`evaluate` and `predict`: run a model as it is, in full precision."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from unspur.api.guessing import complete_preprocessing
from unspur.api.matching import check_class_order, match_classes, require_head
from unspur.api.results import Evaluation, Predictions
from unspur.data.history import History
from unspur.data.layouts import DataLike, ImagesLike, PathLike, read_data, read_images
from unspur.data.rows import Row, Split, SplitName
from unspur.data.splits import note_unrecognisable, unseen
from unspur.data.survey import inspect_all, survey, typical_size
from unspur.engine.runner import Engine, pick_device
from unspur.evaluation.scores import score
from unspur.models import files
from unspur.tracker import Tracker

_TITLES: dict[SplitName, str] = {"test": "test", "val": "validation", "train": "unsplit"}


def evaluate(
    data: DataLike,
    model: files.ModelLike,
    *,
    checkpoint: PathLike | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    mean: files.Statistic | None = None,
    std: files.Statistic | None = None,
    columns: Mapping[str, str] | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score `model` by group on the test split, else on validation, else on every image that it has not seen."""
    tracker, where = Tracker(progress), pick_device(device)
    found = read_data(data, columns)
    loaded = files.load(model, checkpoint, classes, image_size, mean, std, found.rows[0].source)
    classifier, found = match_classes(loaded, found)
    split = next(name for name in _TITLES if found.part(name))
    train = [] if split == "train" else found.part("train")
    rows = survey(replace(found, rows=found.part(split)), tracker).rows
    rows = _scorable(rows, classifier.history, split, tracker)
    size = typical_size([row.size for row in rows])
    classifier = complete_preprocessing(classifier, loaded, size, train, where, tracker)
    note_unrecognisable(rows, classifier.history, tracker)
    if split == "train" and not classifier.history.complete:
        tracker.note(
            "The data has no splits, and there is no full record of what the model was trained on; "
            "if it has seen these images, their scores overstate it."
        )
    if loaded.classifier.classes is None and train:
        check_class_order(classifier, train, where, tracker)
    scored = Split.of(rows, classifier.names)
    logits = Engine(classifier, where, tracker).features(scored.sources, "Scoring").logits
    return Evaluation(score(scored, logits.argmax(1), Split.of(train, classifier.names)), _TITLES[split], tracker.notes)


def predict(
    images: ImagesLike,
    model: files.ModelLike,
    *,
    checkpoint: PathLike | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    mean: files.Statistic | None = None,
    std: files.Statistic | None = None,
    columns: Mapping[str, str] | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Predictions:
    """Classify image files, folders of them, the rows of a table, or images in memory."""
    tracker, where = Tracker(progress), pick_device(device)
    sources = read_images(images, columns)
    loaded = files.load(model, checkpoint, classes, image_size, mean, std, sources[0])
    require_head(loaded)
    size = typical_size([size for _, size in inspect_all(sources, tracker)])
    classifier = complete_preprocessing(loaded.classifier, loaded, size, [], where, tracker)
    if classifier.classes is None:
        tracker.note("The model has no class names, so predictions are output indices; --classes names them.")
    logits = Engine(classifier, where, tracker).features(sources, "Predicting").logits
    return Predictions([str(source) for source in sources], classifier.names, logits.softmax(1))


def _scorable(rows: list[Row], history: History, split: SplitName, tracker: Tracker) -> list[Row]:
    """The rows that are new to the model. If there are none, the least used ones, with a warning."""
    name = _TITLES[split]
    if any(row.digest not in history.fitted and row.digest not in history.selected for row in rows):
        return unseen(rows, history.fitted | history.selected, name, tracker)
    if any(row.digest not in history.fitted for row in rows):
        tracker.note(
            "These images chose the model's head, so their scores overstate it; "
            "the repair's results.json has cross-validated ones."
        )
        return unseen(rows, history.fitted, name, tracker)
    tracker.note("The model was trained on all of these images, so their scores say nothing about new ones.")
    return rows
