"""Real llama.cpp on a GGUF of ours, held against transformers on the files it was written from."""

import json
import os
import subprocess
import urllib.request

import pytest

from accelbench import runtimes
from tests.benchmarks.serving.model_sources import brought, described
from tests.driver import ROOT
from tests.lab import hub as made
from tests.lab import llama_cpp, peers
from tests.machines import open_vm

pytestmark = pytest.mark.slow

PROMPT = "The capital of France is Paris, and in 1969 I'd walked on the Moon's 12345 stones. " * 3
TEXTS = [
    PROMPT,
    "They'LL say it's  two\tspaces,\r\n\n  3.14159 and 1000000!",
    "naïve café — 東京 🙂 Привет",
    "def f(x):\n    return x ** 2  # <|endoftext|> <think>",
]
STEPS = 12
_ONE_STEP = {"n_predict": 1, "n_probs": 5, "cache_prompt": True, "grammar": 'root ::= "a"'}
"""The probabilities are from before the grammar. Without it, half a character would be an error."""
_TINY = {
    "llama3": {
        "model_type": "llama",
        "tie_word_embeddings": False,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 500.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "llama": {"model_type": "llama", "tie_word_embeddings": True},
    "qwen2": {"model_type": "qwen2", "tie_word_embeddings": True},
    "qwen3": {"model_type": "qwen3", "tie_word_embeddings": False, "head_dim": 32},
}
_MAKE = r"""
import json, pathlib, sys
import tokenizers, torch, transformers
from tokenizers import pre_tokenizers as pre, processors
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

top, kinds, texts, steps = pathlib.Path(sys.argv[1]), *map(json.loads, sys.argv[2:5])
torch.manual_seed(0)
torch.set_num_threads(1)

def make_tokenizer(kind):
    made = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=kind == "llama3"))
    made.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=kind == "llama")
    if kind != "llama":
        words = TikTokenConverter().pattern if kind == "llama3" else PRETOKENIZE_REGEX
        split = pre.Split(tokenizers.Regex(words), "isolated")
        made.pre_tokenizer = pre.Sequence([split, made.pre_tokenizer])
    if "qwen" in kind:
        made.normalizer = tokenizers.normalizers.NFC()
    made.decoder = tokenizers.decoders.ByteLevel()
    alphabet = pre.ByteLevel.alphabet()
    made.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet))
    made.add_special_tokens(["<|begin|>", "<|endoftext|>"])
    made.add_tokens(["<think>"])
    if kind == "llama3":
        first = [("<|begin|>", made.token_to_id("<|begin|>"))]
        template = processors.TemplateProcessing(single="<|begin|> $A", special_tokens=first)
        made.post_processor = processors.Sequence([processors.ByteLevel(), template])
    names = {"bos_token": "<|begin|>", "eos_token": "<|endoftext|>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=made, **names)

for kind, settings in kinds.items():
    tokenizer = make_tokenizer(kind)
    tokenizer.chat_template = "{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}"
    tokenizer.save_pretrained(top / kind)
    config = transformers.AutoConfig.for_model(
        vocab_size=len(tokenizer) + 7, hidden_size=64, intermediate_size=96, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=512,
        bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id, **settings,
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weights in model.named_parameters():  # Large enough for each to matter.
        weights.data.normal_(1 if "norm" in name else 0, 0.2)
    dtype = {"llama": torch.float32, "qwen2": torch.float16}.get(kind, torch.bfloat16)
    model.to(dtype).save_pretrained(top / kind, max_shard_size="60KB")

for folder in [*(top / kind for kind in kinds), pathlib.Path(sys.argv[5])]:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    found = {"tokens": [tokenizer.encode(text).ids for text in texts], "steps": []}
    given, cache = list(found["tokens"][0]), None
    for _ in range(steps):
        with torch.no_grad():
            output = model(torch.tensor([given]), past_key_values=cache)
        best = output.logits[0, -1].log_softmax(-1).topk(2)
        given, cache = [best.indices[0].item()], output.past_key_values
        found["steps"].append([given[0], *best.values.tolist()])
    (top / f"{folder.name}.json").write_text(json.dumps(found))
"""


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    """The tiny models, and what transformers makes of them and of SmolLM2."""
    llama_cpp.need()
    folder = tmp_path_factory.mktemp("references")
    peers.run(_MAKE, folder, *map(json.dumps, (_TINY, TEXTS, STEPS)), peers.SMOLLM2)
    return folder


def post(url, **body):
    request = urllib.request.Request(url, json.dumps(body).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


@pytest.mark.parametrize("kind", [*_TINY, peers.SMOLLM2.name])
def test_the_tokens_and_the_greedy_continuation_are_the_same(references, tmp_path, kind):
    folder = references / kind if kind in _TINY else peers.SMOLLM2
    expected = json.loads((references / f"{kind}.json").read_text())
    with open_vm(tmp_path) as vm:
        path = brought(vm, folder, tmp_path, as_gguf=True).path
    with llama_cpp.serve(tmp_path, "--model", path, streams=1) as url:
        tokens = [post(f"{url}/tokenize", content=t, add_special=True)["tokens"] for t in TEXTS]
        assert tokens == expected["tokens"]
        if kind in _TINY:
            chat = post(f"{url}/apply-template", messages=[{"role": "user", "content": "Hi"}])
            assert chat["prompt"] == "[user] Hi"
        # Step by step from transformers' own choices, so that a near tie cannot lead elsewhere.
        prompt = tokens[0]
        for token, logprob, runner_up in expected["steps"]:
            [step] = post(f"{url}/completion", prompt=prompt, **_ONE_STEP)[
                "completion_probabilities"
            ]
            logprobs = {each["id"]: each["logprob"] for each in step["top_logprobs"]}
            assert logprobs[token] == pytest.approx(logprob, abs=0.03)
            assert max(logprobs, key=logprobs.get) == token or logprob - runner_up < 0.03
            prompt = [*prompt, token]
    assert described(path).shape.cache_values == described(folder).shape.cache_values


def test_memory_goes_by_the_largest_tensor_and_not_by_the_model(tmp_path):
    measure = f"""
import pathlib, resource, sys
sys.path.insert(0, {str(ROOT)!r})
from workloads.weights import convert
folder, before = pathlib.Path(sys.argv[1]), resource.getrusage(0).ru_maxrss
convert.write(folder, ["model.safetensors"], "gpt-2", "float16", folder / "model.gguf")
print(resource.getrusage(0).ru_maxrss - before)
"""
    shapes = {f"model.layers.{n}.mlp.up_proj.weight": [1024, 2048] for n in range(16)}
    weights = made.safetensors(shapes | {"model.embed_tokens.weight": [8, 32]})
    made.write(tmp_path, made.model(num_hidden_layers=16) | {"model.safetensors": weights})
    with open_vm(tmp_path / "vm") as vm:
        python = runtimes.on_host(vm, "weights").interpreter()
    grown = int(subprocess.check_output([*python, "-c", measure, tmp_path]).splitlines()[-1]) << 10
    assert os.path.getsize(tmp_path / "model.gguf") > 16 * (4 << 20) > 3 * grown
