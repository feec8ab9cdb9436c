"""The small files of an export: the tokenizer, the configs, the library and the prompt format."""

import json
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from stratagem.core.files import write_json, write_text
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.methods.templaterl.library_file import as_text, parse_library, read_library_text
from stratagem.models.hub import split_revision
from stratagem.runs.exports.template import write_template

_TOKENIZER = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("tokenizer.model", "vocab.json", "merges.txt"),
)
_PROCESSOR = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_length")
_SAME_MODEL = ("architectures", "vocab_size")


def copy_base_files(base: str, same_tokenizer: bool, folder: Path) -> None:
    """Take the base model's own files where they still hold. Other programs, and older releases of
    transformers, read those and not always what this release writes."""
    for name in (*_PROCESSOR, *(_TOKENIZER if same_tokenizer else ())):
        if file := _find(base, name):
            shutil.copyfile(file, folder / name)
    if (file := _find(base, "config.json")) and (folder / "config.json").exists():
        theirs, ours = (
            json.loads(file.read_bytes()),
            json.loads((folder / "config.json").read_bytes()),
        )
        if same_tokenizer and all(theirs.get(key) == ours.get(key) for key in _SAME_MODEL):
            theirs.pop("_name_or_path", None)
            dtypes = dict.fromkeys(("dtype", "torch_dtype"), ours["dtype"])
            write_json(folder / "config.json", theirs | dtypes)


def write_prompt_files(prompter: Prompter, problems: Sequence[Problem], folder: Path) -> None:
    """Have the folder pose a question, decode and stop as the run did."""
    template, end = write_template(prompter, problems), prompter.end_of_turn
    write_text(folder / "chat_template.jinja", template)
    shutil.rmtree(folder / "additional_chat_templates", ignore_errors=True)

    def edit_tokenizer(config: dict[str, Any]) -> None:
        config |= {"chat_template": template} if "chat_template" in config else {}
        config.pop("name_or_path", None)
        # A base model may name a class that splits text otherwise, which transformers overrules
        # only beside a config.json. This name takes tokenizer.json as it is, in every release.
        if type(prompter.tokenizer).__name__ == "TokenizersBackend":
            config["tokenizer_class"] = "PreTrainedTokenizerFast"

    def edit_generation(config: dict[str, Any]) -> None:
        for key in (*_SAMPLING, "_from_model_config"):
            config.pop(key, None)
        # Greedy in a way that vLLM reads too. It ignores do_sample, and transformers refuses to
        # save a model again whose temperature is 0.
        config |= {"do_sample": True, "top_k": 1, "max_new_tokens": prompter.format.most_tokens}
        config["eos_token_id"] = sorted(prompter.eos_ids, key=lambda token: (token != end, token))

    _edit(folder / "tokenizer_config.json", edit_tokenizer)
    _edit(folder / "generation_config.json", edit_generation)


def write_library(source: Path, folder: Path, with_questions: bool) -> None:
    """Copy a library, by default without the problems and the model's path that it quotes."""
    library = parse_library(text := read_library_text(source), source)
    if not with_questions:
        templates = tuple(each.but(questions=(), example=None) for each in library.templates)
        search = library.search and library.search.but(model=Path(library.search.model).name)
        text = as_text(library.but(templates=templates, kinds={}, search=search), text)
    write_text(folder / "library.toml", text)


def _find(model: str, name: str) -> Path | None:
    source, revision = split_revision(model)
    with suppress(OSError):
        return Path(cached_file(source, name, revision=revision))
    return None


def _edit(file: Path, change: Callable[[dict[str, Any]], None]) -> None:
    config = json.loads(file.read_bytes()) if file.exists() else {}
    change(config)
    write_json(file, config)
