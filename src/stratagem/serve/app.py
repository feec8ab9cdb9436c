"""The HTTP routes of the OpenAI-compatible server."""

import asyncio
import json
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stratagem.core.errors import StratagemError, suggest
from stratagem.serve.protocol import ApiError, ChatRequest, Choice, Reply
from stratagem.serve.worker import Worker

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 10
_CLIENT_LEFT = 499
_LOOPBACK = re.compile(r"(::ffff:)?127\.[\d.]+|::1")
_LOCAL_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
# Addresses, and names that nobody can register and point at this machine.
_SAFE_HOST = re.compile(r"([\d.]+|\[.*\]|localhost|.*\.(localhost|internal))(:\d+)?", re.IGNORECASE)


def create_app(worker: Worker, name: str, api_key: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None, dependencies=[] if api_key else [Depends(_refuse_web_pages)])
    for kind in (ApiError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer_error)
    routes = _Routes(worker, name)

    async def check_key(request: Request) -> None:
        given = request.headers.get("authorization", "").encode()
        if api_key and not secrets.compare_digest(given, f"Bearer {api_key}".encode()):
            raise ApiError(401, "The API key is missing or wrong.", code="invalid_api_key")

    keyed = [Depends(check_key)]
    app.get("/health")(routes.health)
    app.get("/v1/models", dependencies=keyed)(routes.models)
    app.get("/v1/models/{name:path}", dependencies=keyed)(routes.model)
    app.post("/v1/chat/completions", dependencies=keyed)(routes.complete)
    return app


async def _refuse_web_pages(request: Request) -> None:
    """Without a key, any page in the user's browser could use the server: by a cross-site POST of
    plain text, or by pointing its own host name at the loopback address."""
    headers, (address, _) = request.headers, request.scope["server"]
    foreign_origin = "origin" in headers and not _LOCAL_ORIGIN.fullmatch(headers["origin"])
    foreign_host = _LOOPBACK.fullmatch(address) and not _SAFE_HOST.fullmatch(
        headers.get("host", "")
    )
    if foreign_origin or foreign_host:
        raise ApiError(403, "Another site's Host or Origin is served only with --api-key. Set one.")
    if headers.get("content-type", "").lower().startswith("text/plain"):
        raise ApiError(415, "Send the body with Content-Type: application/json.")


class _Routes:
    def __init__(self, worker: Worker, name: str) -> None:
        self.worker, self.name, self.started = worker, name, int(time.time())
        self.requests = 0

    async def health(self) -> dict[str, Any]:
        sampled = getattr(self.worker.tools.writer.sampler, "sampled_tokens", None)
        return {"requests": self.requests, "sampled_tokens": sampled}

    async def models(self) -> dict[str, Any]:
        common = {"object": "model", "created": self.started, "owned_by": "stratagem"}
        names = [self.name, *(f"{self.name}:{strategy}" for strategy in self.worker.strategies)]
        return {"object": "list", "data": [{"id": name, **common} for name in names]}

    async def model(self, name: str) -> dict[str, Any]:
        cards = {card["id"]: card for card in (await self.models())["data"]}
        if name not in cards:
            message = f"There is no such model. {suggest(name[:200], cards)}"
            raise ApiError(404, message, "model", "model_not_found")
        return cards[name]

    async def complete(self, http: Request) -> Response:
        request = ChatRequest.read(await self._body(http))
        if self.requests >= self.worker.limits.queue:
            raise ApiError(429, "The queue is full. Try again shortly.", code="queue_full")
        pieces: asyncio.Queue[tuple[int, str] | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def send(index: int, text: str) -> None:
            if request.stream:
                loop.call_soon_threadsafe(pieces.put_nowait, (index, text))

        self.requests += 1
        try:
            job = await self.worker.start(self.worker.prepare(request, send))
        except BaseException:
            self.requests -= 1
            raise
        work = self.worker.start(job.run())
        leaving = asyncio.create_task(_cancel_when_gone(http, work))

        def ended(_: object) -> None:
            self.requests -= 1
            leaving.cancel()
            pieces.put_nowait(None)

        work.add_done_callback(ended)
        reply = Reply(request.model or self.name)
        if request.stream:
            events = _events(request, reply, work, pieces)
            return StreamingResponse(events, media_type="text/event-stream")
        await asyncio.wait([work])
        if work.cancelled():
            return Response(status_code=_CLIENT_LEFT)
        if error := work.exception():
            raise _api_error(error)
        return JSONResponse(reply.whole(work.result()))

    async def _body(self, http: Request) -> bytes:
        body, most = bytearray(), self.worker.limits.body_bytes
        try:
            async for piece in http.stream():
                body += piece
                if len(body) > most:
                    raise ApiError(413, f"The body may have at most {most} bytes. Shorten it.")
        except ClientDisconnect:
            raise ApiError(400, "The body was cut short.") from None
        return bytes(body)


async def _cancel_when_gone(http: Request, work: asyncio.Future[Any]) -> None:
    while (await http.receive())["type"] != "http.disconnect":
        pass
    work.cancel()


async def _events(
    request: ChatRequest,
    reply: Reply,
    work: asyncio.Future[list[Choice]],
    pieces: asyncio.Queue[tuple[int, str] | None],
) -> AsyncIterator[str]:
    def event(content: object) -> str:
        return f"data: {json.dumps(content)}\n\n"

    try:
        for index in range(request.n or 1):
            yield event(reply.chunk(index, {"role": "assistant", "content": ""}))
        while True:
            try:
                piece = await asyncio.wait_for(pieces.get(), _SECONDS_BETWEEN_SIGNS_OF_LIFE)
            except TimeoutError:
                # A vote shows nothing until it is decided, and a proxy drops a silent stream.
                yield ": working\n\n"
                continue
            if piece is None:
                break
            yield event(reply.chunk(piece[0], {"content": piece[1]}))
        if work.cancelled():
            return
        if error := work.exception():
            yield event(_api_error(error).body)
            return
        for index, choice in enumerate(work.result()):
            if calls := [call | {"index": at} for at, call in enumerate(choice.list_calls())]:
                yield event(reply.chunk(index, {"tool_calls": calls}))
            last = reply.chunk(index, {}, choice.finish)
            yield event(last | {"stratagem": reply.accounts([choice])["stratagem"]})
        if request.stream_options and request.stream_options.include_usage:
            yield event(reply.chunk(0, None) | {"usage": reply.accounts(work.result())["usage"]})
        yield "data: [DONE]\n\n"
    finally:
        work.cancel()


def _api_error(error: BaseException) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        return ApiError(
            error.status_code, f"{error.detail}. Use POST /v1/chat/completions or GET /v1/models."
        )
    logger.warning("A request failed: %r", error)
    if isinstance(error, StratagemError):
        return ApiError(502, str(error))
    return ApiError(500, "The request failed inside the server, whose log says why.")


async def _answer_error(_: Request, error: Exception) -> Response:
    found = _api_error(error)
    return JSONResponse(found.body, found.status)
