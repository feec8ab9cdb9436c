from random import Random

import pytest
import torch

from tests.support import tiny_model, tiny_prompter

WORKED = "So.\n\\boxed{2}"


def save_follower(folder):
    random, model, prompter = Random(0), tiny_model(), tiny_prompter()
    adam = torch.optim.Adam(model.parameters(), 0.01)

    def ask(fruit=None):
        text = f"Ada has {random.randrange(300)} {fruit or random.choice(['apples', 'pears'])}."
        return {"role": "user", "content": text}

    for step in range(200):
        adam.param_groups[0]["lr"] = 0.01 * min(1, (200 - step) / 50)
        # It has to tell the fruits apart already, or a few rounds teach that only by luck.
        lessons = (
            (0, "apples", "\\boxed{3}"),
            (0, "pears", "\\boxed{1}"),
            (1 + step % 2, None, WORKED),
        )
        for shown, fruit, reply in lessons:
            turns = [
                t for _ in range(shown) for t in (ask(), {"role": "assistant", "content": WORKED})
            ]
            asked = prompter.chat([*turns, ask(fruit)]).ids
            ids = torch.tensor([[*asked, *prompter.tokenizer.encode(f"{reply}<end>")]])
            labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(asked), -100)
            model(ids, labels=labels).loss.backward()
        adam.step()
        adam.zero_grad()
    model.save_pretrained(folder)
    prompter.tokenizer.save_pretrained(folder)


@pytest.fixture(scope="session")
def follower(once):
    """A tiny model's folder. It boxes 3 for apples and 1 for pears, but 2 after an example."""
    return str(once("follower", save_follower))
