"""What an outage that was waited out does to samples, and what is said of one at teardown."""

from types import SimpleNamespace

from accelbench import errors, providers
from accelbench.providers.base import Resource
from accelbench.runner import deletion

LOSES_ITS_MACHINE = """
def Prepare(spec):
    spec.vms[0].transport.seconds_lost += 7
    spec.vms[0].pending_samples.append(Sample("loading", 9, "seconds"))

def Run(spec):
    spec.vms[0].transport.seconds_lost += 30 * (spec.run_number == 1)
    return [Sample("answer", 42, "")]
"""


def test_only_the_samples_that_were_taken_across_an_outage_tell_of_it(pkb):
    pkb("--cloud=Local", *pkb.module(LOSES_ITS_MACHINE), "--run_stage_iterations=3")
    said = "A machine was out of reach for {} s, which may lengthen measured times".format
    samples = [*pkb.samples("loading"), *pkb.samples("answer")]
    assert [each["labels"].get("warning") for each in samples] == [said(7), None, said(30), None]


def test_a_deletion_that_gets_no_answer_says_why_once(monkeypatch, caplog):
    failures = [errors.Resource.Busy("Cannot reach the server.")] * 2

    def delete(_):
        if failures:
            raise failures.pop()
        return True

    monkeypatch.setattr(providers, "allocator", lambda _: SimpleNamespace(delete=delete))
    monkeypatch.setattr(deletion, "_UNANSWERED_SECONDS", 0)
    job = Resource("Kubernetes", "Job", "job", "cluster", "bench", "r-1", 0)
    assert deletion.delete_all([job], 60, lambda *_: None) == {}
    assert [each.getMessage() for each in caplog.records if each.levelname == "WARNING"] == [
        "Cannot delete Job job in bench yet. Trying for up to 60 s (--default_timeout): "
        "Cannot reach the server."
    ]
