"""The four tags as tokens of their own."""

from typing import Any

import torch
from tokenizers import AddedToken

from stratagem.methods.plans.format import TAGS


@torch.no_grad()
def add_tag_tokens(model: Any, tokenizer: Any) -> None:
    """A new token starts as the mean of the pieces that spelled it, going in and coming out."""
    missing = [tag for tag in TAGS if tag not in tokenizer.get_added_vocab()]
    pieces = [tokenizer.encode(tag, add_special_tokens=False) for tag in missing]
    # Not special, so that tools which skip special tokens still show them.
    tokenizer.add_tokens([AddedToken(tag, normalized=False, special=False) for tag in missing])
    ids = tokenizer.convert_tokens_to_ids(missing)
    # An embedding with spare rows, as Qwen's, keeps its size.
    if ids and max(ids) >= len(model.get_input_embeddings().weight):
        model.resize_token_embeddings(max(ids) + 1, mean_resizing=False)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        for table in (layer.weight, getattr(layer, "bias", None)):
            for token, spelling in zip(ids, pieces, strict=True):
                if table is not None:
                    table[token] = table[spelling].float().mean(0)
