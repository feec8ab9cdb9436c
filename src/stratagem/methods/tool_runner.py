"""Runs one episode's tool calls. Whatever goes wrong in a call becomes a message to the model."""

import asyncio
import inspect
import json
import logging
import math
import threading
from collections.abc import Awaitable, Callable
from functools import cache, partial
from numbers import Real
from typing import Any

from stratagem.core.environments import find_tools, reset_environment
from stratagem.core.errors import StratagemError
from stratagem.core.interrupts import OutOfTime, call_with_limit
from stratagem.core.tasks import rejoin
from stratagem.core.tools import MALFORMED, Call, Toolbox

logger = logging.getLogger(__name__)

_LONGEST_ERROR = 300


class ToolRunner:
    def __init__(self, toolbox: Toolbox) -> None:
        self.toolbox, self.functions = toolbox, dict(toolbox.functions)
        self.environment: Any = None
        if toolbox.environment:
            self.environment, opening = reset_environment(toolbox.environment, toolbox.row)
            self.functions |= find_tools(self.environment)
            if opening != toolbox.opening:
                raise StratagemError(
                    f"The environment's reset gave {toolbox.opening!r:.80} and then "
                    f"{opening!r:.80} for one row. Derive what is random in it from the row."
                )

    async def run(self, call: Call) -> str:
        if call is MALFORMED:
            return "Error: that call is malformed. Give a tool's name and its arguments as JSON."
        if call.name not in self.functions:
            return f"Error: there is no tool {call.name!r:.60}. Use {', '.join(self.functions)}."
        try:
            result = await self._call(partial(self.functions[call.name], **call.arguments))
            text = (
                result
                if isinstance(result, str)
                else json.dumps(result, ensure_ascii=False, default=str)
            )
        except OutOfTime:
            return f"Error: the tool did not answer in {self.toolbox.timeout:g} s."
        except (Exception, SystemExit) as error:
            text = f"Error: {type(error).__name__}: {error}"[:_LONGEST_ERROR]
        most = self.toolbox.max_output
        text = text if len(text) <= most else f"{text[:most]}\n[{len(text) - most} more characters]"
        return text.encode(errors="replace").decode()

    @property
    def is_done(self) -> bool:
        """Whether the environment has ended the episode."""
        done = getattr(self.environment, "done", False)
        return not callable(done) and bool(done)

    def take_turn_reward(self) -> float:
        """What the environment has put in `turn_reward` since the last turn."""
        if not (reward := getattr(self.environment, "turn_reward", None)):
            return 0.0
        if not (isinstance(reward, Real) and math.isfinite(reward)):
            raise StratagemError(
                f"The environment's turn_reward is {reward!r:.80}. Set it to a finite number."
            )
        self.environment.turn_reward = 0.0
        return float(reward)

    async def reward(self) -> float | None:
        """None if there is no environment that gives one, and NaN if it fails to."""
        if not (self.toolbox.episode and self.environment):
            return None
        try:
            return float(await self._call(self.environment.get_reward))
        except Exception as error:
            logger.warning("The environment's get_reward failed: %r", error)
            return math.nan

    async def _call(self, function: Callable[[], Any]) -> Any:
        """A plain function runs at once, in this thread. An async one runs beside the sampling."""
        result = call_with_limit(function, self.toolbox.timeout)
        if not inspect.isawaitable(result):
            return result
        running = asyncio.run_coroutine_threadsafe(
            _within(result, self.toolbox.timeout), _background_loop()
        )
        try:
            # Its own timer cannot fire while a call blocks that loop.
            if not await rejoin(running, 2 * self.toolbox.timeout):
                raise OutOfTime
            return running.result()
        finally:
            running.cancel()


async def _within(call: Awaitable[Any], seconds: float) -> Any:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await call
    except TimeoutError as error:
        raise OutOfTime if limit.expired() else error from None
    except SystemExit as error:
        # It would end the loop that all tools share.
        raise RuntimeError(f"the tool exited with {error.code}") from None


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """One loop for all async tools, as their clients and semaphores need."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
