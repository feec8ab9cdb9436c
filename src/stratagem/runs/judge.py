"""A verifier that asks a model whether a response meets a rubric."""

import re
from pathlib import Path

from stratagem.core.errors import StratagemError
from stratagem.core.files import read_text
from stratagem.core.problem import Problem
from stratagem.core.trajectory import Span
from stratagem.core.wording import request, worded
from stratagem.methods.writer import Writer
from stratagem.models.devices import EngineConfig
from stratagem.runs.engines import Models
from stratagem.runs.origin import find_origin

# The last line, or the last sentence of it, and nothing after the word.
_VERDICT = re.compile(
    r"(?i)(?:^|[.!?]\s|\n)[\s*_#>`-]*(?:final )?verdict[*_ ]*:[\s*_`]*(yes|no)[\s*_`.!]*\Z"
)
_LOCAL_TOKENS, _ENDPOINT_TOKENS = 8, 4096


class Judge:
    """`model` is a hub id, a folder or an endpoint, and `rubric` a text or its file. Without a
    rubric, a response passes if its answer is right, by the gold where there is one."""

    _time_limit = 600.0

    def __init__(self, model: str | Path, rubric: str | Path | None = None) -> None:
        text = str(rubric or "")
        if isinstance(rubric, Path) or re.fullmatch(r"\S+\.\w{1,4}|\S*/\S+", text):
            if not Path(text).is_file():
                raise StratagemError(f"There is no rubric file {text}. Check the path.")
            text = read_text(Path(text))
        origin, engine = find_origin(model), EngineConfig()
        self.settings = (str(model), text.strip() or worded("default-rubric"))
        self._models = Models(origin, origin.prompter(origin.prompt, engine), engine, seed=0)
        self._writer: Writer | None = None

    async def __call__(self, problem: Problem, response: str) -> bool:
        model, rubric = self.settings
        if not self._writer:
            loaded = self._models.load_helper(model)
            self._writer = Writer(loaded.engine, loaded.prompter, 0.0)
        gold = " or ".join(filter(None, (problem.answer, *problem.aliases))) or "(none is given)"
        fields = {"problem": problem.statement(), "gold": gold, "response": response.strip()}
        [asked] = request("judge-response", rubric=rubric, **fields)
        # A served model may think first. A local one is made to give its verdict at once.
        served = self._models.origin.endpoint
        cap, opening = (_ENDPOINT_TOKENS, "") if served else (_LOCAL_TOKENS, "Verdict:")
        for reminder in ("", f" {worded('judge-reminder')}"):
            messages = [asked | {"content": asked["content"] + reminder}]
            reply = await self._writer.ask(messages, "judge", cap, 0, opening, problem.images)
            if (verdict := _read_verdict(reply, opening)) is not None:
                return verdict
        raise ValueError(f"the judge gave no verdict: {reply.text[-80:]!r}")


def _read_verdict(reply: Span, opening: str) -> bool | None:
    """The verdict, if the reply gives it in the form that was asked for."""
    # After our opening the verdict is the first line, if that has ended. Else it ends the reply.
    line, line_end, _ = reply.text.lstrip().partition("\n")
    is_whole = reply.finish != "length" or (opening and line_end)
    found = is_whole and _VERDICT.search(opening + line if opening else reply.text)
    return found[1].lower() == "yes" if found else None
