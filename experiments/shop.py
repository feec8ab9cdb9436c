"""Teach a task that needs look-ups and a calculator:

python -m experiments.shop FOLDER SEED [examples]
"""

import random
import re
import sqlite3
import sys

import stratagem

ITEMS = [
    *("anvil", "banjo", "candle", "drum", "easel", "flute"),
    *("globe", "hammer", "kettle", "ladder", "mirror", "pillow"),
]
PRICES = dict(zip(ITEMS, random.Random(0).sample(range(113, 990), len(ITEMS)), strict=True))


def price(item: str) -> int:
    """Look up what one item costs, in dollars.

    Args:
        item: The item's name.
    """
    return PRICES[item.lower().removesuffix("s")]


def calculator(expression: str) -> float:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers with + - * / and brackets.
    """
    if not re.fullmatch(r"[\d\s.+*/()-]+", expression):
        raise ValueError("give numbers and operators only")
    [[value]] = sqlite3.connect(":memory:").execute(f"SELECT {expression}")
    return float(value) if value % 1 else int(value)


def write_row(draw: random.Random) -> dict[str, object]:
    item, count, paid = draw.choice(ITEMS), draw.randrange(13, 98), draw.randrange(100, 999)
    cost = count * PRICES[item]
    question, answer = draw.choice(
        [
            (f"What do {count} {item}s cost?", cost),
            (f"What do {count} {item}s cost, with {paid} dollars for delivery?", cost + paid),
            (f"What do {count} {item}s cost, after a discount of {paid} dollars?", cost - paid),
        ]
    )
    return {"question": question, "answer": answer}


def write_example(question: str, item: str, expression: str) -> dict[str, object]:
    chat: list[dict[str, object]] = [{"role": "user", "content": question}]
    for tool, arguments in ((price, {"item": item}), (calculator, {"expression": expression})):
        call = {"type": "function", "function": {"name": tool.__name__, "arguments": arguments}}
        chat.append({"role": "assistant", "content": "", "tool_calls": [call]})
        chat.append({"role": "tool", "content": str(result := tool(**arguments))})
    return {
        "messages": [*chat, {"role": "assistant", "content": f"They cost \\boxed{{{result}}}."}]
    }


EXAMPLES = [
    write_example("What do 11 drums cost?", "drum", f"11 * {PRICES['drum']}"),
    write_example(
        "What do 12 flutes cost, with 90 dollars for delivery?",
        "flute",
        f"12 * {PRICES['flute']} + 90",
    ),
]

if __name__ == "__main__":
    draw = random.Random(1)
    rows = [write_row(draw) for _ in range(320)]
    stratagem.teach(
        "ibm-granite/granite-4.0-350m",
        stratagem.load_problems(rows, tools=[price, calculator]),
        sys.argv[1],
        examples=EXAMPLES if "examples" in sys.argv[3:] else None,
        tokens=10_000,
        overrides={"seed": int(sys.argv[2])},
    )
