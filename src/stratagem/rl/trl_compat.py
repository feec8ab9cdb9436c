"""Users' reward functions, in our form or in TRL's, behind one call."""

import asyncio
import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.plugins import load_plugin
from stratagem.core.problem import Problem
from stratagem.core.tasks import run_sync
from stratagem.verifiers.arguments import bound_by_name, split_score

Messages = Sequence[dict[str, str]]

_TRL_ARGUMENTS = {"prompts", "completions", "completion_ids"}
_FORMS = "Write it as reward(problem, response), or as TRL's reward(completions, **kwargs)."


def load_reward(spec: str | Callable[..., Any], format: str | None = None) -> "UserReward":
    """Wrap a reward function, or load one by `module:name`. `format` is `reward_format`."""
    function = load_plugin(spec, "reward function") if isinstance(spec, str) else spec
    if not callable(function) or inspect.isclass(function):
        raise StratagemError(f"The reward {spec!r} is not a function. {_FORMS}")
    return function if isinstance(function, UserReward) else UserReward(function, format)


class UserReward:
    """Scores a batch of responses. None means that the reward does not apply to that one."""

    def __init__(self, function: Callable[..., Any], format: str | None = None) -> None:
        inner = getattr(function, "func", function)  # Looks inside functools.partial.
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self._function = function
        signature = inspect.signature(function)
        self._parameters = signature.parameters
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())
        is_trl = _TRL_ARGUMENTS & set(self._parameters)
        self._simple = None if is_trl else bound_by_name(function, self.name)
        if not (self._simple or self._takes_any or is_trl):
            raise StratagemError(f"The reward function '{self.name}' takes {signature}. {_FORMS}")
        self._guesses = format is None
        self._wants_chat = _reads_messages(inner) if self._guesses else format == "messages"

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
                scores = self._call_as_trl(_columns(problems, response_ids), prompts, responses)
        except StratagemError:
            raise
        except (Exception, SystemExit) as error:
            raise StratagemError(
                f"The reward function '{self.name}' raised {type(error).__name__}: {error}"
                f"{_origin(error)}. Fix it, or return None where it does not apply."
            ) from error
        return self._checked(scores, len(responses))

    def _call_as_trl(
        self, columns: dict[str, Any], prompts: Sequence[Messages], responses: Sequence[str]
    ) -> Any:
        def call(chat: bool) -> Any:
            offered = columns | _texts(prompts, responses, chat)
            self._require(offered)
            taken = {k: v for k, v in offered.items() if self._takes_any or k in self._parameters}
            return _awaited([self._function(**taken)])[0]

        # TRL passes strings or messages, as the data set has them; the wrong one soon fails.
        try:
            return call(self._wants_chat)
        except (TypeError, AttributeError, IndexError):
            if not self._guesses:
                raise
            with suppress(Exception):
                scores = call(not self._wants_chat)
                self._wants_chat = not self._wants_chat
                return scores
            raise

    def _require(self, offered: dict[str, Any]) -> None:
        for name, parameter in self._parameters.items():
            variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if name not in offered and not variadic and parameter.default is parameter.empty:
                raise StratagemError(
                    f"The reward function '{self.name}' needs '{name}', which is not a column of "
                    f"the data. Add that column, or use one of: {', '.join(offered)}."
                )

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


def _reads_messages(function: Any) -> bool:
    """Whether it takes chat messages. Its source is read, as it may hide a trial call's error."""
    try:
        source = inspect.getsource(function if inspect.isroutine(function) else type(function))
    except (OSError, TypeError):
        return False
    return bool(re.search(r"""(?:\[|\.get\()["']content["']""", source))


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


def _texts(prompts: Sequence[Messages], responses: Sequence[str], chat: bool) -> dict[str, Any]:
    if chat:
        return {
            "prompts": [[dict(message) for message in prompt] for prompt in prompts],
            "completions": [[{"role": "assistant", "content": text}] for text in responses],
        }
    joined = ["\n\n".join(message["content"] for message in prompt) for prompt in prompts]
    return {"prompts": joined, "completions": list(responses)}


def _awaited(results: list[Any]) -> list[Any]:
    async def gather() -> list[Any]:
        return await asyncio.gather(*results)

    return run_sync(gather()) if inspect.isawaitable(results[0]) else results


def _origin(error: BaseException) -> str:
    assert error.__traceback__
    frames = inspect.getinnerframes(error.__traceback__, context=0)
    return f" ({frames[-1].filename}, line {frames[-1].lineno})"
