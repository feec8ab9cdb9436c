"""A view of the results as a picture."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from experiments.views import Budgets, View


def plot(view: View | Budgets, out: Path) -> Figure:
    figure = _by_arm(view) if isinstance(view, View) else _by_budget(view)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=100, metadata={"Software": None})
    return figure


def _by_arm(view: View) -> Figure:
    rows = view.rows()
    figure = Figure(figsize=(7, 0.8 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        axes.hlines(place, *row["ci95"], "C0", linewidth=5, alpha=0.25)
        axes.plot(row["by_seed"], [place] * len(row["by_seed"]), "|", color="C0", markersize=11)
        axes.plot(row["accuracy"], place, "o", color="C0")
    axes.set_yticks(range(len(rows)), [row["arm"] for row in rows])
    axes.set(xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Test accuracy: the mean, its 95% interval, and a tick for each seed")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _by_budget(view: Budgets) -> Figure:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes, curves = figure.subplots(), view.curves()
    axes.grid(axis="y", color="0.92")
    for strategy, rows in curves.items():
        points = [(row["tokens_per_problem"], row["accuracy"]) for row in rows.values()]
        axes.plot(*zip(*points, strict=True), "o-", markersize=4, label=strategy)
    axes.set(xscale="log", xlabel="Tokens written for a problem", ylabel="Test accuracy")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set(major_formatter="{x:.0f}", minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    return figure
