// The charts, drawn with Chart.js.

const MARKERS = ["circle", "rect", "triangle", "rectRot", "star", "crossRot", "cross"];
const CROWD = 30; // points of one curve
const FAINT = "47"; // as the alpha of a hex colour
const styleOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const colourOf = (curve, palette = styleOf("--series").split(/\s+/)) => palette[curve.colour % palette.length];
const markerOf = (curve) => MARKERS[curve.marker % MARKERS.length];
const isLineMarker = (curve) => curve.marker % MARKERS.length > 3;
const statisticText = () => (state.statistic === "typical" ? "" : `, ${state.statistic}`);
const tokensText = () => (state.tokens === "total" ? work().noun : "output token");
const lotText = () => `${work().lot_name} ${tokensText()}s`;

const latencyAxis = (name, title, unit, scale) => ({
  value: (point) => latency(point, name) * scale,
  spread: (point) => spreadOf(point, `${statisticOf(point)}_${name}`, scale),
  title: () => `${title} (${unit}${statisticText()})`,
  unit: `${unit} ${title}`,
  sign: -1,
  log: true,
});
const AXES = {
  interactivity: {
    value: interactivity,
    spread: (point) => spreadOf(point, `${statisticOf(point)}_intvty`),
    title: () => `Interactivity (tok/s per user${statisticText()})`,
    unit: "tok/s/user",
    sign: 1,
  },
  throughput: {
    value: throughput,
    spread: (point) => spreadOf(point, work().throughput, throughput(point) / point.tput),
    title: () => `${state.tokens === "total" ? "Throughput" : "Output throughput"} (${rateUnit()})`,
    get unit() { return work().heading; },
    sign: 1,
  },
  ttft: latencyAxis("ttft", "TTFT", "ms", 1000),
  e2el: latencyAxis("e2el", "End-to-end latency", "s", 1),
  energy: { value: energy, title: () => `Joules per ${tokensText()}`, get unit() { return `J/${work().noun}`; }, sign: -1, log: true },
  cost: { value: cost, title: () => `$ per ${lotText()}`, get unit() { return work().cost_heading; }, sign: -1, log: true },
};

/** What throughput is traded against, with the words of the page that depend on it. */
const PACES = {
  intvty: { axis: AXES.interactivity, name: "interactivity", limit: "tok/s/user or more", side: "right", best: "Most interactive", unit: "tok/s per user" },
  e2el: { axis: { ...AXES.e2el, log: false }, name: "latency", limit: "s or less", side: "left", best: "Quickest", unit: "s" },
};
const pace = () => PACES[work().pace];
const PLOTS = {
  throughput: { get x() { return pace().axis; }, y: AXES.throughput, empty: "No point here has both figures." },
  ttft: { x: AXES.ttft, y: AXES.throughput, empty: "No point here has this statistic of TTFT." },
  e2el: { x: AXES.e2el, y: AXES.throughput, empty: "No point here has this statistic of end-to-end latency." },
  energy: { get x() { return pace().axis; }, y: AXES.energy, empty: "No point here has a valid power measurement." },
  cost: { get x() { return pace().axis; }, y: AXES.cost, empty: "Enter the price of a GPU-hour to draw this chart." },
};

function datasetsOf(curve, { x, y }) {
  const marks = curve.points.map((point) => ({ x: x.value(point), y: y.value(point), point }));
  const drawable = marks.filter((mark) => mark.x > 0 && mark.y > 0);
  const front = pareto(drawable, x.sign, y.sign);
  const onFront = new Set(front);
  const colour = colourOf(curve);
  const faint = colour + (drawable.length > CROWD ? FAINT : "8c");
  const shared = { curve, label: curve.name, pointStyle: markerOf(curve), pointHitRadius: 7, pointHoverRadius: 7 };
  const dotted = ({ p0, p1 }) => (p0.raw.point.estimated || p1.raw.point.estimated ? [2, 3] : undefined);
  return [
    {
      ...shared,
      data: front,
      isFrontier: true,
      showLine: true,
      borderColor: colour,
      borderWidth: 2,
      borderDash: curve.projected ? [7, 5] : [],
      segment: front.some((mark) => mark.point.estimated) ? { borderDash: dotted } : undefined,
      backgroundColor: curve.projected ? styleOf("--card") : colour,
      pointBorderWidth: isLineMarker(curve) ? 2 : curve.projected ? 1.5 : 1,
      pointRadius: markerOf(curve) === "circle" ? 4 : isLineMarker(curve) ? 6 : 5,
    },
    {
      ...shared,
      data: drawable.filter((mark) => !onFront.has(mark)),
      order: 1,
      borderColor: faint,
      borderWidth: curve.projected || isLineMarker(curve) ? 1.5 : 0,
      backgroundColor: curve.projected ? "transparent" : faint,
      pointRadius: drawable.length > CROWD ? 2.5 : 3.5,
    },
  ].filter((dataset) => dataset.data.length);
}

/** Round values for a log axis: as many of 1, 2 and 5 a decade as fit. */
function logTicks(scale) {
  const decades = Math.log10(scale.max / scale.min);
  const steps = decades > 4 ? [1] : decades > 2.3 ? [1, 3] : decades > 0.9 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
  const values = [];
  for (let power = Math.floor(Math.log10(scale.min)); power <= Math.log10(scale.max); power += 1) {
    values.push(...steps.map((step) => step * 10 ** power));
  }
  scale.ticks = values.filter((value) => value >= scale.min && value <= scale.max).map((value) => ({ value }));
}

function scaleOf(title, values, log) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const range = log
    ? { type: "logarithmic", min: low / 1.35, max: high * 1.35, afterBuildTicks: logTicks }
    : { type: "linear", min: 0, suggestedMax: high * 1.05 };
  return {
    ...range,
    title: { display: true, text: title },
    ticks: { callback: (value) => tickText(value), maxRotation: 0, ...(log ? {} : { maxTicksLimit: 9 }) },
    grid: { color: styleOf("--grid"), tickLength: 5 },
    border: { color: styleOf("--line") },
  };
}

const titleOf = ({ point }) => (point ? nameBy(SERIES_FIELDS, point) : "");
const openMark = ({ point }) => point?.figures && openDetails(point);

/** Left and right move along a curve, up and down between curves, and Enter opens the point. */
function steerByKeys(canvas, chart, describe) {
  const sets = chart.data.datasets;
  const at = { datasetIndex: 0, index: -1 };
  const moves = { ArrowRight: [0, 1], ArrowLeft: [0, -1], ArrowDown: [1, 0], ArrowUp: [-1, 0] };
  canvas.onkeydown = (event) => {
    if (!(event.key in moves) && event.key !== "Enter") return;
    event.preventDefault();
    const [across, along] = moves[event.key] ?? [0, 0];
    at.datasetIndex = (at.datasetIndex + across + sets.length) % sets.length;
    at.index = Math.max(0, Math.min(at.index + along, sets[at.datasetIndex].data.length - 1));
    const mark = sets[at.datasetIndex].data[at.index];
    if (event.key === "Enter") return openMark(mark);
    chart.setActiveElements([{ ...at }]);
    chart.tooltip.setActiveElements([{ ...at }], { x: 0, y: 0 });
    chart.render();
    byId("spoken").textContent = [titleOf(mark), ...describe(mark)].join(". ");
  };
}

const pictures = new Map(); // by a canvas's id: how to draw it again

function chartConfig(datasets, scales, describe, plugins = []) {
  Chart.defaults.color = styleOf("--quiet");
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  const callbacks = { title: ([item]) => titleOf(item.raw), label: (item) => describe(item.raw) };
  const options = {
    animation: false,
    maintainAspectRatio: false,
    layout: { padding: { top: 14, right: 6 } },
    interaction: { mode: "nearest", intersect: true },
    scales,
    plugins: {
      legend: { display: false },
      tooltip: { callbacks, displayColors: false, padding: 9, filter: (_, place) => place === 0 },
    },
    onHover: (_, active, { canvas }) => (canvas.style.cursor = active.length ? "pointer" : ""),
    onClick: (_, [hit]) => hit && openMark(datasets[hit.datasetIndex].data[hit.index]),
  };
  return { type: "scatter", data: { datasets }, options, plugins, describe };
}

function draw(id, picture) {
  const config = picture.config();
  Chart.getChart(id)?.destroy();
  pictures.set(id, picture);
  steerByKeys(byId(id), new Chart(byId(id), config), config.describe);
  Object.assign(byId(`${id}-save`), { hidden: false, onclick: () => savePicture(id) });
}

function plotConfig(id, view) {
  const plot = PLOTS[id];
  const datasets = view.curves.flatMap((curve) => datasetsOf(curve, plot));
  const marks = datasets.flatMap((dataset) => dataset.data);
  const reach = (side) =>
    marks.flatMap((mark) => [mark[side], ...(plot[side].spread?.(mark.point) ?? [])]).filter(isBounded);
  const scale = (side) => scaleOf(plot[side].title(), reach(side), plot[side].log || view.log);
  const describe = ({ x, y, point }) => [
    [setupText(point), point.date?.slice(0, 10)].filter(Boolean).join(", "),
    `${figure(y)} ${plot.y.unit} at ${figure(x)} ${plot.x.unit}`,
    ...[point.estimated && "throughput estimated from latencies", isProjected(point) && "projected, not measured"],
    point.diagnosis?.map(({ code }) => code).join(", "),
    scoresText(point),
  ].filter(Boolean);
  const plugins = [whiskers(plot), plot.x === pace().axis && targetLine, id === "throughput" && labels];
  return chartConfig(datasets, { x: scale("x"), y: scale("y") }, describe, plugins.filter(Boolean));
}

function drawPlot(id, view) {
  const { x, y, empty } = PLOTS[id];
  const curves = view.curves.filter((curve) => curve.points.some((point) => x.value(point) > 0 && y.value(point) > 0));
  Chart.getChart(id)?.destroy();
  byId(id).hidden = byId(`${id}-save`).hidden = !curves.length;
  Object.assign(byId(id).nextElementSibling, { hidden: curves.length > 0, textContent: empty });
  const entry = (curve) => element("li", {}, swatch(curve), curve.name);
  byId(`${id}-key`)?.replaceChildren(...(view.curves.length > 1 ? curves.map(entry) : []));
  if (!curves.length) return;
  const priced = distinct(curves.flatMap((curve) => curve.points.slice(0, 1)), "hardware").filter(() => id === "cost");
  const prices = priced.map((name) => `${valueText("hardware", name)} $${state.prices.get(name)}/h.`);
  const note = [...prices, ...cautions(view), x === pace().axis && `The dashed line is ${targetOf(view)} ${pace().unit}.`];
  const title = byId(id).closest("section").querySelector("h2").textContent;
  const subtitle = fixedName(view) || document.querySelector("h1").textContent;
  draw(id, { title, subtitle, curves, note: note.filter(Boolean).join(" "), config: () => plotConfig(id, view) });
}

/** Brings one curve of the headline chart forward; null restores them all. */
function emphasize(curve) {
  const chart = Chart.getChart("throughput");
  for (const dataset of chart?.data.datasets.filter((each) => each.isFrontier) ?? []) {
    const colour = colourOf(dataset.curve) + (curve && dataset.curve !== curve ? FAINT : "");
    Object.assign(dataset, { borderColor: colour, borderWidth: dataset.curve === curve ? 3.5 : 2 });
    if (!dataset.curve.projected) dataset.backgroundColor = colour;
  }
  chart?.update();
}

function swatch(curve) {
  const canvas = element("canvas", { width: 32, height: 32 });
  const context = canvas.getContext("2d");
  const colour = colourOf(curve);
  Object.assign(context, { strokeStyle: colour, lineWidth: 3, fillStyle: curve.projected ? "transparent" : colour });
  Chart.helpers.drawPoint(context, { pointStyle: markerOf(curve), radius: 11, rotation: 0, borderWidth: 3 }, 16, 16);
  return canvas;
}
