// The results, what the reader has chosen, and what follows from the two.

const data = JSON.parse(byId("data").textContent);
const SERIES_FIELDS = data.seriesFields;
const STACK_FIELDS = ["framework", "precision", "spec"]; // what a frontier for each hardware joins
const SINGLE_FILTERS = ["model", "workload"];
const CHIP_FILTERS = ["hardware", "framework", "precision", "spec"];
const STATISTICS = ["median", ...data.statistics.filter((name) => name !== "median")];
const SINGLE_METRICS = data.metricTable.filter((each) => !each.statistic);
const DISTRIBUTIONS = [...new Map(data.metricTable.map((each) => [each.quantity, each])).values()].filter(
  (each) => each.statistic,
);
const MOST_CURVES = 10; // more than the palette has cannot be told apart
const metricPlaces = new Map(data.metrics.map((name, place) => [name, place]));
const points = data.points.map((point, place) => Object.assign(point, data.contexts[point.context], { place }));

const state = {
  work: Object.keys(data.works)[0], // tokens and images share no chart
  model: "",
  workload: "",
  hardware: [],
  framework: [],
  precision: [],
  spec: [],
  statistic: "typical",
  curves: "auto",
  tokens: "total",
  log: null, // null chooses by the data
  latestOnly: true,
  measuredOnly: false,
  target: null,
  rank: "throughput",
  sort: "tok/s/GPU",
  descending: true,
  trend: null,
  figure: null,
  point: null, // the place of the one that is open
  against: null, // and of the one that it is held against
  prices: new Map(Object.entries(data.prices)),
};

const metric = (point, name) => point.figures[metricPlaces.get(name)] ?? null;
const scaledMetric = (point, { name, scale }) => (metric(point, name) === null ? null : metric(point, name) * scale);
const work = () => data.works[state.work];
const ofTokens = () => state.work === "token";
const rateUnit = () => `${work().short}/s per GPU`;
const isProjected = (point) => point.verdict === "projected";
const distinct = (items, field) => [...new Set(items.map((item) => item[field]))].sort(naturalOrder);
const keyBy = (fields) => (item) => fields.map((field) => item[field]).join("\n");

const hasMedian = (point) => metric(point, `median_${work().latencies.at(-1)}`);

function statisticOf(point) {
  if (state.statistic !== "typical") return state.statistic;
  return hasMedian(point) ? "median" : "mean";
}

function latency(point, name) {
  if (state.statistic !== "typical") return metric(point, `${state.statistic}_${name}`);
  return metric(point, `median_${name}`) ?? metric(point, `mean_${name}`);
}

const isBounded = (end) => end > 0 && end < Infinity;

/** A figure in each repeat, else the ends of its interval. */
function spreadOf(point, name, scale = 1) {
  const [low, high] = point.intervals?.[name] ?? [];
  const values = point.spread?.[name] ?? (low === undefined ? null : [low ?? 0, high ?? Infinity]);
  return values?.map((value) => value * scale);
}

const interactivity = (point) => latency(point, "intvty");
const throughput = (point) => (state.tokens === "total" ? point.tput : point.outputTput);
const energy = (point) => metric(point, ofTokens() ? `joules_per_${state.tokens}_token` : work().energy);

function cost(point) {
  const price = state.prices.get(point.hardware);
  return price > 0 && throughput(point) ? (price / (throughput(point) * 3600)) * work().lot : null;
}

function groups(items, keyOf) {
  const found = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!found.has(key)) found.set(key, []);
    found.get(key).push(item);
  }
  return [...found.values()];
}

function commonest(items, field) {
  return groups(items, keyBy([field])).sort((a, b) => b.length - a.length)[0][0][field];
}

const pointsOfWork = () => points.filter((point) => point.work === state.work);
const inScope = (point) => point.work === state.work && SINGLE_FILTERS.every((field) => !state[field] || point[field] === state[field]);
const isChosen = (point) =>
  inScope(point) && CHIP_FILTERS.every((field) => !state[field].length || state[field].includes(point[field]));
const isShown = (point) =>
  isChosen(point) && !(state.latestOnly && point.superseded) && !(state.measuredOnly && point.estimated);

/** The marks that no other beats on both axes. A sign is 1 where more is better, and -1 where less is. */
function pareto(marks, xSign, ySign) {
  let best = -Infinity;
  const front = [];
  for (const mark of [...marks].sort((a, b) => xSign * (b.x - a.x) || ySign * (b.y - a.y))) {
    if (ySign * mark.y > best) front.push(mark);
    best = Math.max(best, ySign * mark.y);
  }
  return front.sort((a, b) => a.x - b.x);
}

/** The name of a curve that differs from the others only in what it lacks. */
const unnamedText = (fields) => (fields.includes("load") ? "usual load" : "plain");

/** The shown points as curves. Models, workloads and loads never share one, and neither do projections and measurements. */
function currentView() {
  const shown = points.filter(isShown);
  const seriesCount = groups(shown, keyBy(SERIES_FIELDS)).length;
  const crowded = seriesCount > MOST_CURVES && distinct(shown, "hardware").length > 1;
  const byHardware = state.curves === "hardware" || (state.curves === "auto" && crowded);
  const fields = byHardware ? SERIES_FIELDS.filter((field) => !STACK_FIELDS.includes(field)) : SERIES_FIELDS;
  const varying = SERIES_FIELDS.filter((field) => distinct(shown, field).length > 1);
  const naming = fields.filter((field) => varying.includes(field));
  const members = groups(shown, keyBy(fields)).sort((a, b) => naturalOrder(keyBy(fields)(a[0]), keyBy(fields)(b[0])));
  const hardwareColours = members.length === distinct(shown, "hardware").length;
  const allHardware = distinct(points.filter(inScope), "hardware"); // so that a filter leaves colours as they are
  const oneHardware = !varying.includes("hardware");
  const curves = members.flatMap((curve, place) => {
    const name = nameBy(naming.length ? naming : ["hardware", "framework"], curve[0]) || unnamedText(naming);
    const colour = hardwareColours && !oneHardware ? allHardware.indexOf(curve[0].hardware) : place;
    const marker = colour + Math.floor(colour / MOST_CURVES); // so that curves of one colour differ in it
    return groups(curve, isProjected).map((part) => {
      const projected = isProjected(part[0]);
      return { name: projected ? `${name} (projected)` : name, colour, marker, projected, points: part };
    });
  });
  const unnamed = varying.filter((field) => !fields.includes(field));
  return { shown, curves, varying, byHardware, unnamed, log: state.log ?? hidesCurves(curves) };
}

/** What all the shown points have in common. */
const fixedName = ({ shown, varying }) =>
  shown.length ? nameBy(SERIES_FIELDS.filter((field) => !varying.includes(field)), shown[0]) : "";

/** Whether linear axes would press some curve flat against the bottom. */
function hidesCurves(curves) {
  const peaks = curves.map((curve) => curve.points.reduce((peak, point) => Math.max(peak, point.tput ?? 0), 0));
  return Math.max(...peaks) > 10 * Math.min(...peaks.filter(Boolean));
}

/** The evals of a point's own layout, else those of its series: for each task, the nearest in concurrency. */
function scoresOf(point) {
  const stack = keyBy(SERIES_FIELDS.filter((field) => !["workload", "load", "rig"].includes(field)));
  const related = data.scores.filter((score) => stack(score) === stack(point));
  const distance = (score) =>
    (score.layout === point.layout ? 0 : 1000) +
    (score.workload === point.workload ? 0 : 100) +
    Math.abs(Math.log(score.conc / point.conc));
  return groups(related, keyBy(["task"])).map((scores) => scores.sort((a, b) => distance(a) - distance(b))[0]);
}

function scoreText({ task, score, gate }) {
  const percent = score === null ? "no score" : `${FORMATS[1].format(score * 100)}%`;
  return `${task} ${percent}${gate === "failed" ? " failed" : ""}`;
}

const scoresText = (point) => (isProjected(point) ? "" : scoresOf(point).map(scoreText).join(", "));
