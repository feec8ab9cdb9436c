"""The engine for one or more vLLM servers, which take new weights by their development routes."""

import math
import re
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.images import Images
from stratagem.core.prompts import Prompter
from stratagem.core.tasks import all_of, run_sync
from stratagem.core.training import Weights
from stratagem.engines.connection import Connection, Refusal
from stratagem.engines.vllm.base import Completion, VllmEngine
from stratagem.engines.vllm.transfer import Transfer
from stratagem.models.devices import VllmConfig
from stratagem.models.hub import current_commit, on_disk, split_revision

CHUNK_TOKENS = 128
"""In asynchronous RL, the most tokens of one request, and so the longest wait for an update."""

# The rest of a server's cache covers partly filled blocks, and uneven loads.
_CACHE_SHARE = 0.8
_CACHE_SIZE = re.compile(r'^vllm:cache_config_info\{.*\bkv_cache_size_tokens="(\d+)"', re.MULTILINE)
_REQUESTS_AT_ONCE = 512
# Enough for a dropped connection, and over long before a restarted server could answer.
_RETRIES = 2
_ADAPTER_PREFIX = "stratagem-"
_NEEDS = {
    **dict.fromkeys(
        ("/collective_rpc", "/reset_encoder_cache", "/pause?mode=keep", "/resume"),
        "VLLM_SERVER_DEV_MODE=1",
    ),
    "/v1/load_lora_adapter": "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True and --enable-lora",
}


class ServerEngine(VllmEngine):
    def __init__(self, prompter: Prompter, config: VllmConfig) -> None:
        self.config = config
        limits = (_REQUESTS_AT_ONCE, _RETRIES, config.timeout)
        self.servers = [
            Connection(url.rstrip("/").removesuffix("/v1"), "VLLM_API_KEY", *limits)
            for url in config.servers or ()
        ]
        self.engines, self.urls = len(self.servers), [server.url for server in self.servers]
        listings = run_sync(all_of(server.models() for server in self.servers))
        bases = [next(m for m in models if not m.get("parent")) for models in listings]
        self.names = [base["id"] for base in bases]
        self.chunk_tokens = CHUNK_TOKENS
        self.adapter: str | None = None
        self._transfers: list[Transfer] = []
        super().__init__(prompter, min(base.get("max_model_len") or 2**31 for base in bases))

    @cached_property
    def cache_tokens(self) -> float:  # type: ignore[override]
        sizes = run_sync(all_of(map(_read_cache_tokens, self.servers)))
        return _CACHE_SHARE * min(sizes) * len(sizes) / ranks.size()

    async def complete(
        self,
        engine: int,
        prompt: Sequence[int],
        fields: dict[str, Any],
        images: Images | None,
        pausable: bool,
    ) -> Completion:
        server, model = self.servers[engine], self.adapter or self.names[engine]
        body: dict[str, Any] = {"model": model, "return_token_ids": True, "cache_salt": self.salt}
        if images:
            parts = [{"type": "image_url", "url": url} for url in images.data_urls()]
            body |= {"token_ids": list(prompt), "content_parts": parts, "sampling_params": fields}
            reply = await self._generate(server, body)
        else:
            body |= {"prompt": list(prompt), "add_special_tokens": False, **fields}
            reply = await server.call("/v1/completions", body)
        try:
            choice = reply["choices"][0]
            ids, scores = choice["token_ids"], choice["logprobs"]
            logprobs = (
                [e["logprob"] for e in scores["content"]] if images else scores["token_logprobs"]
            )
            whole = len(ids) == len(logprobs) and choice["finish_reason"] in ("stop", "length")
        except (KeyError, IndexError, TypeError):
            whole = False
        if not whole:
            raise StratagemError(
                f"{server.url} gave no finished completion with token ids and log-probabilities. "
                "Check that it is a recent vLLM and is healthy, then run the same command again."
            )
        return Completion(ids, logprobs, choice["finish_reason"], reply.get("prompt_token_ids"))

    async def _generate(self, server: Connection, body: dict[str, Any]) -> Any:
        """Call the only route that takes token ids and images together."""
        try:
            return await server.call("/inference/v1/generate", body)
        except Refusal as refusal:
            if refusal.status not in (403, 404):
                raise
            raise StratagemError(
                f"{server.url} takes no ids with images. Start it with --enable-scale-out."
            ) from None

    def load(self, model: str) -> None:
        name, commit = split_revision(model)
        # The route takes no revision. A hub id needs no shared disk, so it is used where it can be.
        source = on_disk(model) if commit and commit != current_commit(name) else name
        path = str(Path(source).resolve()) if Path(source).is_dir() else source
        self._drop_adapters()
        self._post(
            "/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": path}}
        )
        if self.prompter.sees:
            # A reload empties the workers' encoded images, and the scheduler has to be told.
            self._post("/reset_encoder_cache", {})
        self.forget_cache()

    def update(self, weights: Weights, scratch: Path) -> None:
        if self.config.weights == "disk":
            weights.save(scratch / "model", weights.dtype)
            self.load(str(scratch / "model"))
        elif self.config.weights == "adapter":
            self._update_adapter(weights, scratch)
        else:
            self._transfers = self._transfers or [
                Transfer(server, self.config, weights) for server in self.servers
            ]
            # Only a paused server lends its KV cache's memory to the reload.
            self._post("/pause?mode=keep", {})
            for transfer in self._transfers:
                transfer.send()
            ranks.gather(None)
            self._post("/resume", {})
            self.forget_cache()

    def close(self) -> None:
        while self._transfers:
            self._transfers.pop().close()
        super().close()

    def _update_adapter(self, weights: Weights, scratch: Path) -> None:
        """Load the LoRA adapter under a new name and path, as vLLM caches by both."""
        self._drop_adapters()
        self.forget_cache()
        name = ranks.on_rank_zero(lambda: _ADAPTER_PREFIX + self.salt)
        ranks.on_rank_zero(lambda: shutil.rmtree(scratch, ignore_errors=True))
        weights.save_adapter(scratch / name)
        path = str((scratch / name).resolve())
        self._post("/v1/load_lora_adapter", {"lora_name": name, "lora_path": path})
        self.adapter = name

    def _drop_adapters(self) -> None:
        """Unload this run's LoRA adapters, and any that a killed run left behind."""

        async def drop(server: Connection) -> None:
            for model in await server.models():
                if model["id"].startswith(_ADAPTER_PREFIX) and model.get("parent"):
                    await server.call("/v1/unload_lora_adapter", {"lora_name": model["id"]})

        # Another rank may still be sampling.
        ranks.gather(None)
        ranks.on_rank_zero(lambda: run_sync(all_of(map(drop, self.servers))))
        self.adapter = None

    def _post(self, path: str, body: dict[str, Any]) -> None:
        async def post(server: Connection) -> None:
            try:
                await server.call(path, body)
            except Refusal as refusal:
                if refusal.status != 404 or "detail" not in str(refusal):
                    raise StratagemError(
                        f"{refusal} The server has to run this architecture, and to see the run "
                        "folder under the same path."
                    ) from None
                raise StratagemError(
                    f"{server.url} has no route {path}. Start it with {_NEEDS[path]}."
                ) from None

        ranks.on_rank_zero(lambda: run_sync(all_of(map(post, self.servers))))


async def _read_cache_tokens(server: Connection) -> float:
    """Infinite if the server publishes no metrics. A data-parallel one has several caches."""
    try:
        metrics = str(await server.call("/metrics"))
    except Refusal:
        return math.inf
    return sum(map(int, _CACHE_SIZE.findall(metrics))) or math.inf
