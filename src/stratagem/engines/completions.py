"""Asks for a chat completion, and acts on the refusals that need not end the command."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.engines.connection import Connection, Refusal
from stratagem.engines.replies import Reply

logger = logging.getLogger(__name__)

CAP_NAMES = ("max_tokens", "max_completion_tokens")

_OPTIONAL = ("top_p", "seed", "stop", "chat_template_kwargs", "temperature")
_SMALLEST_CAP = 16
_CAP_REACHED = "max_tokens or model output limit was reached"
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window|limit)|(maximum|model's) context|(prompt|input) is too long"
    r"|maximum (prompt|model) length|input token count|max_new_tokens",
    re.IGNORECASE,
)
_FLAGGED = re.compile(r"invalid_prompt|content_filter|content_policy|flagged", re.IGNORECASE)


class Completions:
    def __init__(self, connection: Connection, extra_body: Mapping[str, Any]) -> None:
        self.connection, self.extra_body = connection, extra_body
        self._cap_name = CAP_NAMES[CAP_NAMES[0] in extra_body]
        self._refused: set[str] = set()
        self._warned: set[str] = set()

    async def create(self, body: Mapping[str, Any], cap: int) -> tuple[Reply, tuple[str, ...]]:
        """The reply, and the fields of `body` that were not sent as given. The cap is halved while
        it overflows the context."""
        refused: set[str] = set()
        while True:
            skipped = refused | self._refused
            kept = {k: v for k, v in body.items() if k not in skipped and f"{k} {v}" not in skipped}
            sent = self._add_extra_body(kept | {self._cap_name: cap})
            try:
                reply = self._read(await self.connection.call("/chat/completions", sent))
                break
            except Refusal as refusal:
                said, status = refusal.said, refusal.status
                if status not in (400, 403, 413, 422):
                    raise
                if _CAP_REACHED in said:
                    reply = Reply(reasoned=True, cut=True, written=cap)
                    break
                if _TOO_LONG.search(said) and cap // 2 >= _SMALLEST_CAP:
                    cap //= 2
                elif status == 413 or _TOO_LONG.search(said) or _FLAGGED.search(said):
                    return Reply(cut=True, refusal=said), ()
                elif CAP_NAMES[0] in sent and CAP_NAMES[1] in said:
                    self._cap_name = CAP_NAMES[1]
                else:
                    refused.add(self._find_refused_field(refusal, sent))
        # Only an answer shows that these fields were the cause.
        self._refused |= refused
        for field in sorted(refused):
            effect = "Stops are applied here" if field == "stop" else "Its own default applies"
            self.warn_once(f"refuses {field}, so it is left out. {effect}.")
        changed = (name for name in _OPTIONAL if name in body and not _holds(sent, name, body))
        return reply, tuple(changed)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            logger.warning("%s %s", self.connection.url, message)
            self._warned.add(message)

    def _read(self, answer: Any) -> Reply:
        try:
            return Reply.read(answer)
        except (KeyError, IndexError, TypeError, AttributeError, ValueError):
            raise StratagemError(
                f"{self.connection.url} did not reply with a chat completion. Give the URL of an "
                "OpenAI-compatible API, which usually ends in /v1."
            ) from None

    def _add_extra_body(self, sent: dict[str, Any]) -> dict[str, Any]:
        for name, value in self.extra_body.items():
            both_tables = isinstance(value, dict) and isinstance(sent.get(name), dict)
            sent[name] = sent[name] | value if both_tables else value
        return {name: value for name, value in sent.items() if value is not None}

    def _find_refused_field(self, refusal: Refusal, sent: Mapping[str, Any]) -> str:
        """The optional field to leave out, or else raises. extra_body is the user's to mend."""
        ours = [name for name in _OPTIONAL if name in sent and name not in self.extra_body]
        named = next((name for name in ours if name in refusal.said), None)
        if named is None:
            raise refusal from None
        if named != "temperature":
            return named
        # It decides what is measured, so only a plain refusal counts, and only for this value.
        if refusal.param == named:
            return f"{named} {sent[named]}"
        remedy = 'To sample at its own temperature, add ::extra_body={"temperature": null}.'
        raise StratagemError(f"{refusal} {remedy}") from None


def _holds(sent: Mapping[str, Any], name: str, body: Mapping[str, Any]) -> bool:
    if isinstance(body[name], dict) and isinstance(sent.get(name), dict):
        return bool(body[name].items() <= sent[name].items())
    return bool(sent.get(name) == body[name])
