"""A view of the results as a picture."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from experiments.views import View, kinds


def plot(view: View, out: Path) -> None:
    rows = view.rows()
    figure = Figure(figsize=(7, 0.8 + 0.3 * len(rows)), layout="constrained")
    axes, named = figure.subplots(), kinds(rows)
    for place, (row, kind) in enumerate(zip(rows, named, strict=True)):
        colour = f"C{list(dict.fromkeys(named)).index(kind)}"
        axes.hlines(place, *row["ci95"], colour, linewidth=5, alpha=0.25)
        axes.plot(row["by_seed"], [place] * len(row["by_seed"]), "|", color=colour, markersize=11)
        axes.plot(row["accuracy"], place, "o", color=colour)
    labels = [f"{row['arm']}, {kind}".rstrip(", ") for row, kind in zip(rows, named, strict=True)]
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Test accuracy: the mean, its 95% interval, and a tick for each seed")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=100, metadata={"Software": None})
