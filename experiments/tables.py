"""A view of the results as a Markdown table."""

from experiments.views import Budgets, Row, View


def table(view: View | Budgets) -> str:
    if isinstance(view, Budgets):
        return _markdown(_by_budget(view))
    return _markdown(_by_arm(view))


def _markdown(cells: list[list[str]]) -> str:
    header, *lines = cells
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def _by_arm(view: View) -> list[list[str]]:
    rows = view.rows()
    columns = {
        "Arm": [f"`{row['arm']}`" for row in rows],
        "Accuracy": [f"{row['accuracy']:.1%} {_interval(row, '')}" for row in rows],
        "By seed": [_seeds(row) for row in rows],
        f"Tokens {view.tokens}": [_count(row.get(view.tokens)) for row in rows],
        **{f"Minus `{name}`": [_difference(row, name) for row in rows] for name in view.baselines},
    }
    filled = [[title, *cells] for title, cells in columns.items() if any(cells)]
    return [list(line) for line in zip(*filled, strict=True)]


def _by_budget(view: Budgets) -> list[list[str]]:
    versus = [f"Minus `{name.partition('/')[2]}`" for name in view.baselines]
    return [
        ["Strategy", "Budget", "Accuracy", "Tokens written", "Read", *versus],
        *(
            [
                *(f"`{strategy}`".replace(", scored`", "`, scored"), str(budget)),
                f"{row['accuracy']:.1%}",
                *map(_count, (row["tokens_per_problem"], row["prompt_tokens_per_problem"])),
                *(_difference(row, f"{view.arm}/{name}") for name in view.baselines),
            ]
            for strategy, rows in view.curves().items()
            for budget, row in rows.items()
        ),
    ]


def _count(tokens: float | None) -> str:
    return f"{tokens:,.0f}" if tokens else ""


def _seeds(row: Row) -> str:
    return ", ".join(f"{each * 100:.1f}" for each in row["by_seed"] if row["by_seed"][1:])


def _difference(row: Row, baseline: str) -> str:
    found = row["versus"].get(baseline)
    return f"{found['difference'] * 100:+.1f} {_interval(found, '+')}" if found else ""


def _interval(estimate: Row, sign: str) -> str:
    low, high = (f"{end * 100:{sign}.1f}" for end in estimate["ci95"])
    return f"({low} to {high})"
