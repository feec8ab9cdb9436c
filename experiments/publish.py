"""Writes each view of the results as a table in docs/results.md, and as a plot beside it:

python -m experiments.publish
"""

import re
from pathlib import Path

from experiments.plots import plot
from experiments.tables import table
from experiments.views import VIEWS

DOCS = Path(__file__).parents[1] / "docs"


def with_tables(page: str) -> str:
    """A table stands between `<!-- NAME -->` and `<!-- end -->`."""
    for name, view in VIEWS.items():
        before, after = re.split(rf"(?s)(?<=<!-- {name} -->).*?(?=<!-- end -->)", page)
        page = f"{before}\n{table(view)}\n{after}"
    return page


if __name__ == "__main__":
    results = DOCS / "results.md"
    results.write_text(with_tables(results.read_text("utf-8")), "utf-8")
    for name, view in VIEWS.items():
        plot(view, DOCS / f"results-{name}.png")
