"""Results as pandas DataFrames. pandas is slow to import, so it is loaded only here."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

    from unspur.evaluation.scores import Scores


def frame(records: Iterable[Mapping[str, Any]]) -> "DataFrame":
    import pandas

    return pandas.DataFrame(list(records))


def scores_frame(columns: Mapping[str, "Scores"]) -> "DataFrame":
    """A row for each group, and a column of accuracies for each set of scores on the same images."""
    return frame(
        {"label": same[0].label, "group": same[0].group, "count": same[0].count}
        | {name: each.accuracy for name, each in zip(columns, same, strict=True)}
        for same in zip(*(scores.groups for scores in columns.values()), strict=True)
    )
