// Sorts and filters the tables, and draws the curves of the rows that the first table shows.
"use strict";

const AXES = { episodes: "Episodes", steps: "Env steps", seconds: "Seconds" };
const COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"];
const KINDS = {
  score: { colour: 0, mode: "lines" },
  seed: { colour: 0, mode: "lines", width: 0.7 },
  window: { colour: 1, mode: "lines" },
  "noise-free": { colour: 2, mode: "markers", symbol: "diamond", size: 7 },
  solved: { colour: 3, mode: "markers", symbol: "star", size: 14 },
};
const NUMERIC = ["#", "Seed", "Episodes", "Runs", "To threshold", "To solved", "Final score", "Against the best"];

const tables = [...document.querySelectorAll("table.groups")];
const rowsOf = (table) => [...table.tBodies[0].rows];
const numberOf = (row) => row.cells[0].textContent;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const shownNumbers = () => rowsOf(tables[0]).filter((row) => !row.hidden).map(numberOf);

function traces(line, axis, colour, legendgroup, isNamed) {
  const { mode, width = 2, symbol = "circle", size = 5 } = KINDS[line.kind];
  const shared = { x: line[axis], legendgroup, showlegend: false };
  const edge = { ...shared, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const band = line.low ? [{ ...edge, y: line.low }, { ...edge, y: line.high, fill: "tonexty", fillcolor: `${colour}2a` }] : [];
  const label = line.kind === "noise-free" ? "noise-free" : "%{meta}";
  return [...band, {
    ...shared,
    y: line.y,
    name: line.name,
    meta: legendgroup.startsWith("#") ? legendgroup : line.kind,
    showlegend: isNamed,
    mode: mode === "lines" && line.y.length < 30 ? "lines+markers" : mode,
    line: { color: colour, width },
    marker: { color: colour, symbol, size },
    hovertemplate: `${label}: %{y:.2f}<extra></extra>`,
  }];
}

function figureOf(groups, axis, inDetail) {
  const named = new Set();
  const data = groups.flatMap((group, place) => group.lines.flatMap((line) => {
    const key = inDetail ? line.kind : `#${group.number}`;
    const isNamed = !named.has(key);
    named.add(key);
    return traces(line, axis, COLOURS[inDetail ? KINDS[line.kind].colour : place], key, isNamed);
  }));
  const thresholds = new Set(groups.map((group) => group.threshold).filter((value) => value !== null));
  const scores = data.flatMap((trace) => trace.y).sort((a, b) => a - b);
  const isNear = (y) => inDetail || y - scores[0] < 4 * (scores.at(-1) - scores[0]); // else it would flatten the curves
  const shapes = [...thresholds].filter(isNear).map((y) => ({
    type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y,
    line: { color: "grey", dash: "dash", width: 1 },
    label: { text: "threshold", textposition: "start", font: { size: 11, color: "grey" } },
  }));
  const isShort = axis === "episodes" && data.every((trace) => trace.x.at(-1) < 12);
  const layout = {
    shapes,
    height: 380 + 20 * named.size,
    margin: { l: 50, r: 10, t: 15, b: 50 + 20 * named.size, autoexpand: false },
    hovermode: "x unified",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    showlegend: true,
    legend: { x: 0, y: -0.16, yanchor: "top", tracegroupgap: 0, uirevision: groups.map((group) => group.number).join() },
    xaxis: { title: { text: AXES[axis] }, hoverformat: ",.0f", zeroline: false, dtick: isShort ? 1 : undefined },
    yaxis: { title: { text: "Score" }, zeroline: false },
  };
  return { data, layout, config: { responsive: true, displayModeBar: false } };
}

function chart(figure) {
  const { groups, inDetail, most } = JSON.parse(figure.querySelector("script").textContent);
  const byNumber = new Map(groups.map((group) => [group.number, group]));
  const plot = element("div", { className: "plot" });
  const caption = element("p", { className: "aside" });
  let axis = "episodes";
  const buttons = Object.entries(AXES).map(([value, textContent]) => element("button", {
    value, textContent, onclick: () => { axis = value; draw(); },
  }));
  figure.append(...buttons, plot, caption);

  function draw() {
    const wanted = inDetail ? groups : shownNumbers().flatMap((number) => byNumber.get(number) ?? []);
    const cut = wanted.length > most ? `These are the table's first ${most} of ${wanted.length}: sort or filter it for others. ` : "";
    const lines = inDetail ? "" : "A line is the mean of its seeds, and a band their range. ";
    caption.textContent = `${cut}${lines}Click a name to hide it.`;
    buttons.forEach((button) => button.setAttribute("aria-pressed", button.value === axis));
    Plotly.react(plot, figureOf(wanted.slice(0, most), axis, inDetail));
  }
  return draw;
}

const charts = [...document.querySelectorAll("figure")].map(chart);
const drawAll = () => charts.forEach((draw) => draw());

function sortBy(table, header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  const isNumeric = NUMERIC.includes(header.textContent);
  const key = (row) => {
    const text = row.cells[header.cellIndex].textContent;
    return isNumeric ? Number(text === "best" ? 0 : text.match(/-?\d+(\.\d+)?/)?.[0]) : text;
  };
  const { compare } = new Intl.Collator(undefined, { numeric: true });
  const order = isNumeric ? (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) : (a, b) => sign * compare(a, b);
  [...header.parentNode.cells].forEach((cell) => cell.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  table.tBodies[0].append(...rowsOf(table).sort((a, b) => order(key(a), key(b))));
  drawAll();
}

// A group's text includes that of its runs, so that a run's name finds it.
function filter(words, count) {
  const texts = new Map();
  for (const row of tables.flatMap(rowsOf)) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    texts.set(numberOf(row), `${texts.get(numberOf(row)) ?? ""} ${text}`);
  }
  for (const row of tables.flatMap(rowsOf)) {
    row.hidden = !words.every((word) => texts.get(numberOf(row)).includes(word));
  }
  count.textContent = `${shownNumbers().length} of ${texts.size} rows`;
  drawAll();
}

for (const table of tables) {
  for (const header of table.tHead.rows[0].cells) {
    header.replaceChildren(element("button", { textContent: header.textContent, onclick: () => sortBy(table, header) }));
  }
}
if (tables.length) {
  const box = element("input", { type: "search", placeholder: "Filter by any words", ariaLabel: "Filter" });
  const count = element("output");
  box.oninput = () => filter(box.value.toLowerCase().split(/\s+/), count);
  tables[0].parentNode.before(box, count);
  box.oninput();
} else {
  drawAll();
}
