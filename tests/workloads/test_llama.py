"""Llama's numbers: beside transformers, on any layout, and in MLPerf's log."""

import contextlib
import io
import pickle
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu import splash_attention

from accelbench.benchmarks.training.llama import plan
from accelbench.benchmarks.training.llama.shape import LLAMA31_8B
from accelbench.mlperf import log, training_set
from accelbench.workloads.training import devices, next_token, recipes, session
from accelbench.workloads.training.inputs.text import PythonReference
from accelbench.workloads.training.models import attention, fp8
from accelbench.workloads.training.models.llama import Llama, Rope, Shape
from accelbench.workloads.training.request import Request
from accelbench.workloads.training.trainer import Trainer
from tests.datasets import made_tokens
from tests.lab import peers
from tests.workloads import ranks

pytestmark = pytest.mark.slow

RECIPE = "mlperf_llama31_8b"
MINI = plan.choose("mini", plan.Hardware(1, 1, 0))
PRELUDE = """
import pickle, sys, torch, transformers
given = pickle.load(open(sys.argv[1], "rb"))
def answer(value): pickle.dump(value, open(sys.argv[1], "wb"))
IN_LAYER = {"attention_norm": "input_layernorm", "feed_forward_norm": "post_attention_layernorm"}
IN_LAYER |= {name: f"self_attn.{name[0]}_proj" for name in ("query", "key", "value", "output")}
IN_LAYER |= {name: f"mlp.{name}_proj" for name in ("gate", "up", "down")}
def as_ours(model, pick):
    parts = {"embedding": model.model.embed_tokens, "final_norm": model.model.norm}
    found = {name: pick(part.weight) for name, part in (parts | {"head": model.lm_head}).items()}
    for name, path in IN_LAYER.items():
        each = [pick(layer.get_submodule(path).weight).t() for layer in model.model.layers]
        found[name] = torch.stack(each)
    return {name: value.detach().clone().numpy() for name, value in found.items()}
"""
SMOLLM2 = """
model = transformers.AutoModelForCausalLM.from_pretrained(given["folder"], dtype=torch.float32)
tokenizer = transformers.AutoTokenizer.from_pretrained(given["folder"])
tokens = tokenizer(given["text"], return_tensors="pt").input_ids[:, :65]
result = model(tokens, labels=tokens)
result.loss.backward()
logits, gradients = result.logits.detach().numpy(), as_ours(model, lambda w: w.grad)
answer((as_ours(model, lambda w: w), tokens.numpy(), logits, result.loss.item(), gradients))
"""
THREE_STEPS = """
torch.manual_seed(0)
rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(
    vocab_size=256, hidden_size=128, intermediate_size=384, num_hidden_layers=2,
    num_attention_heads=4, num_key_value_heads=2, rms_norm_eps=1e-5, rope_parameters=rope,
    max_position_embeddings=131072, initializer_range=0.2,
))
before, losses, tokens = as_ours(model, lambda w: w), [], torch.tensor(given["tokens"])
groups = [
    {"params": [w for w in model.parameters() if w.dim() == dims], "weight_decay": decay}
    for dims, decay in ((1, 0), (2, 0.1))
]
optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), eps=1e-5)
for step in range(3):
    for group in optimizer.param_groups:
        group["lr"] = given["rate"] * (step + 1) / (given["warmup"] + 1)
    optimizer.zero_grad()
    (loss := model(tokens, labels=tokens).loss).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    losses.append(loss.item())
answer((before, losses, as_ours(model, lambda w: w)))
"""


def transformers(tmp_path, program, **given):
    (path := tmp_path / "exchange").write_bytes(pickle.dumps(given))
    peers.run(PRELUDE + program, path)
    answer = pickle.loads(path.read_bytes())
    path.unlink()
    return answer


def distance(ours, theirs):
    return float(np.linalg.norm(np.float32(ours) - theirs) / np.linalg.norm(theirs))


def test_smollm2_gives_the_logits_loss_and_gradients_of_transformers(tmp_path, monkeypatch):
    text = PythonReference(600).load(0, None)[0].tobytes().decode(errors="ignore")
    weights, tokens, logits, loss, gradients = transformers(
        tmp_path, SMOLLM2, folder=str(peers.SMOLLM2), text=text
    )
    monkeypatch.setattr(next_token, "CHUNK", 16)
    mesh = devices.mesh()
    model = Llama(Shape(30, 576, 1536, 9, 3, 49_152, 64), mesh, keeps="inputs", rope=Rope(1e5, 1))

    def loss_of(weights):
        prediction = model.apply({"params": weights}, tokens[:, :-1], training=True)
        return next_token.loss(mesh, prediction, tokens[:, 1:]), prediction

    (our_loss, (hidden, head)), ours = jax.jit(jax.value_and_grad(loss_of, has_aux=True))(weights)
    assert loss < 4  # It knows English, where chance would give 10.8.
    assert float(our_loss) == pytest.approx(loss, rel=1e-5)
    assert np.abs(hidden @ head.T - logits[:, :-1]).max() < 1e-3
    ours["head"] = ours["embedding"] = ours["head"] + ours["embedding"]  # It has one for both.
    assert max(distance(ours[name], theirs) for name, theirs in gradients.items()) < 5e-4


def test_llama_31s_positions_and_optimizer_are_those_of_transformers_and_pytorch(tmp_path):
    settings = replace(
        MINI, shape=replace(MINI.shape, sequence_length=512), batch_size=2
    ).settings()
    settings["llama"] |= {"learning_rate": 0.01, "warmup_steps": 4}
    tokens = np.random.default_rng(0).integers(256, size=(2, 513))
    before, losses, after = transformers(tmp_path, THREE_STEPS, tokens=tokens, rate=0.01, warmup=4)
    trainer = Trainer(recipes.task_for(Request(RECIPE, "mini", **settings)), seed=0)
    trainer.initialize()
    state, batch = trainer.state._replace(parameters=before), (tokens[:, :-1], tokens[:, 1:])
    for theirs in losses:
        state, loss = trainer.step_function(state, *batch)
        assert float(loss) == pytest.approx(theirs, rel=1e-5)
    for name, start in before.items():
        assert distance(state.parameters[name] - start, after[name] - start) < 1e-3, name


def test_the_tpus_kernel_computes_what_plain_attention_does(monkeypatch):
    make = partial(splash_attention.make_splash_mha_single_device, interpret=True)
    monkeypatch.setattr(splash_attention, "make_splash_mha_single_device", make)
    random = np.random.default_rng(0)
    *parts, weights = (random.standard_normal((1, 2048, n, 128), np.float32) for n in (4, 2, 2, 4))

    def results(kernel):
        context, pull = jax.vjp(partial(attention.causal, kernel), *parts)
        return context, *pull(weights)

    for ours, plain in zip(results("splash"), results("xla"), strict=True):
        assert distance(ours, plain) < 1e-5


@pytest.mark.parametrize("size", [1e-6, 1, 1e4])
def test_a_product_in_fp8_is_near_the_exact_one_at_any_magnitude(size):
    random = np.random.default_rng(0)
    sizes = (2, 32, 64), (64, 48), (2, 32, 48)
    x, weights, gradient = (jnp.bfloat16(random.normal(0, size, each)) for each in sizes)
    found = [jax.vjp(product, x, weights) for product in (fp8.matmul, jnp.matmul)]
    for rough, exact in zip(*((result, *pull(gradient)) for result, pull in found), strict=True):
        assert 0.01 < distance(rough, np.float32(exact)) < 0.08
    assert not fp8.matmul(jnp.zeros_like(x), weights).any()


def test_one_device_eight_devices_and_two_hosts_give_the_same_loss():
    def results(hosts, per_host, **layout):
        chosen = replace(MINI, devices=hosts * per_host, batch_size=24, **layout)
        request = {"recipe": RECIPE, "scale": "mini", "max_epochs": 1, "steps": 8}
        return ranks.results(request | chosen.settings() | {"eval_examples": 30}, hosts, per_host)

    alone = results(1, 1)
    eight = results(1, 8, tensor_parallelism=2, accumulation=2, keeps="inputs")
    assert eight == pytest.approx(alone, abs=1e-4)
    assert results(2, 3, keeps="attention") == pytest.approx(alone, abs=1e-4)  # Three replicas.


def test_the_official_checker_objects_only_to_what_was_shortened(tmp_path):
    """The full recipe at its own length, with a narrow model, for a step of each of two blocks."""
    shape = replace(LLAMA31_8B, layers=1, width=8, feed_forward_width=8, heads=1, key_value_heads=1)
    narrow = plan.Plan(replace(shape, vocabulary=64), 1, 16, accumulation=16)
    data = made_tokens.write(tmp_path / "c4", 40 * 8192, 1024 * 8192 + 1, 64)
    request = Request(RECIPE, "full", data=str(data), steps=1, max_epochs=2, **narrow.settings())
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as said:
        # On a CPU, the scores of 1,024 such sequences would take many minutes.
        patch.setattr(attention, "causal", lambda kernel, query, key, value: value)
        assert not session.train(request)
    (path := tmp_path / "result_0.txt").write_text(said.getvalue())
    ours, official = training_set.score([path], "6.1").runs[0]["problems"]
    assert "short of the target of 3.3" in ours
    assert "eval_accuracy" in official

    events = list(log.events(path))
    logged = {event.key: event.value for event in events}
    assert logged["submission_division"] == "closed"
    assert (logged["opt_base_learning_rate"], logged["opt_learning_rate_warmup_steps"]) == (
        4e-4,
        16,
    )
    counts = [each.metadata["samples_count"] for each in events if each.key == "eval_accuracy"]
    assert counts == [16, 32]
    path.write_text(said.getvalue().replace(repr(logged["eval_accuracy"]), "3.29"))
    assert training_set.score([path], "6.1").runs[0]["compliant"]


def test_the_full_recipe_evaluates_every_12288_sequences(tmp_path):
    data = made_tokens.write(tmp_path, 8193, 8193, 128_256)
    settings = plan.Plan(LLAMA31_8B, 1, 100).settings()
    task = recipes.task_for(Request(RECIPE, "full", data=str(data), **settings))
    assert task.position(1) == {"samples_count": 12_300}
    assert (task.is_met_by(3.3), task.is_met_by(3.31)) == (True, False)
