import pytest

from accelbench.runner import journal
from tests.lab.kubernetes.front import Front
from tests.lab.waiting import wait_until


@pytest.fixture
def front(kubernetes):
    with Front(kubernetes) as proxy:
        yield proxy


@pytest.fixture
def nothing_is_left(kubernetes):
    yield
    assert kubernetes.holdings() == []
    assert journal.read_all() == ([], [])


@pytest.fixture
def workloads(kubernetes):
    """The path of Kueue's kind of object, in an older version, with no Kueue to act on it."""
    group, definitions = "kueue.x-k8s.io", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "workloads", "kind": "Workload"},
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
    }

    def is_served():
        return group in kubernetes.admin.request("GET", "/apis").text

    definition = {"metadata": {"name": f"workloads.{group}"}, "spec": spec}
    kubernetes.admin.request("POST", definitions, json=definition)
    wait_until(is_served)
    yield f"/apis/{group}/v1beta1/namespaces/{kubernetes.namespace}/workloads"
    kubernetes.admin.request("DELETE", f"{definitions}/workloads.{group}")
    wait_until(lambda: not is_served())
