"""The template library."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from stratagem.core.config import Config
from stratagem.core.formats import FORMAT, migrate_library
from stratagem.methods.kinds import ANY_KIND
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS, ActionSet, explain_invalid
from stratagem.methods.templaterl.pcc import Estimator

MOST_QUESTIONS = 6

Provenance = Literal["hand", "starter", "search", "training", "test", "solutions"]


class SolvedExample(Config):
    question: str
    response: str
    answer: str


class Gain(Config):
    """Accuracy with a template and without, on problems that the search did not see."""

    problems: int = Field(ge=1)
    guided: float = Field(ge=0, le=1)
    unguided: float = Field(ge=0, le=1)

    @property
    def size(self) -> float:
        return self.guided - self.unguided


class Template(Config):
    actions: tuple[str, ...] = Field(min_length=1)
    pcc: float = Field(ge=0)
    """The mean count of conditions in the problems that it solved."""
    subquestions: float | None = Field(default=None, ge=0)
    """Their mean count of sub-questions; pcc stands in without one."""
    origin: Provenance = "hand"
    pinned: bool = False
    """It is retrieved before any other, and never makes room for another."""
    disabled: bool = False
    """It is never retrieved, and mining does not bring it back."""
    support: int = Field(default=0, ge=0)
    """For how many problems search or mining found it."""
    reward: float | None = Field(default=None, ge=0, le=1)
    """The mean share of votes for the right answer at the end of a search's traces."""
    uses: int = Field(default=0, ge=0)
    successes: int = Field(default=0, ge=0)
    outcomes: tuple[tuple[int, NonNegativeFloat, NonNegativeFloat], ...] = ()
    """For each PCC that it has met: successes and failures, of which old ones have faded."""
    questions: tuple[str, ...] = ()
    """A few of its problems, for retrieval by meaning."""
    example: SolvedExample | None = None
    gains: dict[str, Gain] = Field(default_factory=dict)
    """By kind of problem. A template that has any guides only those kinds."""

    @property
    def name(self) -> str:
        return ">".join(self.actions)

    def gain(self, kind: str | None) -> Gain | None:
        return self.gains.get(kind or ANY_KIND, self.gains.get(ANY_KIND))

    def joined(self, other: "Template") -> "Template":
        """Merge with `other`, a template with the same actions, pooling their statistics."""
        if other.origin == "hand" and self.origin != "hand":
            return other.joined(self)
        own, added = max(self.support, 1), max(other.support, 1)

        def mean(first: float | None, second: float | None) -> float | None:
            if first is None or second is None:
                return second if first is None else first
            return round((first * own + second * added) / (own + added), 3)

        outcomes: dict[int, tuple[float, float]] = {}
        for pcc, won, lost in (*self.outcomes, *other.outcomes):
            before = outcomes.get(pcc, (0.0, 0.0))
            outcomes[pcc] = round(before[0] + won, 3), round(before[1] + lost, 3)
        # Figures that a user wrote decide retrieval, so they are kept as written.
        means = (
            {}
            if self.origin == "hand"
            else {
                key: mean(getattr(self, key), getattr(other, key))
                for key in ("pcc", "subquestions", "reward")
            }
        )
        room = max(MOST_QUESTIONS, len(self.questions))
        return self.but(
            **means,
            **{
                key: getattr(self, key) + getattr(other, key)
                for key in ("support", "uses", "successes")
            },
            **{
                key: getattr(self, key) or getattr(other, key)
                for key in ("pinned", "disabled", "example")
            },
            gains=other.gains | self.gains,
            outcomes=tuple((pcc, *counts) for pcc, counts in sorted(outcomes.items())),
            questions=tuple(dict.fromkeys((*self.questions, *other.questions)))[:room],
        )


class SearchRecord(Config):
    model: str
    seeds: int
    solved: int
    unparsed_pcc: int
    sampled_tokens: int


class Library(Config):
    format: int = FORMAT
    pcc: Estimator = "lexical"
    """The estimator behind the templates' counts, which queries use too."""
    search: SearchRecord | None = None
    actions: ActionSet
    kinds: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """A few questions of each kind, by which a problem that names none is recognised."""
    templates: tuple[Template, ...] = ()
    """Empty only after a search in which none beat the unguided model."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, values: Any) -> Any:
        return migrate_library(values) if isinstance(values, Mapping) else values

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        seen = Counter[str]()
        for number, template in enumerate(self.templates, 1):
            seen[template.name] += 1
            reason = explain_invalid(self.actions, template.actions)
            if seen[template.name] > 1:
                reason = "it appears 2 times. Keep one of them."
            if reason:
                raise ValueError(f"templates[{number}] ({template.name}): {reason}")
        if not (self.templates or self.search):
            raise ValueError("there is no template. Add a [[templates]] table.")
        if self.templates and all(template.disabled for template in self.templates):
            raise ValueError("every template is disabled. Take `disabled = true` off one.")
        return self

    def guidance(self) -> Any:
        """The fields that affect guided rollouts, as plain values."""
        unread = {"example", "uses", "successes", "reward", "origin"}
        left_out: Any = {"search": True, "templates": {"__all__": unread}}
        return self.model_dump(exclude=left_out | ({} if self.kinds else {"kinds": True})) | {
            # Stored samples are found by these values, in which the format has no part.
            "format": 1
        }

    def action_shares(self) -> dict[str, float]:
        """Each action's share of the steps of enabled templates, weighted by support."""
        counts = Counter[str]()
        for template in self.templates:
            for name in () if template.disabled else template.actions:
                counts[name] += max(template.support, 1)
        return {name: counts[name] / max(counts.total(), 1) for name in self.actions}


STARTER = Library(
    actions=DEFAULT_ACTIONS,
    templates=tuple(
        Template(actions=tuple(actions.split()), pcc=pcc, subquestions=parts, origin="starter")
        for actions, pcc, parts in [
            ("CoT", 1, 1),
            ("SA CoT", 2, 2),
            ("OST OST CoT", 3, 3),
            ("DC CoT", 4, 4),
            ("SA OST SR CoT", 5, 5),
            ("SA DC SR CoT", 7, 7),
        ]
    ),
)
"""Written by us and found by no search: longer templates for problems that give more."""
