"""Hugging Face transformers' Llama, with the shape, optimizer and precision of ours."""

from functools import partial

import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tests.perf.gpu.baselines import Baseline, as_autocast

# Under torch.compile, "sdpa" is given a whole mask, which rules out the flash kernel and doubles
# attention's work. Under a name that has no mask, the same function is told that it is causal.
_ATTENTION = "causal_without_mask"
transformers.AttentionInterface.register(_ATTENTION, sdpa_attention_forward)


class Llama(nn.Module):
    def __init__(self, shape):
        super().__init__()
        config = transformers.LlamaConfig(
            num_hidden_layers=shape["layers"],
            hidden_size=shape["width"],
            intermediate_size=shape["feed_forward_width"],
            num_attention_heads=shape["heads"],
            num_key_value_heads=shape["key_value_heads"],
            vocab_size=shape["vocabulary"],
            max_position_embeddings=shape["sequence_length"],
            use_cache=False,
        )
        self.inner = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=_ATTENTION
        )

    def forward(self, tokens):
        return self.inner(inputs_embeds=as_autocast(self.inner.model.embed_tokens(tokens))).logits


def _loss(logits, labels):
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def baseline(batch, shape):
    tokens, labels = torch.randint(shape["vocabulary"], (2, batch, shape["sequence_length"]))
    optimizer = partial(torch.optim.AdamW, lr=1e-5, betas=(0.9, 0.95), eps=1e-5, fused=True)
    return Baseline(Llama(shape), tokens, labels, _loss, optimizer, clip_norm=1.0)
