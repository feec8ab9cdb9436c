"""The set-up that commands outside a recipe share: a model's loader, and its data's reader."""

from collections.abc import Iterator
from contextlib import contextmanager

from stratagem.core import ranks
from stratagem.models.devices import out_of_memory_explained
from stratagem.runs.engines import Models, check_engine
from stratagem.runs.origin import Origin
from stratagem.runs.settings import ModelSettings
from stratagem.runs.sources import Sources
from stratagem.verifiers import Grader


@contextmanager
def open_model(origin: Origin, settings: ModelSettings) -> Iterator[tuple[Models, Sources]]:
    engine, seed = settings.engine, settings.seed
    check_engine(engine)
    prompter = origin.prompter(origin.prompt_with(settings.prompt), engine)
    with ranks.joined(engine.torch_device()), Grader() as grader, out_of_memory_explained():
        yield Models(origin, prompter, engine, seed), Sources(prompter, grader, seed)
