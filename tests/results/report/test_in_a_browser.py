import pytest

from accelbench.results.history.store import History
from tests.lab import require_programs
from tests.results import serving
from tests.results.history.made import sample
from tests.results.report import fleet
from tests.results.report.browser import Browser

pytestmark = pytest.mark.slow

_FITS = "document.documentElement.scrollWidth <= innerWidth"
_DRAWN = "[...document.querySelectorAll('.chart')].filter(chart => chart.data)"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    require_programs("chromium")
    with Browser(tmp_path_factory.mktemp("chromium")) as started:
        yield started


@pytest.fixture
def history(tmp_path, browser):
    """Whatever page a test opens, it gives no error and asks for nothing but itself."""
    with History(tmp_path / "history.db") as opened:
        yield opened
    assert not browser.errors
    assert browser.requests == [(tmp_path / "report.html").as_uri()]


def go_to(browser, selector):
    browser.evaluate(f"document.querySelector('{selector}').scrollIntoView()")
    browser.wait_for_charts()


def choose(browser, field, value, event):
    browser.evaluate(f"""{{ const field = document.getElementById('{field}');
        field.value = '{value}'; field.dispatchEvent(new Event('{event}')) }}""")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_a_morning_is_drawn_offline(browser, history, width, scheme):
    fleet.play(history, 24)
    browser.open(fleet.report(history, 24)[1], width, scheme=scheme)
    go_to(browser, ".item")
    [step] = browser.texts(".item .annotation-text")
    assert 7 < abs(float(step.rstrip("%"))) < 10
    go_to(browser, "#accuracy")
    assert len(browser.texts("[data-curve='0'] .trace")) == 3
    assert browser.texts("[data-curve='0'] .shape-label-text") == ["target 0.759"]
    assert browser.evaluate(_FITS)


def test_a_race_of_servers_is_drawn_on_a_dark_phone(browser, history):
    serving.add_race(history, fleet.HOSTILE)
    browser.open(fleet.report(history, 1)[1], 360, scheme="dark")
    go_to(browser, "[data-sweep]")
    labels = list(filter(None, browser.texts("[data-sweep] .textpoint")))
    assert labels[:5] == list(map(str, serving.USERS))
    assert len(labels) < 25, "Those that would cover another are left out."
    fills = browser.evaluate(
        "[...document.querySelectorAll('[data-sweep] .point')].map(e => e.style.fill)"
    )
    card = browser.evaluate("getComputedStyle(document.querySelector('.card')).backgroundColor")
    assert fills.count(card) == 6, "Those outside the limits are hollow."
    point = "[{curveNumber: 0, pointNumber: 4}]"
    browser.evaluate(f"Plotly.Fx.hover(document.querySelector('[data-sweep]'), {point})")
    browser.wait_for("document.querySelector('[data-sweep] .hovertext')")
    [hover] = browser.texts("[data-sweep] .hovertext")
    assert f"{fleet.HOSTILE} bf16concurrency 256outside the limits" in hover
    browser.evaluate("document.querySelector('#sweeps details').open = true")
    assert browser.evaluate("document.querySelectorAll('img, main a, main script').length") == 0
    assert browser.evaluate(_FITS)


def test_paper_has_every_chart_at_its_own_width_and_in_light_colours(browser, history):
    serving.add_race(history)
    browser.open(fleet.report(history, 1)[1], 1280, 300, "dark")
    assert not browser.texts("[data-sweep] .trace")
    browser.evaluate("""matchMedia('print').addEventListener('change', ({matches}) => {
        const chart = document.querySelector('[data-sweep]');
        if (matches) window.printed = [chart.querySelectorAll('.point').length,
            chart.querySelector('svg').clientWidth, chart.data[0].line.color] })""")
    browser.call("Page.printToPDF")
    points, width, colour = browser.evaluate("printed")
    assert (points, colour) == (25, "#2f6bdc")
    assert 500 < width < 8.5 * 96


@pytest.mark.parametrize("nights", [0, 1])
def test_a_short_history(browser, history, nights):
    fleet.play(history, nights)
    browser.open(fleet.report(history, 1)[1], 360)
    assert browser.texts("h1") == [["No runs yet", "1 failure"][nights]]
    if nights:
        go_to(browser, ".trend")
        assert browser.texts(".trend:first-child .point")


def test_hostile_labels_stay_text(browser, history):
    fleet.play(history, 24, fleet.HOSTILE)
    browser.open(fleet.report(history, 24)[1], 360)
    for name in ("attention", "series", "machines", "accuracy", "telemetry", "billed", "verdicts"):
        assert fleet.HOSTILE in browser.texts(f"#{name}")[0], name
    for chart in (".trend .chart", "[data-curve]"):
        go_to(browser, chart)
        point = "[{curveNumber: 0, pointNumber: 3}]"
        browser.evaluate(f"Plotly.Fx.hover(document.querySelector('{chart}'), {point})")
        browser.wait_for(f"document.querySelector('{chart} .hovertext')")
        assert fleet.HOSTILE in browser.texts(f"{chart} .hovertext")[0]
    assert browser.evaluate("document.querySelectorAll('img, main a, main script').length") == 0
    assert browser.evaluate("document.scripts.length") == 3
    assert browser.evaluate(_FITS)


def test_many_series_are_filtered_and_drawn_as_they_come_into_view(browser, history):
    history.add(sample(199, metric=f"metric{index}") for index in range(900))
    history.add(sample(night, 100 + night % 3 / 10, "long") for night in range(200))
    browser.open(fleet.report(history, 200)[1], 360, 600)
    assert browser.texts("#shown") == ["9 of 901 series"]
    browser.evaluate("document.getElementById('more').click()")
    assert len(browser.texts(".trend")) == 69
    go_to(browser, ".trend")
    go_to(browser, ".trend:nth-child(60)")
    drawn = browser.evaluate(f"{_DRAWN}.map(chart => chart.getBoundingClientRect().top)")
    assert drawn
    assert max(map(abs, drawn)) < 1500

    choose(browser, "filter", "A2-high LONG", "input")
    assert browser.texts(".trend h3") == ["long"]
    go_to(browser, "#series")
    browser.wait_for(f"{_DRAWN}.map(chart => chart.data[0].y.length).join() == '90'")
    choose(browser, "span", "Infinity", "change")
    browser.wait_for(f"{_DRAWN}[0].data[0].y.length == 180")
    choose(browser, "filter", "nothing", "input")
    assert browser.texts("#shown") == ["No series matches."]
