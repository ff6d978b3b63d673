"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
const MINUTE = 60_000;
const DAY = 86_400_000;
const FIRST_CARDS = 9;
const MORE_CARDS = 60;
// The legend in runs.html has the same shapes, which tell curves apart without colour.
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down"];
const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
// Plotly reads a few HTML tags in any text, and would show a number of milliseconds in local time.
const asText = (text) => text.replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);
const asDate = (ms) => new Date(ms).toISOString().slice(0, 16);

function frame(xaxis, more) {
  const axis = { fixedrange: true, zeroline: false, gridcolor: colour("line") };
  return {
    margin: { l: 48, r: 10, t: 16, b: xaxis.title ? 38 : 22 },
    font: { family: "system-ui, sans-serif", size: 11, color: colour("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
    showlegend: false,
    dragmode: false,
    xaxis: { ...axis, showgrid: false, ...xaxis },
    yaxis: { ...axis, nticks: 5, automargin: true },
    ...more,
  };
}

function trendFigure({ minutes, values, steps, unit, state }) {
  const end = minutes.at(-1) * MINUTE;
  // An open regression stays in view, with a few runs before it.
  const open = steps.filter((step) => step.isOpen).map((step) => minutes.findIndex((m) => m >= step.minute) - 10);
  const first = Math.max(Math.min(minutes.length - byId("span").value, ...open), 0);
  const start = minutes[first] * MINUTE;
  const x = minutes.slice(first).map((m) => asDate(m * MINUTE));
  const y = values.slice(first);
  const shown = steps.filter((step) => step.minute * MINUTE > start);
  const toneOf = (step) => colour(step.isOpen ? "bad" : "muted");
  const at = (step) => asDate(step.minute * MINUTE);
  const lastTone = { regression: "bad", silent: "bad", suspect: "warn" }[state] ?? "c0";
  const hover = {
    hovertemplate: "%{x|%Y-%m-%d %H:%M}<br><b>%{y:,.6~g}</b> %{meta}<extra></extra>",
    meta: asText(unit) || " ",
  };
  const traces = [
    {
      x, y, ...hover,
      mode: x.length > 45 ? "lines" : "lines+markers",
      line: { color: colour("c0"), width: 1.4 },
      marker: { size: 4 },
    },
    { x: x.slice(-1), y: y.slice(-1), ...hover, mode: "markers", marker: { color: colour(lastTone), size: 7 } },
  ];
  const edges = [start, ...shown.map((step) => step.minute * MINUTE), end].map(asDate);
  const levels = shown.length ? [shown[0].before, ...shown.map((step) => step.after)] : [];
  const shapes = [
    ...shown.map((step) => ({
      type: "line", x0: at(step), x1: at(step), yref: "paper", y0: 0, y1: 1,
      line: { color: toneOf(step), width: 1, dash: "3px,3px" },
    })),
    ...levels.map((level, index) => ({
      type: "line", x0: edges[index], x1: edges[index + 1], y0: level, y1: level, opacity: 0.6,
      line: { color: index ? toneOf(shown[index - 1]) : colour("muted"), width: 1.5 },
    })),
  ];
  // A label is left out where the next one would cover it.
  const hasRoom = (step, i) => !shown[i + 1] || (shown[i + 1].minute - step.minute) * MINUTE > (end - start) / 6;
  const annotations = shown.filter(hasRoom).map((step) => ({
    x: at(step), yref: "paper", y: 1, yanchor: "bottom", xanchor: "right", xshift: 8, borderpad: 0,
    text: step.label, showarrow: false, font: { color: toneOf(step) },
  }));
  const pad = end > start ? Math.max((end - start) / 40, 5 * MINUTE) : 2 * DAY;
  const xaxis = {
    type: "date", nticks: 4, tickangle: 0, range: [asDate(start - pad), asDate(end + pad)],
    tickformat: end - start > 200 * DAY ? "%b %Y" : end - start + 2 * pad > 3 * DAY ? "%b %-d" : "%a %H:%M",
  };
  const layout = frame(xaxis, { shapes, annotations, hovermode: "closest", hoverdistance: 60 });
  // Noise of a fraction of a percent must not fill the chart as a real change would.
  const middle = (Math.min(...y) + Math.max(...y)) / 2;
  layout.yaxis.autorangeoptions = { include: [middle * 0.95, middle * 1.05] };
  return [traces, layout];
}

function curveFigure({ lines, target, axis }) {
  const traces = lines.map((line, index) => ({
    x: line.epochs, y: line.values, meta: asText(line.name) || " ",
    mode: "lines+markers", marker: { size: 4 }, line: { color: colour(`c${index % 6}`), width: 1.6 },
    hovertemplate: `%{meta}<br>${axis} %{x}: <b>%{y:.4~g}</b><extra></extra>`,
  }));
  const goal = { xref: "paper", x0: 0, x1: 1, y0: target, y1: target };
  const shapes = target === null ? [] : [{
    type: "line", ...goal, line: { color: colour("muted"), width: 1, dash: "3px,3px" },
    label: { text: `target ${target}`, textposition: "middle", yanchor: "bottom" },
  }];
  return [traces, frame({ title: { text: axis, standoff: 4 } }, { shapes })];
}

function sweepFigure({ lines, along, x, y }, { clientWidth, clientHeight }) {
  const every = lines.flatMap((line) => line.points);
  const [least, most] = [Math.min, Math.max].map((pick) => pick(...every.map((point) => point.y)));
  // On a linear axis, the dearest point would press all that are worth choosing into one line.
  const isWide = least > 0 && most > 10 * least;
  const right = Math.max(...every.map((point) => point.x));
  const across = (point) => (clientWidth * point.x) / right;
  const up = (point) => clientHeight * (isWide ? Math.log(point.y) / Math.log(most / least) : point.y / most);
  // A label is left out where it would cover an earlier one.
  const labelled = [];
  for (const point of every) {
    const covers = (other) => Math.abs(across(other) - across(point)) < 34 && Math.abs(up(other) - up(point)) < 18;
    if (!labelled.some(covers)) labelled.push(point);
  }
  const traces = lines.map(({ index, name, points }) => {
    const color = colour(`c${index % 6}`);
    const where = ({ at, isOutside }) => [name, at && `${along} ${at}`, isOutside && "outside the limits"];
    return {
      x: points.map((point) => point.x), y: points.map((point) => point.y), cliponaxis: false,
      mode: "lines+markers+text", line: { color, width: 1.6 },
      text: points.map((point) => (labelled.includes(point) ? asText(point.at) : "")),
      textposition: "top center", textfont: { color },
      marker: {
        symbol: SYMBOLS[index % SYMBOLS.length], size: 9, line: { color, width: 1.5 },
        color: points.map((point) => (point.isOutside ? colour("card") : color)),
      },
      customdata: points.map((point) => where(point).filter(Boolean).map(asText).join("<br>")),
      meta: [asText(x), asText(y)],
      hovertemplate: "%{customdata}<br>%{meta[0]}: <b>%{x:,.4~r}</b><br>%{meta[1]}: <b>%{y:,.4~r}</b><extra></extra>",
    };
  });
  const layout = frame({ title: { text: asText(x), standoff: 4 }, rangemode: "tozero", showgrid: true }, { hovermode: "closest" });
  Object.assign(layout.yaxis, isWide ? { type: "log", dtick: "D2", minorloglabels: "complete", tickformat: ",~r" } : { rangemode: "tozero" });
  return [traces, layout];
}

function draw(chart) {
  const { trend, curve, sweep } = chart.dataset;
  const [traces, layout] = trend ? trendFigure(DATA.trend[trend])
    : curve ? curveFigure(DATA.curve[curve]) : sweepFigure(DATA.sweep[sweep], chart);
  Plotly.react(chart, traces, { ...layout, width: chart.clientWidth, height: chart.clientHeight }, { displayModeBar: false });
}

// Only charts near the screen exist, and one is drawn at a time, so that scrolling stays smooth.
const near = new Set();
const waiting = new Set();
let timer;

function drawSoon(charts) {
  for (const chart of charts) waiting.add(chart);
  clearTimeout(timer);
  if (waiting.size) timer = setTimeout(drawNext);
}

function drawNext() {
  const [chart] = waiting;
  waiting.delete(chart);
  drawSoon([]);
  if (near.has(chart)) draw(chart);
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) {
      near.add(target);
      drawSoon([target]);
    } else if (near.delete(target)) {
      Plotly.purge(target);
    }
  }
}, { rootMargin: "600px" });
document.querySelectorAll(".chart").forEach((chart) => watcher.observe(chart));

const redraw = () => drawSoon(near);
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

// Paper has all charts at once. The media query comes later than the event, and knows the page's width.
const drawAll = () => [...document.querySelectorAll(".chart")].filter((chart) => chart.clientWidth).forEach(draw);
addEventListener("beforeprint", drawAll);
matchMedia("print").addEventListener("change", ({ matches }) => (matches ? drawAll() : redraw()));

if (byId("series")) {
  const words = (card) => ["header", "small"].map((part) => card.querySelector(part).textContent);
  const cards = [...document.querySelectorAll(".trend")].map((card) => [card, words(card).join(" ").toLowerCase()]);
  let limit;
  const show = (most) => {
    const wanted = byId("filter").value.toLowerCase().split(/\s+/);
    let matches = 0;
    limit = most;
    for (const [card, text] of cards) {
      card.hidden = !(wanted.every((word) => text.includes(word)) && ++matches <= limit);
    }
    byId("shown").textContent = matches ? `${Math.min(matches, limit)} of ${matches} series` : "No series matches.";
    byId("more").hidden = matches <= limit;
  };
  byId("filter").addEventListener("input", () => show(FIRST_CARDS));
  byId("more").addEventListener("click", () => show(limit + MORE_CARDS));
  byId("span").addEventListener("change", redraw);
  show(FIRST_CARDS);
}
