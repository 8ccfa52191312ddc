// Sorts and filters the tables, and draws the curves of the rows that the first table shows.
"use strict";

const AXES = { episodes: "Episodes", steps: "Env steps", seconds: "Seconds" };
const UNITS = { episodes: "episode", steps: "env step", seconds: "second" };
const COLORS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"];
const DASHES = [["solid", "solid"], ["dash", "dashed"], ["dot", "dotted"]]; // as Plotly and CSS name them
const KINDS = {
  score: { color: 0, mode: "lines" },
  seed: { color: 0, mode: "lines", width: 0.7 },
  window: { color: 1, mode: "lines" },
  deterministic: { color: 2, mode: "markers", symbol: "diamond", size: 7 },
  solved: { color: 3, mode: "markers", symbol: "star", size: 14 },
};

const tables = [...document.querySelectorAll("table.groups")];
const rowsOf = (table) => [...table.tBodies[0].rows];
const numberOf = (row) => row.cells[0].textContent;
const textOf = (cell) => (cell.querySelector("span") ?? cell).textContent;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const shownNumbers = () => rowsOf(tables[0]).filter((row) => !row.hidden).map(numberOf);
const PRINT = { width: 680, ink: "#1f2733", paper: "#fff", rule: "#dde2e8" };
let isPrinting = false;
const themeColor = (name) => (isPrinting ? PRINT[name] : getComputedStyle(document.body).getPropertyValue(`--${name}`));
const formatNumber = (value) => (value && Math.abs(value) < 0.1 ? String(Number(value.toPrecision(3))) : value.toFixed(2));

// A legend entry is what one checkbox hides: a kind of line, or a group. Its style stays fixed.
function getEntries({ groups, detailed }) {
  if (!detailed) {
    return groups.map((group, index) => ({
      ...group, key: `#${group.number}`, color: COLORS[index % 10], dash: DASHES[Math.floor(index / 10) % 3],
    }));
  }
  const [{ lines, threshold }] = groups;
  const names = new Map(Object.values(lines).flat().map((line) => [line.kind, line.name]));
  return [...names].map(([kind, name]) => ({
    key: kind, name, threshold, color: COLORS[KINDS[kind].color], dash: DASHES[0],
    lines: Object.fromEntries(Object.keys(AXES).map((axis) => [axis, lines[axis].filter((line) => line.kind === kind)])),
  }));
}

function formatPoint(entry, line, index, axis, metric) {
  const isPlain = line.kind === "score" || line.kind === entry.key;
  const plainName = entry.key === "score" ? metric : isPlain ? entry.key : `${entry.key} ${line.kind}`;
  const name = line.seed ? `${plainName} ${line.seed}` : plainName;
  const band = line.low && line.low[index] < line.high[index] ? ` (${formatNumber(line.low[index])} to ${formatNumber(line.high[index])})` : "";
  return `${name}: ${formatNumber(line.y[index])}${band} at ${UNITS[axis]} ${line.x[index].toLocaleString("en")}`;
}

// The more bands there are, the fainter each is, so that together they never hide the lines.
function getBand(entry, line, count) {
  const edge = { x: line.x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const alpha = Math.ceil(Math.min(42, 100 / count)).toString(16).padStart(2, "0");
  return line.low ? [{ ...edge, y: line.low }, { ...edge, y: line.high, fill: "tonexty", fillcolor: entry.color + alpha }] : [];
}

function getTrace(entry, line, axis, metric) {
  const { mode, width = 2, symbol = "circle", size = 5 } = KINDS[line.kind];
  const texts = line.y.map((_, index) => formatPoint(entry, line, index, axis, metric));
  return {
    x: line.x,
    y: line.y,
    meta: entry.key,
    mode: mode === "lines" && line.y.length < 30 ? "lines+markers" : mode,
    line: { color: entry.color, width, dash: entry.dash[0] },
    marker: { color: entry.color, symbol, size },
    hovertext: texts,
    // Short lines, since a phone has no room for a long one beside the point.
    customdata: texts.map((text) => text.replace(/ (?=\(|at )/g, " <br>").replace(": ", ": <br>")),
    hovertemplate: "%{customdata}<extra></extra>",
  };
}

function buildFigure(entries, axis, { detailed, metric }) {
  // Later traces lie on top: first the bands, then the lines, and of those the best group's last.
  const ordered = detailed ? entries : entries.toSorted((a, b) => b.number - a.number);
  const eachLine = (draw) => ordered.flatMap((entry) => entry.lines[axis].flatMap((line) => draw(entry, line)));
  const data = [
    ...eachLine((entry, line) => getBand(entry, line, detailed ? 1 : entries.length)),
    ...eachLine((entry, line) => getTrace(entry, line, axis, metric)),
  ];
  const thresholds = new Set(entries.map((entry) => entry.threshold).filter((value) => value !== null));
  const scores = data.flatMap((trace) => trace.y).sort((a, b) => a - b);
  const isNear = (y) => detailed || y - scores[0] < 4 * (scores.at(-1) - scores[0]); // a distant threshold would flatten the curves
  const shapes = [...thresholds].filter(isNear).map((y) => ({
    type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y,
    line: { color: "gray", dash: "dash", width: 1 },
    label: { text: "threshold", textposition: "start", font: { size: 11, color: "gray" } },
  }));
  const isShort = axis === "episodes" && data.every((trace) => trace.x.at(-1) < 12);
  const scale = { zeroline: false, gridcolor: themeColor("rule"), automargin: true };
  const layout = {
    shapes,
    height: 400,
    width: isPrinting ? PRINT.width : undefined,
    autosize: !isPrinting,
    margin: { l: 50, r: 10, t: 15, b: 45 },
    font: { color: themeColor("ink") },
    paper_bgcolor: themeColor("paper"),
    plot_bgcolor: themeColor("paper"),
    hovermode: "closest",
    hoverdistance: -1,
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    showlegend: false,
    xaxis: { ...scale, title: { text: AXES[axis] }, dtick: isShort ? 1 : undefined },
    yaxis: { ...scale, title: { text: metric[0].toUpperCase() + metric.slice(1) } },
  };
  return { data, layout, config: { responsive: true, displayModeBar: false } };
}

// The left and right keys move along a curve, and up and down switch between curves.
function bindKeys(plot, readout) {
  let line = 0;
  let point = -1;
  plot.onkeydown = (event) => {
    const lines = plot.data.filter((trace) => trace.hovertext);
    const along = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity }[event.key];
    const across = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!lines.length || !(along || across)) return;
    event.preventDefault();
    line = (line + lines.length + (across ?? 0)) % lines.length;
    point = Math.min(Math.max(point + (along ?? 0), 0), lines[line].x.length - 1);
    readout.textContent = lines[line].hovertext[point];
    Plotly.Fx.hover(plot, [{ curveNumber: plot.data.indexOf(lines[line]), pointNumber: point }]);
  };
}

function createChart(figure) {
  const content = JSON.parse(figure.querySelector("script").textContent);
  const entries = getEntries(content);
  const plot = element("div", { className: "plot", tabIndex: 0, role: "application", ariaLabel: "Curves: the arrow keys read their values" });
  const [legend, caption, readout] = [element("div", { className: "legend" }), element("p", { className: "aside" }), element("output")];
  let axis = "episodes";
  const buttons = Object.entries(AXES).map(([value, textContent]) => element("button", {
    value, textContent, onclick: () => { axis = value; draw(); },
  }));
  for (const entry of entries) {
    const swatch = element("i");
    Object.assign(swatch.style, { color: entry.color, borderTopStyle: entry.dash[1] });
    entry.box = element("input", { type: "checkbox", checked: true, onchange: () => draw() });
    entry.label = element("label");
    entry.label.append(entry.box, swatch, entry.name);
    if (!content.detailed) entry.label.append(element("button", { textContent: "only this", onclick: () => showOnly(entry) }));
  }
  const live = element("div", { className: "live" });
  live.append(...buttons, plot, readout, legend, caption);
  figure.append(live);
  bindKeys(plot, readout);
  const byNumber = new Map(entries.map((entry) => [entry.number, entry]));

  // A second click shows all again.
  function showOnly(chosen) {
    const isAlone = entries.every((entry) => entry.box.checked === (entry === chosen));
    entries.forEach((entry) => { entry.box.checked = isAlone || entry === chosen; });
    draw();
  }

  function draw() {
    const wanted = content.detailed ? entries : shownNumbers().flatMap((number) => byNumber.get(number) ?? []);
    const listed = wanted.slice(0, content.maxCurves);
    caption.textContent = listed.length < wanted.length ? `These are the table's first ${listed.length} of ${wanted.length}: sort or filter it for others.` : "";
    if (listed.length !== legend.children.length || listed.some((entry, index) => legend.children[index] !== entry.label)) {
      legend.replaceChildren(...listed.map((entry) => entry.label));
    }
    buttons.forEach((button) => button.setAttribute("aria-pressed", button.value === axis));
    Plotly.react(plot, buildFigure(listed.filter((entry) => entry.box.checked), axis, content));
  }
  return draw;
}

const charts = [...document.querySelectorAll("figure")].map(createChart);
const drawAll = () => charts.forEach((draw) => draw());
matchMedia("(prefers-color-scheme: dark)").onchange = drawAll;
onbeforeprint = onafterprint = (event) => {
  isPrinting = event.type === "beforeprint";
  drawAll();
};

// Natural sort order: numbers within the texts are compared by value.
function compare(first, second) {
  const [a, b] = [first, second].map((text) => text.split(/((?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|\d+)/));
  for (let index = 0; index < Math.min(a.length, b.length); index++) {
    const order = index % 2 ? a[index] - b[index] : a[index].localeCompare(b[index]);
    if (order) return order;
  }
  return a.length - b.length;
}

function sortBy(table, header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  const key = (row) => (row.cells[header.cellIndex].dataset.value ?? textOf(row.cells[header.cellIndex])).replace(/^-$/, "");
  const order = (a, b) => !a - !b || sign * compare(a, b);
  [...header.parentNode.cells].forEach((cell) => cell.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  table.tBodies[0].append(...rowsOf(table).sort((a, b) => order(key(a), key(b))));
  drawAll();
}

// The text has each cell as column=value. A word such as gamma=0.9 matches that number, and not gamma=0.99.
function matches(text, word) {
  if (/^#\d+$/.test(word)) return text.includes(` #=${word.slice(1)} `);
  const [, key, value] = word.match(/^(.+=)(.+)$/) ?? [];
  if (Number.isNaN(Number(value))) return (key ? text : text.replace(/  [^ =][^=]*=/g, " ")).includes(word);
  return text.split(key).slice(1).some((rest) => parseFloat(rest) === Number(value));
}

// A group's text includes that of its runs, so that filtering by a run's name finds its group.
function filter(words, count) {
  const asOption = (cell) => ` ${cell.dataset.column}=${cell.dataset.text ?? textOf(cell)} `.toLowerCase();
  const shared = [...document.querySelectorAll(".shared span")].map(asOption).join("");
  const texts = new Map();
  for (const row of tables.flatMap(rowsOf)) {
    const text = [...row.cells].map(asOption).join("");
    texts.set(numberOf(row), `${texts.get(numberOf(row)) ?? shared} ${text}`);
  }
  for (const row of tables.flatMap(rowsOf)) {
    row.hidden = !words.every((word) => matches(texts.get(numberOf(row)), word));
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
  const box = element("input", { type: "search", placeholder: "Filter, as in: algo=ppo seed=2", ariaLabel: "Filter" });
  const [count, line] = [element("output"), element("div", { className: "filter" })];
  const printed = element("span");
  box.oninput = () => {
    printed.textContent = box.value.trim() && `Filtered by "${box.value.trim()}": `;
    filter(box.value.toLowerCase().split(/\s+/), count);
  };
  line.append(box, printed, count);
  tables[0].parentNode.before(line);
  box.oninput();
} else {
  drawAll();
}
