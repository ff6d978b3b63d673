import json

import pytest

from accelbench.config.invocation import Invocation
from accelbench.results import lock
from tests.lab.gcp.server import LOSE_THE_REPLY

FLAGS = Invocation(history_db="gs://perf/history")
THEIRS = json.dumps({"format": 1, "token": "t", "holder": "them", "seconds": 60}).encode()


def refused(flags=FLAGS):
    with pytest.raises(lock.LockHeld) as caught, lock.held(flags, "gpu", 60):
        pass
    return str(caught.value)


@pytest.fixture
def name(cloud):
    with lock.held(FLAGS, "gpu", 60):
        [name] = cloud.names()
    assert cloud.names() == []
    return name


def test_on_a_disk():
    with lock.held(Invocation(), "gpu", 60), lock.held(Invocation(), "tpu", 60):
        assert "held by process" in refused(Invocation())
    with lock.held(Invocation(), "gpu", 60):
        assert refused(Invocation())


def test_a_lost_reply_does_not_lock_its_own_writer_out(cloud, new_runner):
    faults = iter([LOSE_THE_REPLY])
    cloud.fault_for = lambda call, name: next(faults, None) if call == "upload" else None
    with lock.held(FLAGS, "gpu", 60):
        new_runner()
        assert "at the latest" in refused()


@pytest.mark.parametrize("content", [THEIRS, b"torn"], ids=["whole", "damaged"])
def test_it_is_taken_over_only_when_its_time_is_up(cloud, name, content):
    cloud.put(name, content)
    assert name in refused()
    cloud.put(name, content, age=61)
    with lock.held(FLAGS, "gpu", 60):
        assert cloud.objects[name].content != content


def test_one_that_this_machine_left_is_taken_over_at_once(cloud, name):
    with lock.held(FLAGS, "gpu", 60):
        left = cloud.objects[name].content
    cloud.put(name, left)
    with lock.held(FLAGS, "gpu", 60):
        assert cloud.objects[name].content != left


def test_of_two_that_take_over_one_wins(cloud, name):
    cloud.put(name, THEIRS, age=61)
    cloud.fault_for = lambda call, _: cloud.put(name, THEIRS) if call == "upload" else None
    assert "held by them" in refused()


def test_a_holder_that_overran_leaves_its_successors_lock(cloud, name):
    with lock.held(FLAGS, "gpu", 60):
        cloud.put(name, THEIRS)
    assert cloud.objects[name].content == THEIRS
