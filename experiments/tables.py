"""A view of the results as a Markdown table."""

from experiments.views import Row, View, kinds


def table(view: View) -> str:
    header, *lines = _lines(view)
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def _lines(view: View) -> list[list[str]]:
    rows = view.rows()
    columns = {
        "Arm": [f"`{row['arm']}`" for row in rows],
        "Evaluation": kinds(rows),
        "Accuracy": [f"{row['accuracy']:.1%} {_interval(row, '')}" for row in rows],
        "By seed": [_seeds(row) for row in rows],
        **{f"Minus `{name}`": [_difference(row, name) for row in rows] for name in view.baselines},
    }
    filled = [[title, *cells] for title, cells in columns.items() if any(cells)]
    return [list(line) for line in zip(*filled, strict=True)]


def _seeds(row: Row) -> str:
    return ", ".join(f"{each * 100:.1f}" for each in row["by_seed"] if row["by_seed"][1:])


def _difference(row: Row, baseline: str) -> str:
    found = row["versus"].get(baseline)
    return f"{found['difference'] * 100:+.1f} {_interval(found, '+')}" if found else ""


def _interval(estimate: Row, sign: str) -> str:
    low, high = (f"{end * 100:{sign}.1f}" for end in estimate["ci95"])
    return f"({low} to {high})"
