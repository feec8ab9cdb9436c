"""Writes a library whose templates are random sequences of actions, as the control for a search:

python -m experiments.random_library LIBRARY OUT.toml
"""

import sys
from pathlib import Path
from random import Random

from stratagem.methods.templaterl.actions import allowed_next
from stratagem.methods.templaterl.library import Library, Template
from stratagem.methods.templaterl.library_file import load_library, save_library

_DEPTH = 5


def randomize(library: Library, seed: int = 0) -> Library:
    """It has as many templates as `library`, with their PCC and support."""
    random, drawn = Random(seed), dict[tuple[str, ...], None]()
    while len(drawn) < len(library.templates):
        actions: tuple[str, ...] = ()
        for _ in range(random.randint(1, _DEPTH)):
            if allowed := allowed_next(library.actions, actions):
                actions += (random.choice(allowed),)
        drawn[actions] = None
    templates = (
        Template(actions=actions, pcc=old.pcc, support=old.support)
        for actions, old in zip(drawn, library.templates, strict=True)
    )
    return Library(pcc=library.pcc, actions=library.actions, templates=tuple(templates))


if __name__ == "__main__":
    save_library(randomize(load_library(Path(sys.argv[1]))), Path(sys.argv[2]))
