"""Charts, as matplotlib figures that belong to no window and change no global setting."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

if TYPE_CHECKING:
    from unspur.api.standings import CompareResult

GREY, BLUE, ORANGE, GREEN = "#6b7280", "#0072b2", "#d55e00", "#009e73"
_BY_GROUP_LABELS = {"none": (GREY, "o"), "validation, to select": (BLUE, "s"), "validation, to fit": (GREEN, "D")}


def accuracy_against_time(result: "CompareResult") -> Figure:
    figure, axes = _chart(6.4, 4.6)
    points, kinds = [], set()
    for row in result.rows:
        if (worst := row.spread("worst")) and (own := row.spread("seconds")):
            seconds = own.mean + (result.start_seconds or 0) * row.builds_on_start
            colour, marker = _BY_GROUP_LABELS.get(row.group_labels, (ORANGE, "^"))
            label = None if row.group_labels in kinds else row.group_labels
            axes.errorbar(
                seconds, 100 * worst.mean, 100 * (worst.deviation or 0), marker=marker, color=colour, ls="", label=label
            )
            points.append((100 * worst.mean, seconds, row.title.removesuffix(" (control)")))
            kinds.add(row.group_labels)
    axes.axhline(100 * (result.any_run.measure("worst", "before") or 0), color=GREY, ls=":", label="the starting model")
    included = "the starting model's training " + ("included" if result.start_seconds else "apart")
    axes.set(xscale="log", xlabel=f"Seconds, {included}", ylabel="Worst-group accuracy, %")
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    axes.margins(x=0.1, y=0.08)
    _name_points(axes, points)
    figure.legend(
        loc="outside lower center", ncols=3, frameon=False, fontsize=8, title="Group labels used", title_fontsize=8
    )
    return figure


def _chart(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _name_points(axes: Axes, points: list[tuple[float, float, str]]) -> None:
    """Names stand in a column at the right, each as near its point's height as the one above allows."""
    low, high = axes.get_ylim()
    place = 1.05
    for below, (height, across, name) in reversed(list(enumerate(sorted(points)))):
        place = max(min((height - low) / (high - low), place - 0.05), 0.05 * below)
        line = {"arrowstyle": "-", "color": "#d1d5db", "linewidth": 0.6, "relpos": (0, 0.5), "shrinkB": 4}
        axes.annotate(
            name,
            (across, height),
            (1.02, place),
            textcoords="axes fraction",
            va="center",
            fontsize=8,
            arrowprops=line,
            zorder=1,
        )
