"""Main memory's limits, and the 8-bit layers that save it."""

import pytest
import torch

import stratagem
from stratagem import StratagemError
from stratagem.engines.embedded import EmbeddedEngine
from stratagem.engines.embedded.fused import can_prepack
from stratagem.engines.embedded.int8 import Int8Linear, has_int8
from stratagem.engines.embedded.kv_cache import KVCache
from stratagem.engines.embedded.runner import Frozen
from stratagem.engines.embedded.widening import use_stored_weights
from stratagem.models import main_memory
from stratagem.models.devices import EngineConfig, out_of_memory_explained
from stratagem.models.loading import load_model
from stratagem.runs import engines
from stratagem.runs.engines import load_engine
from stratagem.runs.origin import Origin
from tests.support import (
    FAST,
    GENERAL,
    asking,
    injected,
    sample,
    sampler_for,
    tiny_model,
    tiny_prompter,
    together,
)

GIB = 2**30
GROUPS = {
    "0::/job/step": {
        "job/step": {"memory.max": "max", "memory.current": GIB},
        "job": {"memory.max": 2 * GIB, "memory.current": 2 * GIB - 900},
    },
    # A container sees its own group at the root.
    "4:memory:/docker/abc": {
        "memory": {"memory.limit_in_bytes": 2 * GIB, "memory.usage_in_bytes": 2 * GIB - 900}
    },
}
needs_vnni = pytest.mark.skipif(not has_int8(), reason="This CPU has no VNNI.")


@pytest.mark.parametrize("own", GROUPS)
def test_a_containers_limit_counts_and_its_file_cache_is_free(own, tmp_path, monkeypatch):
    stats = "active_file 60\ninactive_file 40\ntotal_active_file 70\ntotal_inactive_file 30"
    for group, files in GROUPS[own].items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, value in (files | {"memory.stat": stats}).items():
            (tmp_path / group / name).write_text(f"{value}\n")
    (tmp_path / "own").write_text(f"3:cpuset:/\n{own}\n")
    monkeypatch.setattr(main_memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(main_memory, "_OWN_CGROUPS", tmp_path / "own")
    assert (main_memory.total_bytes(), main_memory.free_bytes()) == (2 * GIB, 1000)
    assert EngineConfig().cache_bytes(torch.device("cpu")) == GIB // 2


def test_work_that_the_free_memory_cannot_hold_is_refused(guesser, recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(main_memory, "free_bytes", lambda: 10**8)
    with pytest.raises(StratagemError, match=r"The model .* and 0\.1 GB is free"):
        stratagem.evaluate(guesser, asking(7, range(2)))
    with pytest.raises(StratagemError, match=r"The stage 'rl' needs .*stages\.rl\.lora\.rank"):
        stratagem.run(recipe, tmp_path / "run")
    cache = KVCache(2, 4, 64, torch.float32, torch.device("cpu"))
    with pytest.raises(StratagemError, match=r"lower engine\.cache_gb"):
        cache.resize((64, 1024), 0)


def test_an_allocation_that_fails_is_explained():
    with pytest.raises(StratagemError, match="ran out of memory"), out_of_memory_explained():
        torch.empty(2**60, dtype=torch.uint8)


@needs_vnni
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_in_8_bits_a_huge_token_does_not_blur_the_others(dtype):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(256, 64, dtype=dtype), torch.randn(1, 5, 256, dtype=dtype)
    inputs[0, 0] *= 1000
    inputs[0, 1] = 0
    expected, found = layer(inputs).float(), Int8Linear(layer)(inputs).float()
    assert ((found - expected).norm(dim=-1) < 0.02 * expected.norm(dim=-1)).all()


@needs_vnni
def test_an_engine_in_8_bits_stays_near_the_exact_one_and_changes_no_weight():
    model, prompt = tiny_model(), [injected(*range(10, 30))]
    before = [each.clone() for each in model.parameters()]
    rough = EmbeddedEngine(model, tiny_prompter(), EngineConfig(), Frozen(int8=True, mapped=True))
    [found], [exact] = (
        together(sample(each, prompt, 1, 0, temperature=0)) for each in (rough, sampler_for(model))
    )
    assert 0 < abs(found.logprobs[0] - exact.logprobs[0]) < 0.1
    assert all(map(torch.equal, before, model.parameters()))


@pytest.mark.skipif(not main_memory.can_page_out(), reason="It needs glibc.")
@pytest.mark.parametrize("architecture", FAST | GENERAL)
def test_a_frozen_model_computes_in_fp32_from_the_stored_bfloat16(architecture, tmp_path):
    tiny_model(architecture).bfloat16().save_pretrained(tmp_path)
    config, prompt = EngineConfig(device="cpu", dtype="float32"), [injected(*range(10, 30))]
    loaded = load_engine(Origin(str(tmp_path)), tiny_prompter(), config, seed=0)
    [found], [exact] = (
        together(sample(each, prompt, 8, 0))
        for each in (loaded.engine, sampler_for(load_model(str(tmp_path), config)))
    )
    is_narrow = any(each.dtype == torch.bfloat16 for each in loaded.model.parameters())
    # GPT-2 has layers of its own in place of linear ones.
    is_packed = architecture in FAST.keys() - {"gpt2"}
    assert is_narrow == (is_packed and can_prepack(torch.float32, loaded.model.device))
    assert found.ids == exact.ids
    assert found.logprobs == pytest.approx(exact.logprobs, abs=1e-5)


@pytest.mark.skipif(not main_memory.can_page_out(), reason="It needs glibc.")
def test_a_growing_cache_reuses_its_pages_and_keeps_its_rows():
    cache = KVCache(3, 4, 64, torch.float32, torch.device("cpu"))
    cache.resize((8, 80), 0)
    cache.fill(2, [states := torch.randn(3, 2, 4, 80, 64)])
    pages = [layer.data_ptr() for layer in cache.layers]
    cache.resize((8, 96), 3)
    assert [layer.data_ptr() for layer in cache.layers[1:]] == pages[:-1]
    assert torch.equal(cache.read(2, 0, 80), states)
    assert not cache.read(2, 80, 96).any()
    cache.resize((4, 80), 3)
    assert all(layer.untyped_storage().nbytes() <= 2 * layer.nbytes for layer in cache.layers)


@pytest.mark.parametrize("casts", [False, True])
def test_a_model_that_reads_a_layers_weight_keeps_it_in_fp32(casts):
    model, stored = tiny_model().bfloat16().float(), tiny_model().bfloat16()
    mlp = model.model.layers[0].mlp
    if casts:
        mlp.forward = lambda x: mlp.down_proj(mlp.up_proj(x.to(mlp.up_proj.weight.dtype)))
    else:
        mlp.forward = lambda x: mlp.down_proj(x @ mlp.up_proj.weight.T)
    assert not use_stored_weights(model, stored)
    assert {each.dtype for each in model.parameters()} == {torch.float32}


@pytest.mark.skipif(not main_memory.can_page_out(), reason="It needs glibc.")
@torch.no_grad()
def test_only_weights_that_their_file_still_holds_are_paged_out(tmp_path):
    tiny_model().save_pretrained(tmp_path)
    model = load_model(str(tmp_path), EngineConfig(device="cpu", dtype="float32"))
    weight, copy = model.lm_head.weight, model.lm_head.weight.clone()
    files = main_memory.MappedFiles()
    assert (weight in files, copy in files) == (True, False)
    files.page_out(weight), files.page_out(copy)
    assert torch.equal(weight, tiny_model().lm_head.weight) and torch.equal(weight, copy)
    weight += 1
    main_memory.MappedFiles().page_out(weight)
    assert torch.equal(weight, copy + 1)


@needs_vnni
@pytest.mark.parametrize(("keys", "dtype"), [({}, "float32"), ({"int8": True}, "int8")])
def test_even_a_large_teacher_is_exact_unless_8_bits_are_asked_for(
    guesser, keys, dtype, monkeypatch
):
    monkeypatch.setattr(engines, "parameters", lambda _: 1.2e9)
    monkeypatch.setattr(engines, "require_free", lambda *_: None)
    config = EngineConfig(device="cpu", dtype="float32", **keys)
    models = engines.Models(Origin(guesser), tiny_prompter(), config, seed=0)
    assert models.load_helper(guesser, alone=True).conditions["dtype"] == dtype
