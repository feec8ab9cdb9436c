"""JSON over HTTP to a model server, with bounded concurrency and retries."""

import asyncio
import json
import os
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from stratagem.core.errors import StratagemError


class Refusal(StratagemError):
    """The server answered with an error."""

    def __init__(self, message: str, status: int = 0, said: str = "") -> None:
        super().__init__(message)
        self.status, self.said = status, said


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


class Connection:
    """One server's client. It retries with back-off and honours Retry-After."""

    def __init__(
        self, url: str, key_env: str, concurrency: int, retries: int, timeout: float
    ) -> None:
        self.url, self.key_env = check_url(url), key_env
        self.concurrency, self.retries, self.timeout = concurrency, retries, timeout
        self._users = 0

    async def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """POST `body`, or GET without one."""
        import openai

        # A client belongs to one event loop, so it lives only while requests are under way.
        if not self._users:
            self._slots = asyncio.Semaphore(self.concurrency)
            self._client = openai.AsyncOpenAI(
                base_url=self.url,
                api_key=os.environ.get(self.key_env) or "none",
                max_retries=self.retries,
                timeout=openai.Timeout(self.timeout, connect=min(self.timeout, 30)),
                http_client=_http_client(self.timeout),
            )
        client = self._client
        self._users += 1
        try:
            async with self._slots:
                if body is None:
                    answer = await client.get(path, cast_to=object)
                else:
                    answer = await client.post(path, body=body, cast_to=object)
        except openai.APIStatusError as error:
            raise self._refusal(path, error.status_code, error.response.text) from None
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
        # A gateway that has already sent its 200 can only put an error in the body.
        if isinstance(answer, dict) and answer.get("error") and not answer.get("choices"):
            raise self._refusal(path, 200, json.dumps(answer["error"], ensure_ascii=False))
        return answer

    async def models(self) -> list[dict[str, Any]]:
        listing = await self.call("/models" if self.url.endswith("/v1") else "/v1/models")
        entries = listing.get("data") if isinstance(listing, dict) else None
        if not (entries and isinstance(entries, list)):
            raise StratagemError(f"The server at {self.url} lists no model. Check the URL.")
        if not all(isinstance(each, dict) and isinstance(each.get("id"), str) for each in entries):
            raise StratagemError(
                f"The server at {self.url} lists a model without an id. For a chat endpoint, add "
                "::model=NAME to the URL."
            )
        return entries

    def _refusal(self, path: str, status: int, text: str) -> Refusal:
        if key := os.environ.get(self.key_env):
            text = text.replace(key, "[key]")
        fix = "Mend the cause, then run the same command again; work that was stored is kept."
        if status in (401, 403):
            fix = f"Put a valid key in the environment variable {self.key_env}."
        return Refusal(f"{self.url}{path} answered {status}: {text:.300} {fix}", status, text)


def _http_client(seconds: float) -> Any:
    """A client whose timeout bounds a whole reply, and to which JSON that is cut short is a failed
    read. The openai package retries both."""
    import openai

    class Client(openai.DefaultAsyncHttpxClient):
        async def send(self, request: Any, **options: Any) -> Any:
            # httpx or httpx2, by the release of openai.
            http = import_module(type(request).__module__.partition(".")[0])
            try:
                async with asyncio.timeout(seconds):
                    response = await super().send(request, **options | {"stream": False})
                if response.is_success and "json" in response.headers.get("content-type", ""):
                    response.json()
            except TimeoutError:
                raise http.ReadTimeout("The reply took too long.", request=request) from None
            except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
                raise http.ReadError("The reply is no whole JSON.", request=request) from None
            return response

    return Client()
