"""A trajectory is a list of spans. Ids are kept as sampled and never rebuilt from text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING, Any, Literal

from stratagem.core.problem import Problem
from stratagem.core.thoughts import Marks
from stratagem.core.tools import Turn

if TYPE_CHECKING:
    from stratagem.core.images import Images

Role = Literal[
    "prompt", "action", "step", "plan", "execution", "cue", "answer", "observation",
    "judge", "merge", "revision", "count", "mining",
]  # fmt: skip
Author = Literal["policy", "guidance", "environment"]
Finish = Literal["eos", "stop", "length"]
Messages = list[dict[str, Any]]

UNKNOWN_ID = -1
"""Stands for each token of a chat endpoint's reply, of which only the number is known."""

_STORED_IF_SET = (
    *("action", "weight", "finish", "entropy"),
    *("reasoning", "only_reasoning", "left_out", "context_tokens", "turns", "reward"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Span:
    role: Role
    ids: tuple[int, ...]
    text: str = ""
    action: str | None = None
    """The template action that this span opens or carries out."""
    weight: float = 0.0
    """Multiplies the advantage of each token; 0 leaves the span out of the loss."""
    logprobs: tuple[float, ...] | None = None
    """One per id, under `temperature` and before top-p. None for injected text, and from
    a chat endpoint."""
    temperature: float = 1.0
    entropy: float | None = None
    """Summed over the tokens, in nats."""
    finish: Finish | None = None
    messages: Messages | None = None
    """The chat behind a prompt, for a sampler that takes no ids."""
    images: "Images | None" = field(default=None, compare=False, repr=False)
    """The images of a prompt."""
    marks: Marks | None = field(default=None, compare=False, repr=False)
    """On a prompt: the marks of the thought that may follow it."""
    common_length: int = field(default=0, compare=False)
    """On a prompt: how many of its first tokens other problems' prompts share, if that is most."""
    turns: tuple[Turn, ...] = ()
    """On an observation: the reply that called tools, and their results."""
    reward: float = 0.0
    """On an observation: what the environment gave for that turn."""
    reasoning: str = ""
    """What an endpoint returned as its thought, apart from the text."""
    only_reasoning: bool = False
    """An endpoint's reply held reasoning, shown or hidden, and no text."""
    left_out: tuple[str, ...] = ()
    """The fields of the request that an endpoint did not get as they were asked for."""
    context_tokens: int | None = None
    """How many tokens an endpoint read to write this span."""
    # Not compared: the weight sync check asks whether a reply is the same after an update.
    policy_version: int | None = field(default=None, compare=False)
    """The version of the weights that sampled it, during training; of several, the oldest."""
    token_versions: tuple[int | None, ...] = field(default=(), compare=False)
    """In asynchronous RL, the version that sampled each token."""

    @property
    def sampled(self) -> bool:
        return self.logprobs is not None or self.finish is not None

    @property
    def author(self) -> Author:
        """Who wrote it. Only the policy's spans get a policy gradient. Guidance, which is text that
        we inject, can be imitated. The environment's spans are neither trained on nor graded."""
        if self.role in ("prompt", "observation"):
            return "environment"
        return "policy" if self.sampled else "guidance"

    @property
    def versions(self) -> tuple[int | None, ...]:
        """The version of the weights that sampled each token."""
        return self.token_versions[: len(self.ids)] or (self.policy_version,) * len(self.ids)

    def ids_before(self, following: "Span | None") -> tuple[int, ...]:
        """The ids that `following` is conditioned on.

        An end-of-turn token stays only if the environment speaks next. Where we go on with the
        reply, text after that token would lie outside the turn.
        """
        ends_turn = following is not None and following.author == "environment"
        return self.ids[:-1] if self.finish == "eos" and not ends_turn else self.ids

    def joined(self, more: "Span") -> "Span":
        """This sampled span, with one that was sampled right after it."""
        return replace(
            self,
            ids=self.ids + more.ids,
            text=self.text + more.text,
            logprobs=self.logprobs and self.logprobs + (more.logprobs or ()),
            entropy=self.entropy and self.entropy + (more.entropy or 0.0),
            finish=more.finish,
            token_versions=self.token_versions and self.versions + more.versions,
        )

    def record(self, exact: bool = False) -> dict[str, Any]:
        """As JSON values. Logs round the log-probabilities; resuming needs them `exact`."""
        record: dict[str, Any] = {"role": self.role, "text": self.text}
        if self.ids and (exact or self.ids[0] != UNKNOWN_ID):
            record["ids"] = self.ids
        if self.logprobs is not None:
            record["logprobs"] = [value if exact else round(value, 4) for value in self.logprobs]
        if self.token_versions:
            record["versions"] = self.versions
        if self.sampled:
            record |= {"temperature": self.temperature, "finish": self.finish}
        return record | {name: value for name in _STORED_IF_SET if (value := getattr(self, name))}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Span":
        values: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
        versions = values.pop("versions", ())
        oldest = next(iter(versions), None)
        return cls(**{"ids": (), **values}, token_versions=versions, policy_version=oldest)


def context_ids(spans: Iterable[Span]) -> tuple[int, ...]:
    """The ids that the model reads before it continues these spans."""
    pairs = pairwise([*spans, None])
    return tuple(token for span, following in pairs if span for token in span.ids_before(following))


@dataclass(frozen=True, slots=True)
class Trajectory:
    problem: Problem
    spans: tuple[Span, ...]
    template: str | None = None
    truncated: bool = False
    """It reached the rollout's token cap, or the context ran out."""
    plan: str | None = None
    """The plan that was carried out, where the prompt holds it and the response does not."""
    environment_reward: float | None = None
    """What the problem's environment gave at the end of the episode; NaN if that failed."""

    def extended(self, *spans: Span) -> "Trajectory":
        return replace(self, spans=(*self.spans, *spans))

    @property
    def response(self) -> str:
        return "".join(span.text for span in self.spans if span.author != "environment")

    @property
    def last_turn(self) -> str:
        """The response since the last tool's result. Without tools, it is all of it."""
        own = takewhile(lambda span: span.author != "environment", reversed(self.spans))
        return "".join(reversed([span.text for span in own]))

    @property
    def reply(self) -> str:
        """The part of the last turn that is verified: what follows the thought, once it closes."""
        return self.marks.reply(self.last_turn) if self.marks else self.last_turn

    @property
    def work(self) -> str:
        """The response without its thought's marks, to be quoted in another prompt."""
        return self.marks.removed(self.response) if self.marks else self.response

    @property
    def marks(self) -> Marks | None:
        return self.spans[0].marks if self.spans else None

    @property
    def thinking(self) -> bool:
        """Whether a thought is open."""
        return bool(self.marks and self.marks.is_open(self.last_turn))

    @property
    def sampled_tokens(self) -> int:
        return sum(len(span.ids) for span in self.spans if span.sampled)

    @property
    def turn_rewards(self) -> list[float]:
        return [span.reward for span in self.spans if span.turns]

    @property
    def cut_off(self) -> bool:
        """Whether the last span hit its token cap, so that the text may end mid-answer."""
        return self.spans[-1].finish == "length"

    def record(self) -> dict[str, Any]:
        return {
            "problem": self.problem.id,
            "template": self.template,
            "truncated": self.truncated,
            "spans": [span.record() for span in self.spans],
        }
