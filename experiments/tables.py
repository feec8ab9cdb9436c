"""A view of the results as a Markdown table."""

from experiments.views import Budgets, Row, View, kinds


def table(view: View | Budgets) -> str:
    if isinstance(view, Budgets):
        return _markdown(_by_budget(view))
    return "\n\n".join(map(_markdown, [_by_arm(view), *([_by_kind(view)] if view.by_kind else [])]))


def _markdown(cells: list[list[str]]) -> str:
    header, *lines = cells
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def _by_kind(view: View) -> list[list[str]]:
    shares: dict[str, dict[str, str]] = {}
    for row in view.all_rows():
        for kind, own in row["by_kind"].items():
            shares.setdefault(kind, {})[row["arm"]] = f"{own['accuracy']:.0%}"
    rows = view.rows()
    return [
        ["Kind", *(f"`{row['arm']}`" for row in rows)],
        *([f"`{kind}`", *(own[row["arm"]] for row in rows)] for kind, own in shares.items()),
        ["Tokens a problem", *(f"{row['tokens_per_problem']:.0f}" for row in rows)],
        ["Cut off", *(f"{row['truncated']:.0%}" for row in rows)],
    ]


def _by_arm(view: View) -> list[list[str]]:
    rows = view.rows()
    columns = {
        "Arm": [f"`{row['arm']}`" for row in rows],
        "Evaluation": kinds(rows),
        "Accuracy": [f"{row['accuracy']:.1%} {_interval(row, '')}" for row in rows],
        "By seed": [_seeds(row) for row in rows],
        "Tokens trained": [_trained(row) * view.shows_training for row in rows],
        **{f"Minus `{name}`": [_difference(row, name) for row in rows] for name in view.baselines},
    }
    filled = [[title, *cells] for title, cells in columns.items() if any(cells)]
    return [list(line) for line in zip(*filled, strict=True)]


def _by_budget(view: Budgets) -> list[list[str]]:
    curves = {(m, name): rows for m in view.arms for name, rows in view.curves(m).items()}
    budgets = sorted({budget for rows in curves.values() for budget in rows})
    lines = [["Model", "Strategy", *map(str, budgets), "On a quarter of the tokens"]]
    for (model, strategy), rows in curves.items():
        cells = [_cost(rows[budget]) if budget in rows else "" for budget in budgets]
        lines.append([model, f"`{strategy}`", *cells, _within_allowance(view, model, rows)])
    return lines


def _within_allowance(view: Budgets, model: str, rows: dict[int, Row]) -> str:
    """The largest budget that fits, so that test accuracy chooses nothing."""
    # A quarter of the reference's own votes must not miss by a token.
    most = 1.01 * view.allowance(model)
    fitting = [budget for budget, row in rows.items() if row["tokens_per_problem"] <= most]
    name = "/".join(view.baseline(model)[key] for key in ("arm", "stage", "setting"))
    return f"{max(fitting)}: {_difference(rows[max(fitting)], name)}" if fitting else ""


def _cost(row: Row) -> str:
    return f"{row['accuracy']:.1%}, {row['tokens_per_problem']:.0f}"


def _trained(row: Row) -> str:
    return f"{row['trained_tokens']:,.0f}" if row["trained_tokens"] else ""


def _seeds(row: Row) -> str:
    return ", ".join(f"{each * 100:.1f}" for each in row["by_seed"] if row["by_seed"][1:])


def _difference(row: Row, baseline: str) -> str:
    found = row["versus"].get(baseline)
    return f"{found['difference'] * 100:+.1f} {_interval(found, '+')}" if found else ""


def _interval(estimate: Row, sign: str) -> str:
    low, high = (f"{end * 100:{sign}.1f}" for end in estimate["ci95"])
    return f"({low} to {high})"
