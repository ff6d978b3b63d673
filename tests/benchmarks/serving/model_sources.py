"""What the tests of the served model share."""

import shutil
from types import SimpleNamespace

import platformdirs
import pytest

from accelbench import errors
from accelbench.benchmarks.serving import model_transfer, models
from accelbench.config.abilities import Abilities
from accelbench.config.settings import Data, Software
from tests.lab.hub import Hub


@pytest.fixture(name="hub")
def hub_fixture(monkeypatch, tmp_path):
    for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    models._on_hub.cache_clear()
    # An earlier test's hub may have had the same port.
    shutil.rmtree(platformdirs.user_cache_path("accelbench") / "models", ignore_errors=True)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


def config_of(model=None, root=None, is_rented=False, **options):
    return SimpleNamespace(
        options=models.ModelOptions(model=model and str(model), **options),
        machines=[SimpleNamespace(host=None, abilities=Abilities(is_rented=is_rented))],
        data=Data(root=root and str(root)),
        software=Software(),
    )


def described(model, **options):
    """As a new command would find it."""
    models._on_hub.cache_clear()
    config = config_of(model, **options)
    return models.check(config) or models.describe(config, has_accelerator=False)


def refusal(model, **options):
    with pytest.raises(errors.Config.InvalidValue) as caught:
        described(model, **options)
    return str(caught.value)


def brought(vm, model, root, as_gguf=False, **options):
    """The path on the machine, whether it was cached, and the run's labels."""
    models._on_hub.cache_clear()
    config = config_of(model, root, **options)
    spec = SimpleNamespace(config=config, options=config.options, vms=[vm], run_labels={})
    stored = models.describe(config, False, vm).as_json()
    path = model_transfer.bring(spec, models.Model.from_json(stored), as_gguf=as_gguf)
    sample = vm.pending_samples.pop()
    assert (sample.metric, sample.unit) == ("download_model_time", "seconds")
    return SimpleNamespace(path=path, cached=sample.metadata["cached"], labels=spec.run_labels)
