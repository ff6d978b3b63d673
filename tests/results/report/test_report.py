import json
import re
from dataclasses import asdict
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from accelbench import errors
from accelbench.results import night
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.history.store import History
from accelbench.results.report import names, panels, rankings, summaries, trends, wording
from tests.results.history.made import DAY, START, lines, sample
from tests.results.report import fleet


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "history.db") as opened:
        yield opened


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(re.sub(r"<(script|style)\b[^>]*>.*?</\1>", "", html, flags=re.DOTALL))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def rendered(markdown):
    return Parsed(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))


def section(page, name):
    [html] = re.findall(f'<section id="{name}">.*?</section>', page.read_text(), re.DOTALL)
    return Parsed(re.sub(r"<(small|t[hd])\b", r" <\1", html)).text


def test_a_morning_starts_with_what_needs_attention(history):
    fleet.play(history, 24)
    summary, page = fleet.report(history, 24)
    assert summary.startswith("## accelbench, 2023-12-08: 1 regression, 1 failure\n")
    for text in (rendered(summary).text, section(page, "attention")):
        assert re.search("Regression.*570.172.08.*580.65.06.*Failed.*has no L4 free", text)
        assert "of 6 runs succeeded" in text
        assert "of $130.00" in text
    assert re.search(r"speed Regression -\d.*speed Improved \+\d", section(page, "series"))
    ranking = r"a3-highgpu-8g .*? min Fastest \$3\d\.\d\d v6e-8 .*? Cheapest a2-highgpu-8g"
    assert re.search(ranking, section(page, "machines"))
    assert "provision 95 s · prepare 5.7 min · run 15" in section(page, "billed")
    assert re.search(r"v6e-8 \N{EN DASH} \d\.\d% \N{EN DASH}", section(page, "telemetry"))
    assert re.search("At power limit Throttled.* 612 s 59 s", section(page, "telemetry"))
    verdict = "Not comparable The page cache could not be cleared Warning GPU 3 was throttled"
    assert verdict in section(page, "verdicts")


def test_hostile_labels_stay_text_in_the_summary(history):
    fleet.play(history, 2, fleet.HOSTILE)
    summary, _ = fleet.report(history, 2)
    shown = rendered(summary)
    assert shown.tags == {
        "h2",
        "ul",
        "li",
        "strong",
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert fleet.HOSTILE.replace("\x1b", "?") in shown.text
    assert "\x1b" not in summary


@given(st.text("ab _*`[]()<>&|\\~#!=-\n:/$", min_size=1))
def test_any_text_renders_as_it_reads(text):
    escaped = wording.markdown(text)
    shown = rendered(f"- x {escaped}\n\n| {escaped} | y |\n|---|---|")
    assert shown.tags == {"ul", "li", "table", "thead", "tr", "th"}
    assert shown.text.split() == f"x {text} {text} y".split()


def test_the_summary_pages_nobody_and_stays_short(history):
    history.add(sample(metric=f"m{index}") for index in range(300))
    entries = [night.Entry(f"@here {n}", "bench", night.LEFT_OUT, "No budget.") for n in range(99)]
    history.note(night.KIND, "a", asdict(night.Night("suite", "a", START, entries=entries)))
    summary, _ = fleet.report(history, 1)
    assert "99 left-out runs" in summary
    assert "And 84 more" in summary
    assert "@here" not in summary
    assert len(summary) < 3000


def test_a_suspect_and_a_silence_need_attention(history):
    history.add(sample(n, 100 + n % 3 / 10 - 20 * (n == 29)) for n in range(30))
    history.add(sample(n, 100 + n % 3 / 10, test="gone") for n in range(22))
    summary, page = fleet.report(history, 30)
    assert ": 1 silent benchmark, 1 suspect\n" in summary
    assert re.search(r"Silent gone.*Suspect -\d\d\.\d% bench", section(page, "series"))


def test_a_suspect_night_of_many_series_takes_one_short_line(history):
    for index in range(40):
        values = (100 + n % 3 / 10 - (10 + index) * (n == 29) for n in range(30))
        history.add(sample(n, value, metric=f"m{index}") for n, value in enumerate(values))
    summary, _ = fleet.report(history, 30)
    assert "m39 -48.9%, m38 -47.9%, m37 -46.9% and 37 more series. " in summary


def test_an_unknown_cost_is_not_zero(history):
    entries = [night.Entry("a", "bench", "SUCCEEDED", cost_usd=cost) for cost in (None, 2)]
    history.note(night.KIND, "a", asdict(night.Night("suite", "a", START, entries=entries)))
    summary, page = fleet.report(history, 1)
    assert "for an unknown cost" in summary
    assert "SpentUnknown" in section(page, "attention")


def test_a_failed_or_invalid_run_has_no_time_to_train(history):
    def trained(run, **labels):
        return sample(0, 60, "time_to_train", "seconds", f"a-{run}", machine_type=run, **labels)

    history.add([trained("good"), trained("invalid", converged=False)])
    history.add([trained("failed"), trained("killed")], UNFINISHED)
    history.finish(Run("a-failed", "bench", START, "FAILED", "It diverged.", {}, {}))
    runs = summaries.collect(history, ())
    assert [each.verdict.word for each in runs] == ["Failed", "Invalid", "Unfinished", "Imported"]
    [[only]] = (ranking.entries for ranking in rankings.of(runs))
    assert (only.summary.run.id, only.usd) == ("a-good", None)
    assert ": 2 failures\n" in fleet.report(history, 1)[0]


def test_a_set_whose_first_run_missed_is_not_invalid(history):
    runs = [sample(0, 60, "time_to_train", "seconds", converged=each) for each in (False, True)]
    history.add(runs, "SUCCEEDED")
    assert [each.verdict.word for each in summaries.collect(history, ())] == ["Succeeded"]


def test_the_runs_of_a_set_are_separate_curves(history):
    for index, epoch in enumerate([1, 2, "nan", "soon", 1, 2]):
        each = sample(0, index / 10, "eval_accuracy", "", epoch_num=epoch)
        history.add([each | {"timestamp": START + index}])
    [chart] = panels.curves(summaries.collect(history, ()))
    assert chart["lines"] == [
        {"name": "a2-highgpu-1g", "epochs": (1, 2, None, 1, 2), "values": (0, 0.1, None, 0.4, 0.5)}
    ]


def test_only_the_thinned_points_are_read_whatever_the_order_of_import(history):
    history.add(sample(n, n) for n in reversed(range(400)))
    history.finish(Run(sample(398)["run_uri"], "bench", 0, "FAILED", None, {}, {}))
    [(_, points)] = history.series(pick=trends.thin)
    values = [point.value for point in points]
    assert values[-trends.WHOLE :] == [*range(399 - trends.WHOLE, 398), 399]
    assert (values[0], len(values)) == (0, trends.WHOLE + trends.THINNED)
    assert points[1].time - points[0].time == 3 * DAY


_LABELS = st.dictionaries(
    st.sampled_from(["a", "b", "scale", "machine_type"]), st.sampled_from("12")
)


@given(st.lists(_LABELS, unique_by=lambda labels: frozenset(labels.items())))
def test_different_setups_have_different_names(setups):
    found = names.of([names.Subject("bench", labels | {"same": "all"}) for labels in setups])
    assert len({*map(str, found)}) == len(setups)
    assert not any("same" in str(name) for name in found)


def test_a_page_that_cannot_be_saved_is_an_error(history):
    (history.path.parent / "report.html").mkdir()
    with pytest.raises(errors.Error, match=r"Cannot write the report to .*: Is a directory"):
        fleet.report(history, 1)


def test_the_command_on_an_empty_history(pkb):
    assert "No runs yet" in pkb("report").stdout
    page = (pkb.folder / "report.html").read_text()
    assert "pkb history import" in page
    assert "<script" not in page


def test_the_command_on_imported_results(pkb):
    nights = (sample(n, 100 + n % 3 / 10 - 10 * (n >= 20), job=f"j{n}") for n in range(26))
    pkb("history", "import", pkb.write("old.json", lines(nights)))
    flags = "--report_path=a.html", "--summary_path=a.md", "--ignore_labels=job", "--format=json"
    said = json.loads(pkb("report", *flags).stdout)
    assert said["report_path"] == str(pkb.folder / "a.html")
    assert (pkb.folder / "a.md").read_text() == said["summary"] + "\n"
    assert "1 regression" in said["summary"]
    assert "The newest run is" in section(pkb.folder / "a.html", "attention")


def test_a_bad_destination_is_refused(pkb):
    assert "--summary_path: cannot write" in pkb.refusal("report", "--summary_path=no/a.md")
    assert not (pkb.folder / "report.html").exists()


def test_a_failed_rerun_counts_once_and_the_night_befores_failure_not_at_all(history):
    for uri, hours, run in (("old", 3, "old-1"), ("new", 26, "newx-1")):
        when = START + hours * 3600
        history.finish(Run(run, "bench", when, "FAILED", f"{uri} trouble", {}, {}))
        entries = [night.Entry("bench", "bench", "FAILED", f"{uri} trouble", run)]
        history.note(night.KIND, uri, asdict(night.Night("s", uri, when, entries=entries)), when)
    summary, _ = fleet.report(history, 2)
    assert ": 1 failure\n" in summary
    assert "new trouble" in summary
