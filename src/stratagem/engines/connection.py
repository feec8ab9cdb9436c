"""JSON over HTTP to a model server, with bounded concurrency and retries."""

import asyncio
import os
import random
import re
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from stratagem.core.errors import StratagemError

_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?/", re.IGNORECASE)
_RETRY_COUNT = "x-stainless-retry-count"
_PLAIN_HEADERS = ("host", "accept", "authorization", "content-", "user-agent", _RETRY_COUNT)


class Refusal(StratagemError):
    """The server answered with an error."""

    def __init__(self, message: str, status: int = 0, said: str = "", param: Any = None) -> None:
        super().__init__(message)
        self.status, self.said, self.param = status, said, param


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if "@" in url or "?" in url:
        # Not repeated in the message, which may be logged.
        raise StratagemError(
            "A server's URL may hold no password or query, as it is stored with the results. "
            "Put the key in an environment variable."
        )
    if not usable:
        raise StratagemError(f"'{url}' is not a server's URL. Write it as http://HOST:PORT.")
    return url.rstrip("/")


def is_openai(url: str) -> bool:
    """Whether OpenAI's variables are meant for `url`: it is OpenAI's, or under OPENAI_BASE_URL."""
    base = os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
    return bool(_OPENAI.match(f"{url}/") or (base and f"{url}/".startswith(f"{base}/")))


class Connection:
    """One server's openai client, which retries with back-off and honours Retry-After."""

    def __init__(
        self, url: str, key_env: str | None, concurrency: int, retries: int, timeout: float
    ) -> None:
        self.url = check_url(url)
        self.key_env = key_env or ("OPENAI_API_KEY" if is_openai(self.url) else None)
        self.concurrency, self.retries, self.timeout = concurrency, retries, timeout
        self._users = 0

    async def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """POST `body`, or GET without one."""
        import openai

        key = os.environ.get(self.key_env or "")
        # A client belongs to one event loop, so it lives only while requests are under way.
        if not self._users:
            self._slots = asyncio.Semaphore(self.concurrency)
            hooks = {"request": [_strip_headers], "response": [self._mark_for_retry]}
            self._client = openai.AsyncOpenAI(
                base_url=self.url,
                api_key=key or "none",
                # Stated, as OPENAI_CUSTOM_HEADERS could otherwise put its own key here.
                default_headers={"Authorization": f"Bearer {key or 'none'}"},
                max_retries=self.retries,
                timeout=openai.Timeout(self.timeout, connect=min(self.timeout, 30)),
                http_client=openai.DefaultAsyncHttpxClient(event_hooks=hooks),
            )
        client = self._client
        self._users += 1
        try:
            async with self._slots:
                if body is None:
                    return await client.get(path, cast_to=object)
                return await client.post(path, body=body, cast_to=object)
        except openai.APIStatusError as error:
            status, said = error.status_code, error.response.text
            said = said.replace(key, "[key]") if key else said
            message = f"{self.url}{path} answered {status}: {said.strip():.300} {self._fix(status)}"
            raise Refusal(message, status, said, error.param) from None
        except ValueError as error:
            raise StratagemError(
                f"A request to {self.url} cannot be sent: {error}. Check its text and settings."
            ) from None
        except openai.APIError as error:
            late = isinstance(error, openai.APITimeoutError)
            cause = f"did not reply in {self.timeout:g} s" if late else "gave no usable reply"
            tries = f"{self.retries + 1} tries" if self.retries else "1 try"
            raise StratagemError(
                f"The server at {self.url} {cause}, in {tries}. Check that it is "
                "running, then run the same command again; work that was stored is kept."
            ) from None
        finally:
            self._users -= 1
            if not self._users:
                await client.close()

    async def models(self, path: str = "/v1/models") -> list[dict[str, Any]]:
        listing = await self.call(path)
        entries = listing.get("data") if isinstance(listing, dict) else None
        if not (entries and isinstance(entries, list)):
            raise StratagemError(f"The server at {self.url} lists no model. Check the URL.")
        if not all(isinstance(each, dict) and isinstance(each.get("id"), str) for each in entries):
            raise StratagemError(
                f"The server at {self.url} lists a model without an id. For a chat endpoint, add "
                "::model=NAME to the URL."
            )
        return entries

    def _fix(self, status: int) -> str:
        if status not in (401, 403):
            return "Mend the cause, then run the same command again; work that was stored is kept."
        if self.key_env:
            return f"Put a valid key in the environment variable {self.key_env}."
        return "No key was sent. Name the variable that holds it, as in URL::key_env=MY_KEY."

    async def _mark_for_retry(self, response: Any) -> None:
        """Turn the failures that a 200 can hide into ones that the client retries."""
        # httpx or httpx2, by the release of openai.
        http = import_module(type(response).__module__.partition(".")[0])
        try:
            # The client's own timeout starts anew with each byte.
            async with asyncio.timeout(self.timeout):
                await response.aread()
            if response.is_success and "json" in response.headers.get("content-type", ""):
                response.status_code = _read_status(response.json())
        except TimeoutError:
            raise http.ReadTimeout("The reply took too long.") from None
        except (ValueError, RecursionError):
            raise http.ReadError("The reply is no whole JSON.") from None
        if response.status_code == 429 or response.status_code > 500:
            # The client's own five back-offs are over in 15 s, and a quota lasts a minute.
            wait = 3 * 2 ** min(int(response.request.headers[_RETRY_COUNT]), 4)
            response.headers.setdefault("retry-after", str(wait * random.uniform(0.76, 1)))


async def _strip_headers(request: Any) -> None:
    """Keep what the client reads from OpenAI's variables, such as the organisation, for OpenAI."""
    if not is_openai(str(request.url)):
        for name in [name for name in request.headers if not name.startswith(_PLAIN_HEADERS)]:
            del request.headers[name]


def _read_status(body: Any) -> int:
    """The status that a body stands for. A gateway that has sent its 200 puts errors there."""
    match body:
        case {"error": {"code": int(code)}} if 400 <= code < 600:
            return code
        case {"error": error} if error:
            return 502
        case {"choices": [{"finish_reason": "error"} | {"error": {}}, *_]}:
            return 502
    return 200
