"""The manual against the tree: its links, the flags and files it names, and its references."""

import re

import pytest

from accelbench.cli.help import INFORMATION_FLAGS
from accelbench.config.pkb_names import IGNORED_FLAGS, OLD_FLAG_NAMES, REFUSED_FLAGS
from accelbench.metrics.__main__ import page as metrics_page
from tests.driver import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# The options of other programs, and of the pages' own examples.
NOT_OURS = {
    "CHANGELOG.md": "mlperf_inference_commit mlperf_inference_repository",  # No longer.
    "benchmarks.md": "poems_data_dir disk_write_mib",
    "configuration.md": "flag noflag",
    "flags.md": "constraint gpu_copy_streams qos",
    "gcp.md": "requirement",
    "kubernetes.md": "role user",
    "mlcube.md": "gpus",
    "plugins.md": "python rack_shelf",
    "schedule.md": "clusterrole from serviceaccount user",
    "slurm.md": "account exclusive gres mem nodes partition time",
    "storage.md": "no",
    "training.md": "mlcube task workspace",
    "vendors.md": "data log seed",
    "yaml-benchmark.md": "batch my_train_batch my_train_compile nomy_train_compile",
}


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each link within the project."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    parts = (target.partition("#") for target in targets if "://" not in target)
    return [((page.parent / name).resolve() if name else page, anchor) for name, _, anchor in parts]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_flag_reference_is_current(pkb):
    reference = (ROOT / "docs/flags.md").read_text().split("\n\n", 2)[2]
    assert reference == pkb("--helpmatchmd=.").stdout, "Run `make docs`."
    assert all(title.startswith("Flags ") for title in re.findall("^## (.*)", reference, re.M))


def test_the_metric_reference_is_current():
    assert (ROOT / "docs/metrics.md").read_text() == f"{metrics_page()}\n", "Run `make docs`."


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_every_page_can_be_reached_from_the_readme():
    reached = [PAGES[0]]
    for page in reached:
        reached += {path for path, _ in links(page) if path in PAGES} - {*reached}
    assert not {*PAGES} - {*reached}


@each_page
def test_the_flags_that_it_names_exist(page):
    rows = re.findall(r"^\| (`--.*?) \|", (ROOT / "docs/flags.md").read_text(), re.MULTILINE)
    flags = {name for row in rows for name in re.findall(r"--(\w+)", row)}
    flags |= {"flagfile", *INFORMATION_FLAGS, *OLD_FLAG_NAMES, *IGNORED_FLAGS, *REFUSED_FLAGS}
    known = {*flags, *(f"no{name}" for name in flags), *NOT_OURS.get(page.name, "").split()}

    def exists(name):  # One that ends in an underscore stands for a family.
        return name in known or (name[-1] == "_" and any(f.startswith(name) for f in flags))

    # Ours have no hyphen inside, and a capital begins a placeholder.
    named = re.findall(r"(?<![\w=-])--([a-z][a-z0-9_]*+)(?!-)", page.read_text())
    unknown = sorted({name for name in named if not exists(name)})
    assert not unknown, "Mend the page, or add another program's option to NOT_OURS."


@each_page
def test_the_source_files_that_it_names_exist(page):
    folders = "accelbench|benchmarks|configs|packages|providers|tests|workloads"
    named = re.findall(rf"`((?:{folders})/[a-z0-9_/]+\.(?:py|yaml|txt))`", page.read_text())
    assert not [name for name in named if not (ROOT / name).exists()]
