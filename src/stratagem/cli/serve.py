"""`stratagem serve`: starts the OpenAI-compatible server."""

import logging
import socket
from ipaddress import ip_address
from typing import Annotated

import typer

from stratagem.cli.options import Assignments, Budget, LibraryFile, MaxTokens, Model, Strategy
from stratagem.core.errors import StratagemError

logger = logging.getLogger(__name__)


def command(
    model: Model,
    strategy: Strategy = None,
    budget: Budget = None,
    max_tokens: MaxTokens = None,
    library: LibraryFile = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(envvar="STRATAGEM_API_KEY", help="What clients have to send.")
    ] = None,
    max_budget: Annotated[int, typer.Option(min=1, help="The most that a request may ask.")] = 32,
    max_queue: Annotated[int, typer.Option(min=1, help="The most requests at a time.")] = 128,
    max_body: Annotated[int, typer.Option(min=1, help="The most bytes in a request.")] = 2**20,
    assignments: Assignments = None,
) -> None:
    """Serve an OpenAI-compatible chat endpoint. A request may choose its strategy and budget."""
    from stratagem.core.plugins import require

    for module in ("fastapi", "uvicorn"):
        require(module, "serve", "The server")
    import uvicorn

    from stratagem.runs.overrides import parse_assignments
    from stratagem.serve.app import create_app
    from stratagem.serve.worker import Limits, Worker

    named = {"strategy": strategy, "budget": budget, "prompt.max_tokens": max_tokens}
    overrides = parse_assignments(assignments or ())
    overrides |= {key: value for key, value in named.items() if value is not None}
    with _listening(host, port) as listener:
        limits = Limits(max_body, max_budget, max_queue)
        worker = Worker(model, limits, library=library, overrides=overrides)
        address, port = listener.getsockname()[:2]
        if not (api_key or ip_address(address).is_loopback):
            logger.warning("Anyone who reaches this machine can use the model. Set --api-key.")
        shown = f"[{address}]" if ":" in address else address
        logger.info("Serving %s at http://%s:%d/v1", worker.name, shown, port)
        config = uvicorn.Config(
            create_app(worker, worker.name, api_key),
            log_level="warning",
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    """Open the socket. This comes before the model loads, so that a taken port fails at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise StratagemError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None
