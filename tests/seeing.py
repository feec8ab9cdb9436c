"""A tiny Qwen2.5-VL, and images for it."""

import io

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, Qwen2_5_VLConfig
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from tests.support import tiny_tokenizer

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_MARKS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
_TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{% if part.type == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}{% endfor %}"
    "{% endif %}<end>\n{% endfor %}{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)


def noise(seed, width=84, height=56):
    pixels = np.random.default_rng(seed).integers(
        0, 255, (height // 14, width // 14, 3), dtype=np.uint8
    )
    Image.fromarray(pixels).resize((width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def save_tiny_qwen_vl(folder):
    tokenizer = tiny_tokenizer(_TEMPLATE)
    tokenizer.add_tokens(_MARKS, special_tokens=True)
    start, image, end, video = tokenizer.convert_tokens_to_ids(_MARKS)
    shape = {"hidden_size": 32, "intermediate_size": 48}
    text = shape | {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    text |= {
        "vocab_size": 424,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "max_position_embeddings": 1024,
    }
    text["rope_parameters"] = {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [2, 3, 3],
    }
    config = Qwen2_5_VLConfig(
        text_config=text,
        vision_config=shape
        | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "fullatt_block_indexes": [0]},
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.15)
    for part in (model, tokenizer, Qwen2VLImageProcessorPil()):
        part.save_pretrained(folder)
    return str(folder)
