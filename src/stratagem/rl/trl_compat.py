"""Users' reward functions, in our form, verl's or TRL's, behind one call."""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from stratagem.core.errors import StratagemError
from stratagem.core.plugins import load_plugin
from stratagem.core.problem import Problem
from stratagem.core.tasks import run_sync
from stratagem.verifiers.arguments import FORMS, as_scoring, split_score

Messages = Sequence[dict[str, str]]

_TRL_ARGUMENTS = {"prompts", "completions", "completion_ids"}
_FORMS = f"{FORMS}; or as TRL's f(completions, **kwargs)."


def load_reward(spec: str | Callable[..., Any], format: str | None = None) -> "UserReward":
    """Wrap a reward function, or load one by `module:name`. `format` is `reward_format`."""
    function = load_plugin(spec, "reward function") if isinstance(spec, str) else spec
    if not callable(function) or inspect.isclass(function):
        raise StratagemError(f"The reward {spec!r} is not a function. {_FORMS}")
    return UserReward(function, format)


class UserReward:
    """Scores a batch of responses. None means that the reward does not apply to that one."""

    def __init__(self, function: Callable[..., Any], format: str | None = None) -> None:
        inner = getattr(function, "func", function)  # Looks inside functools.partial.
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self._function, self._format = function, format
        signature = inspect.signature(function)
        self._parameters = signature.parameters
        kinds = [parameter.kind for parameter in self._parameters.values()]
        self._takes_any = inspect.Parameter.VAR_KEYWORD in kinds
        is_trl = _TRL_ARGUMENTS & set(self._parameters) or kinds == [inspect.Parameter.VAR_KEYWORD]
        self._simple = None if is_trl else as_scoring(function)
        if not (self._simple or is_trl):
            raise StratagemError(f"The reward function '{self.name}' takes {signature}. {_FORMS}")

    def __call__(
        self,
        problems: Sequence[Problem],
        prompts: Sequence[Messages],
        responses: Sequence[str],
        response_ids: Sequence[Sequence[int]],
    ) -> list[float | None]:
        if not responses:
            return []
        try:
            if self._simple:
                results = _awaited(list(map(self._simple, problems, responses)))
                scores = [split_score(result)[0] for result in results]
            else:
                offered = _columns(problems, response_ids) | self._texts(prompts, responses)
                [scores] = _awaited([self._function(**self._select(offered))])
        except StratagemError:
            raise
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            is_unstated = not (self._simple or self._format)
            hint = ' If it reads chat messages, set reward_format = "messages".'
            raise StratagemError(
                f"The reward function '{self.name}' raised {type(error).__name__}: {error} "
                f"({frame.filename}, line {frame.lineno}). Fix it, or return None where it does "
                f"not apply.{hint if is_unstated else ''}"
            ) from error
        return self._checked(scores, len(responses))

    def _texts(self, prompts: Sequence[Messages], responses: Sequence[str]) -> dict[str, Any]:
        def present(chat: Messages) -> Any:
            messages = [dict(message) for message in chat]
            text = "\n\n".join(message["content"] for message in chat)
            either = _Text.of(
                text, dict(enumerate(messages, -len(chat))) | dict(enumerate(messages))
            )
            return {"messages": messages, "strings": text, None: either}[self._format]

        replies = ([{"role": "assistant", "content": text}] for text in responses)
        return {"prompts": list(map(present, prompts)), "completions": list(map(present, replies))}

    def _select(self, offered: dict[str, Any]) -> dict[str, Any]:
        for name, parameter in self._parameters.items():
            variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if name not in offered and not variadic and parameter.default is parameter.empty:
                raise StratagemError(
                    f"The reward function '{self.name}' needs '{name}', which is not a column of "
                    f"the data. Add that column, or use one of: {', '.join(offered)}."
                )
        return {k: v for k, v in offered.items() if self._takes_any or k in self._parameters}

    def _checked(self, scores: Any, count: int) -> list[float | None]:
        scores = scores.tolist() if hasattr(scores, "tolist") else scores
        if not isinstance(scores, list | tuple) or len(scores) != count:
            raise StratagemError(
                f"The reward function '{self.name}' returned {scores!r:.80} for {count} "
                "completions. Return a list with a number or None for each."
            )
        return [self._number(score) for score in scores]

    def _number(self, score: Any) -> float | None:
        if score is None:
            return None
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):
            if not isinstance(score, str | bytes):
                return float(score)
        raise StratagemError(
            f"The reward function '{self.name}' gave the score {score!r:.80}. "
            "Return a number, or None where it does not apply."
        )


class _Text(str):
    """A string that can also be indexed as its chat: `completion[0]["content"]`.

    TRL passes strings or messages, as the data set has them, and a signature does not say which.
    """

    parts: Mapping[Any, Any]

    @classmethod
    def of(cls, text: str, parts: Mapping[Any, Any]) -> Self:
        made = cls(text)
        made.parts = parts
        return made

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.parts[key]
        if isinstance(key, int) and key in self.parts:
            return self.of(str(self)[key:][:1], self.parts[key])
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        return key in self.parts or super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self.parts.get(key, default)


def _columns(problems: Sequence[Problem], ids: Sequence[Sequence[int]]) -> dict[str, Any]:
    names = dict.fromkeys(name for problem in problems for name in problem.columns)
    return {
        "answer": [problem.answer for problem in problems],
        "solution": [problem.solution or problem.answer for problem in problems],
        **{name: [problem.columns.get(name) for problem in problems] for name in names},
        "completion_ids": [list(row) for row in ids],
        "trainer_state": None,
        "log_extra": lambda *_, **__: None,
        "log_metric": lambda *_, **__: None,
    }


def _awaited(results: list[Any]) -> list[Any]:
    async def gather() -> list[Any]:
        return await asyncio.gather(*results)

    return run_sync(gather()) if inspect.isawaitable(results[0]) else results
