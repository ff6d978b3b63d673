import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.accelerators import sampler, smi

TOPOLOGY = """\
\t\x1b[4mGPU0\tGPU1\tmlx5_0\tCPU Affinity\tNUMA Affinity\x1b[0m
GPU0\t X \tPHB\tSYS\t0-7\t\tN/A
GPU1\tPHB\t X \tPIX\t8-15\t\t1
mlx5_0\tSYS\tPIX\t X \t\t

Legend:
  X    = Self
"""
SAVED = {
    "as printed": str,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "pasted": lambda text: f"\n{text.expandtabs()}".rstrip(),
}


@pytest.fixture(params=SAVED)
def cases(corpus, request):
    def of(tool):
        everything = json.loads((corpus / "expected.json").read_text())
        found = [
            (SAVED[request.param]((corpus / case["paths"][0]).read_text()), case["expected"])
            for case in everything
            if case["kind"] == "gpu" and case["expected"]["tool"] == tool
        ]
        assert found
        return found

    return of


def test_published_queries(cases):
    for text, expected in cases("nvidia-smi --query-gpu --format=csv"):
        gpus = smi.parse_query(text)
        assert (len(gpus), len(gpus[0])) == (expected["gpu_count"], expected["columns"])
        for column, cell in expected["first_gpu"].items():
            assert gpus[0][column.partition(" [")[0]] == (None if cell == "[N/A]" else cell)
        assert gpus[0].keys() >= set(sampler.FIELDS)


def test_published_tables(cases):
    for text, expected in cases("nvidia-smi table"):
        assert smi.parse_cuda_version(text) == expected["cuda_version"]


def test_published_topologies(cases):
    for text, expected in cases("nvidia-smi topo -m"):
        assert smi.parse_links(text) == expected["gpu_links"]


def test_a_topology_with_an_old_name_for_its_nic():
    assert smi.parse_links(TOPOLOGY) == [["X", "PHB"], ["PHB", "X"]]


def test_only_links_between_the_chosen_gpus_count():
    links = [["X", "NV4", "SYS"], ["NV4", "X", "SYS"], ["SYS", "SYS", "X"]]
    assert smi.link_kinds(links, {0, 1}) == ["NV4"]


def test_what_a_gpu_does_not_say_is_missing_and_not_zero():
    cells = "[N/A], [Not Supported], [Requested functionality has been deprecated], N/A, 0, 7.5 W"
    [gpu] = smi.parse_query(f"WARNING: infoROM is corrupted\n{cells}\n", list("abcdef"))
    assert list(map(smi.number, gpu.values())) == [None, None, None, None, 0, 7.5]


def test_readings_leave_out_a_line_that_was_cut():
    row = "2026/01/01 00:00:0{}.500, 3, 97, 100, [N/A], 60, 1400, 0x0000000000000024"
    text = "\n".join([", ".join(sampler.FIELDS), row.format(0), "No devices", row.format(1)[:-2]])
    assert sampler.parse(text) == {"3": [(1767225600.5, 97, 100, None, 60, 1400, 0x24)]}


@given(st.integers(0, len(TOPOLOGY)), st.text(max_size=40))
def test_no_text_makes_a_reader_raise(cut, noise):
    text = TOPOLOGY[:cut] + noise
    assert len(smi.parse_links(text)) <= text.count("GPU")
    assert smi.parse_cuda_version(text) is None
    assert sampler.parse(f"{', '.join(sampler.FIELDS)}\n{text}\n") == {}


def test_a_run_of_digits_is_no_reading():
    assert smi.number("9" * 400) is None
