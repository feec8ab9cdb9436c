"""Loading models and tokenizers."""

import copy
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.utils import logging as transformers_logging

from stratagem.core.errors import StratagemError
from stratagem.core.files import cannot_write, new_folder
from stratagem.core.images import VISION_TYPES, ImageProcessor
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.seeds import fingerprint
from stratagem.models.devices import EngineConfig
from stratagem.models.hub import is_hub_id, pinned, split_revision
from stratagem.models.main_memory import return_freed_memory, reuse_freed_memory
from stratagem.models.stochastic_rounding import round_stochastically

EXPORT_FILE = "stratagem.json"
PROMPT_MARKS = "{#- The prompt of training -#}", "{#- End of the prompt of training #}"

_EXPORTED_PROMPT = re.compile(".*".join(map(re.escape, PROMPT_MARKS)), re.DOTALL)
_CONTEXT_WHEN_UNSTATED = 32768


def load_prompter(name: str, format: PromptFormat, engine: EngineConfig) -> Prompter:
    """Reads the tokenizer and the configs, and no weights."""
    with _explained(name):
        config, generation = _config(name, engine), None
        source = (
            name if (Path(name) / "tokenizer_config.json").exists() else adapter_base(name) or name
        )
        # An adapter's folder has no config, which has a say in the tokenizer's class.
        options = {"config": config, "trust_remote_code": engine.trust_remote_code}
        tokenizer = _pretrained(AutoTokenizer, source, **options)
    if (Path(name) / EXPORT_FILE).exists() and isinstance(tokenizer.chat_template, str):
        # An export's template adds the run's prompt, which the prompter does itself.
        tokenizer.chat_template = _EXPORTED_PROMPT.sub("", tokenizer.chat_template) or None
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise StratagemError(f"'{name}' has no tokenizer files. Save the tokenizer beside it.")
    with suppress(OSError):
        generation = _pretrained(GenerationConfig, source)
    return make_prompter(name, config, generation, tokenizer, format)


def make_prompter(
    name: str, config: Any, generation: Any, tokenizer: Any, format: PromptFormat
) -> Prompter:
    """Build a model's prompter. A vision model's image processor is read from `name`."""
    text, processor = config.get_text_config(), None
    if config.model_type in VISION_TYPES:
        with _explained(name):
            source, revision = split_revision(name)
            processor = ImageProcessor(source, config, tokenizer, revision)
    declared = [getattr(each, "eos_token_id", None) for each in (text, generation)]
    eos_ids = [token for ids in declared for token in (ids if isinstance(ids, list) else [ids])]
    context_length = getattr(text, "max_position_embeddings", None) or _CONTEXT_WHEN_UNSTATED
    return Prompter(tokenizer, format, context_length, eos_ids, processor)


def load_model(name: str, engine: EngineConfig, dtype: torch.dtype | None = None) -> Any:
    device = engine.torch_device()
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return read_model(name, engine, dtype or engine.torch_dtype()).to(device)


def read_model(name: str, engine: EngineConfig, dtype: torch.dtype | str = "auto") -> Any:
    """Load a model onto the CPU, by default in its stored dtype."""
    if engine.torch_device().type == "cpu":
        reuse_freed_memory()
        return_freed_memory()
    if base := adapter_base(name):
        return _merge_adapter(name, base, engine, dtype)
    with _explained(name):
        model = _pretrained(
            _kind(_config(name, engine)),
            name,
            dtype=dtype,
            trust_remote_code=engine.trust_remote_code,
        )
    # transformers' fused attention silently leaves out the cap on attention scores.
    if getattr(model.config, "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")
    return model.eval()


def adapter_base(name: str) -> str | None:
    """The model that a PEFT adapter's folder is for. None for anything else."""
    file = Path(name) / "adapter_config.json"
    if not file.is_file() or (Path(name) / "config.json").exists():
        return None
    config = json.loads(file.read_bytes())
    return pinned(config["base_model_name_or_path"], config.get("revision"))


def _merge_adapter(name: str, base: str, engine: EngineConfig, dtype: torch.dtype | str) -> Any:
    import peft

    model = read_model(base, engine, torch.float32)
    with _explained(name):
        model = peft.PeftModel.from_pretrained(model, name).merge_and_unload()
    return (
        narrow(model, stored_dtype(base, engine) if isinstance(dtype, str) else dtype)
        .requires_grad_()
        .eval()
    )


def narrow(model: Any, dtype: torch.dtype) -> Any:
    """Cast an fp32 model's weights in place, by a rounding that keeps small updates."""
    for name, parameter in model.named_parameters():
        parameter.data = round_stochastically(parameter.data, dtype, name)
    model.config.dtype = dtype
    return model


def empty_model(name: str, engine: EngineConfig) -> Any:
    """Build the model on the meta device: modules and shapes, without weights."""
    with _explained(name), torch.device("meta"):
        config = _config(name, engine)
        return _kind(config).from_config(config, trust_remote_code=engine.trust_remote_code)


def stored_dtype(name: str, engine: EngineConfig) -> torch.dtype:
    """The dtype in which a model's config says that it is saved."""
    with _explained(name):
        config = _config(name, engine)
    return config.dtype or config.get_text_config().dtype or torch.float32


def _config(name: str, engine: EngineConfig) -> Any:
    return _pretrained(
        AutoConfig, adapter_base(name) or name, trust_remote_code=engine.trust_remote_code
    )


def _pretrained(kind: Any, name: str, **options: Any) -> Any:
    source, revision = split_revision(name)
    return kind.from_pretrained(source, **options, **({"revision": revision} if revision else {}))


def _kind(config: Any) -> Any:
    is_vlm = config.model_type in VISION_TYPES
    return AutoModelForImageTextToText if is_vlm else AutoModelForCausalLM


def rebuilt(model: Any, value: Callable[[str, Tensor], Tensor]) -> Any:
    """A frozen copy in which each parameter is `value(name, parameter)`. Ties are kept."""
    replaced = {
        id(parameter): torch.nn.Parameter(value(name, parameter.detach()), requires_grad=False)
        for name, parameter in model.named_parameters()
    }
    return copy.deepcopy(model, replaced)


def save_model(model: Any, prompter: Prompter, folder: Path) -> None:
    """Write a plain Hugging Face model folder, atomically."""
    with new_folder(folder) as partial, quiet_transformers():
        try:
            model.save_pretrained(partial)
        except SafetensorError as error:
            raise cannot_write(folder, error) from error
        save_tokenizer(prompter, partial)


def save_tokenizer(prompter: Prompter, folder: Path) -> None:
    if prompter.image_processor:
        prompter.image_processor.processor.save_pretrained(folder)
    # Last, as a processor writes its own copy, which lacks any tokens that were added.
    prompter.tokenizer.save_pretrained(folder)


def weights_fingerprint(model: Any, dtype: torch.dtype) -> str:
    """Hash a sample of each tensor's values, to tell apart two models under one name."""
    spread = (each.flatten()[:: each.numel() // 64 + 1] for each in model.parameters())
    return fingerprint([values.to(dtype).tolist() for values in spread])


@contextmanager
def quiet_transformers() -> Iterator[None]:
    shown = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            transformers_logging.enable_progress_bar()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    source, revision = split_revision(name)
    if not (Path(name).is_dir() or is_hub_id(name)):
        raise StratagemError(f"There is no model folder {name}. Check the path.")
    try:
        # A download keeps its progress bar.
        on_disk = Path(name).is_dir() or try_to_load_from_cache(
            source, "model.safetensors", revision=revision
        )
        with quiet_transformers() if on_disk else nullcontext():
            yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        fix = "Give the hub id or folder of a causal language model, or a run folder."
        if "trust_remote_code" in str(error):
            fix = "If you trust its code, set engine.trust_remote_code=true."
        raise StratagemError(f"Cannot load the model '{name}': {cause} {fix}") from error
