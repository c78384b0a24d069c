"""`evaluate` and `predict`: run a model as it is, in full precision."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from unspur.data.history import History
from unspur.data.layouts import DataLike, ImagesLike, PathLike, read_data, read_images
from unspur.data.names import SplitName
from unspur.data.overlap import kept_apart, unseen
from unspur.data.rows import Row, Split
from unspur.data.splits import note_unrecognisable
from unspur.data.survey import survey, survey_images, typical_size
from unspur.engine.devices import pick_device
from unspur.engine.runner import Engine
from unspur.evaluation.scores import score
from unspur.models import files
from unspur.runs.guessing import complete_preprocessing
from unspur.runs.matching import balanced_rows, check_class_order, match_classes, require_head
from unspur.runs.results import Evaluation, Predictions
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
    skip_unreadable: bool = False,
    device: str | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score `model` by group on the test split, else on validation, else on every image that it has not seen."""
    tracker, where = Tracker(progress), pick_device(device)
    found = read_data(data, columns, None, skip_unreadable)
    loaded = files.load(model, checkpoint, classes, image_size, mean, std, found.rows[0].source)
    classifier, found = match_classes(loaded, found)
    split = next(name for name in _TITLES if found.part(name))
    train = [] if split == "train" else found.part("train")
    surveyed, history = survey(replace(found, rows=found.part(split)), tracker, skip_unreadable), classifier.history
    rows = kept_apart(surveyed.rows, found, history.met, _TITLES[split], tracker)
    rows = _scorable(rows, history, split, tracker)
    probed = train
    if train and not (loaded.knows_size and loaded.knows_normalisation and loaded.classifier.classes):
        probed = survey(replace(found, rows=balanced_rows(train, classifier.names)), tracker, skip_unreadable).rows
    size = typical_size([row.size for row in rows])
    classifier = complete_preprocessing(classifier, loaded, size, probed, where, tracker)
    note_unrecognisable(rows, classifier.history, tracker)
    if split == "train" and not classifier.history.complete:
        tracker.note(
            "The data has no splits, and there is no full record of what the model was trained on; "
            "if it has seen these images, their scores overstate it."
        )
    if loaded.classifier.classes is None and train:
        check_class_order(classifier, probed, where, tracker)
    scored = Split.of(rows, classifier.names)
    logits = Engine(classifier, where, tracker).logits(scored.sources, "Scoring")
    scores = score(scored, logits.argmax(1), Split.of(train, classifier.names))
    return Evaluation(scores, _TITLES[split], tracker.notes, surveyed.skipped)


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
    skip_unreadable: bool = False,
    device: str | None = None,
    progress: bool = False,
) -> Predictions:
    """Classify image files, folders of them, the rows of a table, or images in memory."""
    tracker, where = Tracker(progress), pick_device(device)
    sources = read_images(images, columns)
    loaded = files.load(model, checkpoint, classes, image_size, mean, std, sources[0])
    require_head(loaded)
    readable = survey_images(sources, tracker, skip_unreadable)
    sources, size = readable.sources, typical_size(readable.sizes)
    classifier = complete_preprocessing(loaded.classifier, loaded, size, [], where, tracker)
    if classifier.classes is None:
        tracker.note("The model has no class names, so predictions are output indices; --classes names them.")
    logits = Engine(classifier, where, tracker).logits(sources, "Predicting")
    return Predictions([str(source) for source in sources], classifier.names, logits.softmax(1), readable.skipped)


def _scorable(rows: list[Row], history: History, split: SplitName, tracker: Tracker) -> list[Row]:
    """The rows that are new to the model. If there are none, the least used ones, with a warning."""
    name = _TITLES[split]
    if any(row.digest not in history.fitted and row.digest not in history.selected for row in rows):
        return unseen(rows, history.met, name, tracker)
    if any(row.digest not in history.fitted for row in rows):
        tracker.note(
            "These images chose the model's head, so their scores overstate it; "
            "the repair's results.json has cross-validated ones."
        )
        return unseen(rows, history.fitted, name, tracker)
    tracker.note("The model was trained on all of these images, so their scores say nothing about new ones.")
    return rows
