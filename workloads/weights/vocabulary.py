"""Puts a byte-level BPE tokenizer into a GGUF."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf

from ..data.reporting import DataError


def add(writer: Any, folder: Path, pre_tokenizer: str, rows: int) -> None:
    """`rows` are those of the embedding, which may have more than there are tokens."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    known = {n: (text, gguf.TokenType.NORMAL) for text, n in tokenizer["model"]["vocab"].items()}
    for added in _added_tokens(folder, tokenizer):
        kind = gguf.TokenType.CONTROL if added.get("special") else gguf.TokenType.USER_DEFINED
        known[added["id"]] = added["content"], kind
    if max(known) >= rows:
        raise DataError(
            f"The tokenizer in {folder} has {max(known) + 1:,} tokens, and the model only "
            f"{rows:,}. Put the model's own tokenizer there."
        )
    tokens = [known.get(n) or (f"<|unused {n}|>", gguf.TokenType.UNUSED) for n in range(rows)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([int(kind) for _, kind in tokens])

    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=rows)
    special.add_special_token.setdefault("bos", False)  # Or llama.cpp goes by the pre-tokenizer.
    if (first := _first_token(tokenizer.get("post_processor") or {})) is not None:
        special.add_special_token["bos"], special.special_token_ids["bos"] = True, first
    special.add_to_gguf(writer, quiet=True)


def _added_tokens(folder: Path, tokenizer: Mapping[str, Any]) -> list[dict[str, Any]]:
    """transformers also takes those that only tokenizer_config.json names."""
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_bytes()) if path.exists() else {}
    more = settings.get("added_tokens_decoder") or {}
    return [*tokenizer.get("added_tokens", ()), *({**t, "id": int(n)} for n, t in more.items())]


def _first_token(processor: Mapping[str, Any]) -> int | None:
    for step in processor.get("processors") or [processor]:
        if step.get("type") == "TemplateProcessing" and "SpecialToken" in step["single"][0]:
            return int(step["special_tokens"][step["single"][0]["SpecialToken"]["id"]]["ids"][0])
    return None
