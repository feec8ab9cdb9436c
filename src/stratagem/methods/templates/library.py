"""The template library, and its file, which people read and edit."""

from collections import Counter
from pathlib import Path
from typing import Any, Self

import tomlkit
from pydantic import Field, model_validator

from stratagem.core.config import Config, parse
from stratagem.core.files import read_toml, write_text
from stratagem.methods.templates.actions import ActionSet, why_invalid
from stratagem.methods.templates.complexity import Estimator

FORMAT = 1

_HEADER = """\
# A Stratagem template library. Reword actions, and add or delete templates, as you like;
# `stratagem library check FILE` reports mistakes.
"""


class Example(Config):
    question: str
    response: str
    answer: str


class Template(Config):
    actions: tuple[str, ...] = Field(min_length=1)
    pcc: float = Field(ge=0)
    """The mean count of conditions in the problems that it solved."""
    support: int = Field(default=0, ge=0)
    """For how many seed problems it was the best trace."""
    reward: float | None = Field(default=None, ge=0, le=1)
    """The mean share of votes for the right answer at the end of those traces."""
    example: Example | None = None

    @property
    def name(self) -> str:
        return ">".join(self.actions)


class SearchRecord(Config):
    model: str
    seeds: int
    solved: int
    unparsed_pcc: int
    sampled_tokens: int


class Library(Config):
    format: int = FORMAT
    pcc: Estimator = "lexical"
    """The estimator behind the templates' values, which queries use too."""
    search: SearchRecord | None = None
    actions: ActionSet
    templates: tuple[Template, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        for number, template in enumerate(self.templates, 1):
            if reason := why_invalid(self.actions, template.actions):
                raise ValueError(f"templates[{number}] ({template.name}): {reason}")
        name, count = Counter(template.name for template in self.templates).most_common(1)[0]
        if count > 1:
            raise ValueError(f"the template {name} appears {count} times. Keep one of them.")
        return self

    @classmethod
    def load(cls, path: Path) -> Self:
        path = library_file(path)
        return parse(cls, read_toml(path, FORMAT), str(path))

    def save(self, path: Path) -> None:
        document = self.model_dump(mode="json", exclude_none=True)
        for template in document["templates"]:
            if example := template.get("example"):
                template["example"] = {key: _readable(text) for key, text in example.items()}
        write_text(path, f"{_HEADER}\n{tomlkit.dumps(document)}")

    def guidance(self) -> Any:
        """All that shapes a guided rollout, as plain values."""
        actions = {name: (a.prompt, a.max_tokens, a.stop) for name, a in self.actions.items()}
        return self.pcc, actions, [(t.actions, t.pcc, t.support) for t in self.templates]

    def nearest(self, pcc: float, count: int) -> list[Template]:
        """Ties go to the better-supported template, and then to the earlier one."""
        # Rounded, so that 2.1 and 1.9 are equally far from 2.
        return sorted(self.templates, key=lambda t: (round(abs(t.pcc - pcc), 6), -t.support))[
            :count
        ]


def library_file(path: Path) -> Path:
    """A run folder stands for the library in it."""
    return path / "library.toml" if path.is_dir() else path


def _readable(text: str) -> Any:
    """Lines as lines and backslashes as they are, where TOML can hold the text that way."""
    plain = text.replace("\n", "").isprintable() and "''" not in text
    if plain and "\n" in text and not text.endswith("'"):
        # TOML drops a line break that follows the opening quotes.
        return tomlkit.value(f"'''\n{text}'''")
    return text
