// A point's figures over time, with their steps and the runs that failed.

const TREND_FIGURES = {
  throughput: { label: "Throughput", get unit() { return rateUnit(); }, scale: 1 },
  tpot: { label: "TPOT", unit: "ms", scale: 1000 },
  ttft: { label: "TTFT", unit: "ms", scale: 1000 },
  latency: { label: "Latency", unit: "s", scale: 1 },
  energy: { label: "Energy", get unit() { return work().energy.replace("joules", "J").replaceAll("_", " "); }, scale: 1 },
  score: { label: "Score", unit: "%", scale: 100 },
};
const allTrends = [
  ...data.trends.map(({ runs, failed }) => ({ failed, runs: runs.map((run) => ({ ...run, point: points[run.place] })) })),
  ...data.scoreTrends.map((runs) => ({ failed: [], runs })),
].map((trend, place) => ({ ...trend, id: String(place) }));

const stepsOf = (run) => run.steps.map((name) => [name, run.moves[name]]);
const largestStep = ({ runs }) =>
  Math.max(0, ...runs.flatMap(stepsOf).map(([, [, change]]) => Math.abs(Math.log1p(change))));

function trendConfig({ runs, failed }, name) {
  const { label, unit, scale } = TREND_FIGURES[name];
  const marks = runs
    .filter((run) => run.moves[name])
    .map(({ point, moves }) => ({ point, x: Date.parse(point.date), y: moves[name][0] * scale, isStep: moves[name][2] }));
  const colours = marks.map((mark) => colourOf({ colour: mark.isStep ? 1 : 0 }));
  const line = {
    data: marks,
    showLine: true,
    borderColor: colourOf({ colour: 0 }),
    borderWidth: 2,
    pointBackgroundColor: colours,
    pointBorderColor: colours,
    pointStyle: marks.map((mark) => (mark.isStep ? "rectRot" : "circle")),
    pointRadius: marks.map((mark) => (mark.isStep ? 7 : 4)),
    pointHitRadius: 7,
    clip: false,
  };
  const lost = failed.map(({ date, code }) => ({ x: Date.parse(date), y: 0, date, code }));
  const crosses = { data: lost, pointStyle: "crossRot", pointRadius: 7, borderWidth: 2.5, borderColor: styleOf("--bad"), clip: false };
  const times = [...marks, ...lost].map((mark) => mark.x);
  const [min, max] = [Math.min(...times), Math.max(...times)];
  const withinDays = max - min < 5 * 86400e3;
  const dateText = (time) => new Date(time).toISOString().slice(withinDays ? 5 : 0, withinDays ? 16 : 10);
  const ticks = { callback: (time) => dateText(time).replace("T", " "), count: 5, maxRotation: 0 };
  const x = { ...scaleOf("Measured (UTC)", [max], false), min, max, ticks };
  const y = scaleOf(`${label} (${unit})`, marks.map((mark) => mark.y), false);
  const describe = (mark) =>
    mark.code ? [mark.date.slice(0, 10), `failed: ${mark.code}`] : [mark.point.date.slice(0, 10), `${figure(mark.y)} ${unit}`];
  return chartConfig(lost.length ? [line, crosses] : [line], { x, y }, describe);
}

function showSteps({ runs, failed }) {
  const causesOf = ({ causes }, otherwise) =>
    causes.length ? causes.map(changelogEntry) : element("p", { className: "quiet" }, otherwise);
  const step = (run) => {
    const { point } = run;
    const named = ([name, [, change]]) => `${name === "throughput" ? "" : `${TREND_FIGURES[name].label} `}${signedPercent(change)}`;
    const label = element("b", {}, `${point.date.slice(0, 10)}: ${stepsOf(run).map(named).join(", ")}`);
    const open = point.figures ? element("button", { className: "link", onclick: () => openDetails(point) }, label) : label;
    const image = point.facts?.Image ? ` Image: ${point.facts.Image}` : "";
    return [point.date, element("li", {}, open, causesOf(run, `No changelog entry came with this run.${image}`))];
  };
  const failure = (run) => {
    const label = element("b", { className: "failed" }, `${run.date.slice(0, 10)}: failed, ${run.code}`);
    return [run.date, element("li", {}, label, causesOf(run, "No changelog entry came with this run."))];
  };
  const steps = runs.filter((run) => stepsOf(run).length).map(step);
  const items = [...steps, ...failed.map(failure)].sort(([a], [b]) => naturalOrder(b, a)).map(([, item]) => item);
  byId("steps").replaceChildren(...items, ...(steps.length ? [] : [element("li", {}, "No step stands out from the noise.")]));
}

function showTrend(trend, view) {
  const offered = Object.keys(TREND_FIGURES).filter((name) => trend.runs.some((run) => run.moves[name]));
  const stepped = trend.runs.flatMap(stepsOf).map(([name]) => name);
  const name = [state.figure, ...offered.filter((each) => stepped.includes(each)), offered[0]].find((each) => offered.includes(each));
  const values = trend.runs.flatMap((run) => (run.moves[name] ? [run.moves[name][0]] : []));
  const { label } = TREND_FIGURES[name];
  const option = (each) => element("option", { value: each, selected: each === name }, TREND_FIGURES[each].label);
  byId("trend-figure").replaceChildren(...offered.map(option));
  byId("trend-figure").onchange = (event) => chooseTrend({ figure: event.target.value }, view);
  const overall = values.length > 1 && values[0] ? `${label} ${signedPercent(values.at(-1) / values[0] - 1)} since the first run.` : "";
  byId("trend-change").textContent = overall;
  const { point } = trend.runs[0];
  const subtitle = [nameBy(SERIES_FIELDS, point), setupText(point), point.task].filter(Boolean).join(" · ");
  const note = `${overall} Diamonds are steps${trend.failed.length ? ", and crosses are runs that failed" : ""}.`;
  draw("trend", { title: `${label} over time`, subtitle, note, config: () => trendConfig(trend, name) });
  showSteps(trend);
}

function chooseTrend(changes, view) {
  Object.assign(state, changes);
  keepAddress();
  showTrends(view);
}

function showTrends(view) {
  const trends = allTrends
    .filter(({ runs: [{ point }] }) => isChosen(point))
    .map((trend) => ({ trend, weight: (trend.runs.length > 2 ? 100 : 0) + largestStep(trend) }))
    .sort((a, b) => b.weight - a.weight)
    .map(({ trend }) => trend);
  byId("over-time").hidden = !trends.length;
  if (!trends.length) return;
  const chosen = trends.find((trend) => trend.id === state.trend) ?? trends[0];
  const label = ({ runs: [{ point }, ...later], failed }) =>
    [nameBy(view.varying, point), point.task, setupText(point), counted(later.length + 1, "run"), failed.length && `${failed.length} failed`]
      .filter(Boolean)
      .join(" · ");
  const option = (trend) => element("option", { value: trend.id, selected: trend === chosen }, label(trend));
  byId("trend-choice").replaceChildren(...trends.map(option));
  byId("trend-choice").onchange = (event) => chooseTrend({ trend: event.target.value }, view);
  showTrend(chosen, view);
}
