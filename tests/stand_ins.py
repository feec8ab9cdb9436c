"""Local HTTP servers that stand in for a chat API and for vLLM."""

import copy
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

HANG_UP = object()
# Loading patches transformers' classes for a moment. Two loads at once leave the patch in place,
# and no model in the process ties its embeddings again.
_LOADING = threading.Lock()


class StandIn(ThreadingHTTPServer):
    """`answer(path, body)` gives a status and JSON, or HANG_UP."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.keys, self.headers = [], set(), []
        self.says_when_to_retry = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that gives up is no fault."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.requests.append((self.path, body))
        self.server.keys.add(self.headers.get("Authorization"))
        self.server.headers.append(self.headers.items())
        if (answer := self.server.answer(self.path, body)) is HANG_UP:
            return
        status, content = answer
        plain = isinstance(content, str)
        data = (content if plain else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if plain else "application/json")
        self.send_header("Content-Length", str(len(data)))
        if self.server.says_when_to_retry:
            self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class ChatApi(StandIn):
    """`reply(body)` gives the text, or a whole answer. A token is a word."""

    def __init__(self, reply, models=("chatty",)):
        super().__init__()
        self.reply, self.models = reply, models
        self.url += "/v1"

    def answer(self, path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": name} for name in self.models]}
        if not isinstance(text := self.reply(body), str):
            return text
        for stop in body.get("stop", ()):
            text = text.partition(stop)[0]
        read = sum(len(message["content"].split()) for message in body["messages"])
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": read, "completion_tokens": len(text.split())}
        return 200, {"choices": [choice], "usage": usage}


class ReasoningApi(ChatApi):
    """Thinks for `thinks` tokens before `reply(body)`, and the cap counts them. A token is a word.

    `field` is where the thought goes. With None it is hidden, and the fields in `refuses` get a
    400, as in the openai package's types. Otherwise stops match inside it too, as in vLLM.
    """

    def __init__(self, reply, field="reasoning", thinks=300, refuses=()):
        super().__init__(reply)
        self.field, self.refuses, self.written = field, refuses, 0
        self.thought = "Hmm.\n\n" + "so " * (thinks - 1)

    def answer(self, path, body):
        if path == "/v1/models":
            return super().answer(path, body)
        for name in (name for name in self.refuses if name in body):
            said = f"Unsupported parameter: '{name}' is not supported with this model."
            said += " Use 'max_completion_tokens' instead." * (name == "max_tokens")
            return 400, {"error": {"message": said, "param": name, "code": "unsupported_parameter"}}
        whole = f"{self.thought}\0\n\n{self.reply(body)}"
        words = re.findall(r"\S+\s*", whole)
        cap = body.get("max_completion_tokens") or body["max_tokens"]
        whole, finish = "".join(words[:cap]), "length" if len(words) > cap else "stop"
        for stop in (stop for stop in body.get("stop", ()) if stop in whole):
            whole, finish = whole.partition(stop)[0], "stop"
        thought, _, text = whole.partition("\0")
        usage = {"prompt_tokens": 1, "completion_tokens": len(whole.split())}
        self.written += usage["completion_tokens"]
        message = {"role": "assistant", "content": text or None}
        if self.field == "content":
            message["content"] = "<think>" + whole.replace("\0", "</think>")
        elif self.field:
            message[self.field] = thought
        else:
            usage["completion_tokens_details"] = {"reasoning_tokens": len(thought.split())}
        return 200, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


class Vllm(StandIn):
    """Really samples, with plain transformers. `make test-vllm` holds its replies to vLLM's."""

    cache_tokens = 100_000

    def __init__(self, model, *, updates=None, completions=None, salted=True, routes=True):
        """It ignores updates after so many, and hangs up after so many completions."""
        super().__init__()
        self.name, self.updates, self.completions = model, updates, completions
        self.salted, self.routes = salted, routes
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.models = {model: _read(model)}
        self.cached, self.lock = {}, threading.Lock()

    def answer(self, path, body):
        with self.lock:
            if self.completions == 0:
                return HANG_UP
            if path == "/v1/models":
                return 200, {"object": "list", "data": [self._card(name) for name in self.models]}
            if path == "/metrics":
                labels = f'engine="0",kv_cache_size_tokens="{self.cache_tokens}"'
                return 200, f"# TYPE a gauge\nvllm:cache_config_info{{{labels}}} 1.0\n"
            if path == "/v1/completions":
                self.completions = self.completions and self.completions - 1
                return 200, self._complete(body)
            return self._update(path, body) if self.routes else (404, {"detail": "Not Found"})

    def _card(self, name):
        base = name == self.name
        limit = self.models[name].config.max_position_embeddings if base else None
        return {"id": name, "parent": None if base else self.name, "max_model_len": limit}

    def _update(self, path, body):
        if path == "/v1/unload_lora_adapter":
            del self.models[body["lora_name"]]
            return 200, f"Success: LoRA adapter '{body['lora_name']}' removed successfully."
        ignored, self.updates = self.updates == 0, self.updates and self.updates - 1
        if path == "/collective_rpc":
            if not ignored:
                self.models[self.name] = _read(body["kwargs"]["weights_path"])
            return 200, {"results": [None]}
        from peft import PeftModel

        assert Path(body["lora_path"]).is_absolute()
        model = copy.deepcopy(self.models[self.name])
        if not ignored:
            model = PeftModel.from_pretrained(model, body["lora_path"]).merge_and_unload()
        self.models[body["lora_name"]] = model
        return 200, f"Success: LoRA adapter '{body['lora_name']}' added successfully."

    @torch.no_grad()
    def _complete(self, body):
        # A cache that outlives an update goes on answering for the weights that filled it.
        key = body["cache_salt"] if self.salted else None, tuple(body["prompt"])
        model = self.cached.setdefault(key, self.models[body["model"]])
        random = torch.Generator().manual_seed(body["seed"])
        ids, logprobs, finish, stopped_by = [], [], "length", None
        past = DynamicCache(config=model.config)
        while len(ids) < body["max_tokens"] and finish == "length":
            unread = torch.tensor([ids[-1:] or body["prompt"]])
            logits = model(unread, past_key_values=past).logits[0, -1].float()
            scores = (logits / (body["temperature"] or 1)).log_softmax(-1)
            drawn = torch.multinomial(scores.exp(), 1, generator=random)
            ids.append(int(drawn if body["temperature"] else scores.argmax()))
            logprobs.append(scores[ids[-1]].item())
            stops = [stop for stop in body["stop"] if stop in self.tokenizer.decode(ids)]
            if stops or ids[-1] in body["stop_token_ids"]:
                finish, stopped_by = "stop", stops[0] if stops else ids[-1]
        choice = {"index": 0, "token_ids": ids, "logprobs": {"token_logprobs": logprobs}}
        return {"choices": [choice | {"finish_reason": finish, "stop_reason": stopped_by}]}


def _read(folder):
    with _LOADING:
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
