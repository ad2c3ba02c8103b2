// The panel that a point opens.

const LATENCY_ROWS = DISTRIBUTIONS.map(({ quantity, group, label, unit, scale }) => [
  quantity,
  group === "interactivity" ? unit : `${label} ${unit}`,
  scale,
]);
const VERDICTS = {
  valid: ["good", "It passed every check on requests, lengths, caches and the client."],
  unchecked: ["", "The row comes from another harness, and carries no verdict."],
  projected: ["bad", "Predicted from other points, not measured."],
};

function grid(header, rows) {
  const cells = (tag, texts) => texts.map((text, place) => element(tag, { className: place ? "number" : "" }, text));
  const body = element("tbody", {}, rows.map((row) => element("tr", {}, cells("td", row))));
  const table = element("table", {}, element("thead", {}, element("tr", {}, cells("th", header))), body);
  return element("div", { className: "scroll" }, table);
}

function factList(facts) {
  const known = facts.filter(([, text]) => text);
  return element("dl", {}, known.flatMap(([label, text]) => [element("dt", {}, label), element("dd", {}, `${text}`)]));
}

const part = (title, ...content) => (content.flat().some(Boolean) ? [element("h3", {}, title), ...content.flat()] : []);

function mainFigures(point) {
  const withUnit = (value, unit) => value && `${figure(value)} ${unit}`;
  const estimate = point.estimated ? ", estimated from latencies" : "";
  return factList([
    ["Throughput", withUnit(point.tput, rateUnit() + estimate)],
    ["Output alone", withUnit(point.outputTput, "tok/s per GPU")],
    ["Energy", withUnit(energy(point), `J per ${tokensText()}`)],
    ...SINGLE_METRICS.filter(({ name }) => !name.startsWith("joules_per_")).map((each) => [
      each.label,
      metric(point, each.name) !== null && `${figure(scaledMetric(point, each))} ${each.unit}`,
    ]),
    ["Cost", cost(point) && `$${figure(cost(point))} per ${lotText()}`],
    ["Requests", point.requests],
  ]);
}

function latencyGrid(point) {
  const has = (statistic, name) => metric(point, `${statistic}_${name}`);
  const statistics = STATISTICS.filter((statistic) => LATENCY_ROWS.some(([name]) => has(statistic, name)));
  const rows = LATENCY_ROWS.filter(([name]) => statistics.some((statistic) => has(statistic, name))).map(
    ([name, label, scale]) => [label, ...statistics.map((statistic) => figure(has(statistic, name) * scale || null))],
  );
  return rows.length > 0 && grid(["", ...statistics], rows);
}

function spreadPart(point) {
  const statistic = statisticOf(point);
  const named = LATENCY_ROWS.map(([name, label, scale]) => [`${statistic}_${name}`, label, scale]);
  const rows = [[work().throughput, rateUnit(), 1], ...named]
    .map(([name, label, scale]) => [label, spreadOf(point, name, scale)])
    .filter(([, values]) => values);
  const ends = (values) => [Math.min(...values), Math.max(...values)];
  if (isProjected(point) || (rows.length && !point.spread)) {
    const endText = (end) => (isBounded(end) ? figure(end) : "open");
    const table = grid(["", "low", "high"], rows.map(([label, values]) => [label, ...ends(values).map(endText)]));
    const title = isProjected(point) ? "80% interval" : `95% interval (${statistic} latencies)`;
    return part(title, rows.length ? table : element("p", {}, "No backtest covers this step."));
  }
  if (!rows.length) return part("Spread", element("p", { className: "quiet" }, "One run, so its spread is unknown."));
  const line = ([label, values]) => {
    const [low, high] = ends(values);
    return [label, figure(low), figure(high), `${FORMATS[1].format((high / low - 1) * 100)}%`];
  };
  const header = [statistic, "lowest", "highest", "range"];
  return part(`Spread over ${counted(rows[0][1].length, "repeat")}`, grid(header, rows.map(line)));
}

function scorePart(point) {
  const line = (score) => [score.task, `${score.percent} ${score.gate} (${setupText(score)})`];
  const scores = isProjected(point) ? [] : scoresOf(point);
  return part("Accuracy", scores.length > 0 && factList(scores.map(line)));
}

function diagnosisPart(point) {
  const finding = ({ code, evidence, advice }) =>
    element("p", { className: "finding" }, element("b", {}, code), ` ${capitalized(evidence || " ")}.`, advice && element("span", { className: "quiet" }, `Try ${advice}.`));
  const none = point.diagnosed && element("p", { className: "quiet" }, "Nothing stands out.");
  return part("What holds it back", point.diagnosis?.map(finding) ?? none);
}

/** A series as a small line from zero up, with its mean and its peak. */
function strip(name, values) {
  const [label, unit] = data.timelineSeries[name];
  const shown = values.map((value) => value && value * (unit === "%" ? 100 : 1));
  const known = shown.filter((value) => value !== null);
  const [peak, mean] = [Math.max(...known), known.reduce((a, b) => a + b) / known.length];
  const canvas = element("canvas", { width: 480, height: 72, role: "img", ariaLabel: `${label} over time` });
  const context = canvas.getContext("2d");
  const [width, top] = [canvas.width / shown.length, unit === "%" ? 100 : peak || 1];
  shown.forEach((value, step) => {
    if (value === null) return;
    const y = 68 - (64 * value) / top;
    context.fillStyle = colourOf({ colour: 0 }) + "30";
    context.fillRect(Math.round(step * width), y, Math.round((step + 1) * width) - Math.round(step * width), 72 - y);
    context.fillStyle = colourOf({ colour: 0 });
    context.fillRect(step * width, y - 2, width + 0.5, 4);
  });
  const amount = (value) => (value ? figure(value) : "0");
  const figures = element("span", { className: "quiet" }, `${amount(mean)} ${unit}, at most ${amount(peak)}`);
  return element("div", {}, element("span", {}, label), canvas, figures);
}

function timelinePart({ timeline }) {
  const series = Object.entries(timeline?.series ?? {});
  if (!series.length) return [];
  const strips = element("div", { className: "strips" }, series.map(([name, values]) => strip(name, values)));
  return part(`Timeline of ${figure(timeline.step * series[0][1].length)} s`, strips);
}

const MOST_RIVALS = 200;

function differences(point, other) {
  const [own, others] = [point, other].map((each) => ({ layout: each.layout, ...each.facts, Image: "", ...each.launch }));
  const names = Object.keys({ ...own, ...others }).filter((name) => own[name] !== others[name]);
  const figures = [AXES.throughput, pace().axis, AXES.ttft]
    .filter((axis) => axis.value(point) && axis.value(other))
    .map(({ unit, value }) => [unit, `${figure(value(point))} (${signedPercent(value(point) / value(other) - 1)})`, figure(value(other))]);
  const table = grid(["", "this", "the other"], [...figures, ...names.map((name) => [name, own[name] ?? "not set", others[name] ?? "not set"])]);
  table.classList.add("wrapped");
  const unknown = !(point.command && other.command) && "A row does not record its command.";
  return [table, element("p", { className: "quiet" }, unknown || (names.length ? "" : "They were launched alike."))];
}

function comparisonPart(point) {
  const distance = (other) => Number(other.layout !== point.layout) + 2 * Number(rungText(other) !== rungText(point));
  const near = points.filter((other) => other !== point && isChosen(other)).sort((a, b) => distance(a) - distance(b));
  const rivals = [...new Set([...near.slice(0, MOST_RIVALS), points[state.against]])].filter(Boolean);
  const varying = SERIES_FIELDS.filter((field) => rivals.some((other) => other[field] !== point[field]));
  const label = (other) => [nameBy(varying, other), setupText(other), other.date?.slice(0, 10)].filter(Boolean).join(" · ");
  const options = rivals.map((other) => element("option", { value: other.place, selected: other.place === state.against }, label(other)));
  const result = element("div", { id: "differences" });
  const show = () => result.replaceChildren(...(points[state.against] ? differences(point, points[state.against]) : []));
  const onchange = (event) => {
    state.against = event.target.value ? Number(event.target.value) : null;
    keepAddress();
    show();
  };
  const choice = element("select", { ariaLabel: "Compare with", onchange }, element("option", { value: "" }, "Choose a point"), options);
  show();
  return rivals.length ? part("Compare with", choice, result) : [];
}

/** An open point is a step in the browser's history, so that Back closes it. */
function openDetails(point) {
  Object.assign(state, { point: point.place, against: null });
  history.pushState({ isOpen: true }, "", addressOfView());
  showDetails();
}

function closeDetails() {
  Object.assign(state, { point: null, against: null });
  byId("details").close();
  if (history.state?.isOpen) history.back();
  else keepAddress();
}

function showDetails() {
  const point = points[state.point];
  if (!point) return byId("details").close();
  const dialog = byId("details");
  const [tone, meaning] = VERDICTS[point.verdict];
  const title = element("h2", { id: "details-title" }, nameBy(SERIES_FIELDS, point));
  const subtitle = element("p", { className: "quiet" }, `${setupText(point)}, ${counted(point.gpus, "GPU")}`);
  const close = element("button", { type: "button", onclick: closeDetails }, "Close");
  const command = point.command ? element("pre", {}, point.command) : element("p", {}, "The row does not record it.");
  const blanks = element("p", { className: "quiet" }, "Words in angle brackets are chosen at each launch.");
  const facts = [["Measured", point.date], ...Object.entries(point.facts), ...Object.entries(point.extra ?? {})];
  const content = [
    element("div", { className: "heading" }, element("div", {}, title, subtitle), close),
    element("p", { className: "quiet" }, element("span", { className: `badge ${tone}` }, point.verdict), " ", point.warnings && tone === "good" ? "Its figures stand, with the warnings below." : meaning),
    ...part("Warnings", (point.warnings ?? []).map((warning) => element("p", {}, warning))),
    ...diagnosisPart(point),
    ...part("Figures", mainFigures(point), latencyGrid(point)),
    ...spreadPart(point),
    ...timelinePart(point),
    ...scorePart(point),
    ...comparisonPart(point),
    ...part("Launch command", !isProjected(point) && command, /<\w+>/.test(point.command) && blanks),
    ...part("Changelog", point.changelog.map(changelogEntry)),
    ...part("Provenance", facts.some(([, text]) => text) && factList(facts)),
  ];
  dialog.replaceChildren(element("div", {}, content));
  dialog.onclick = (event) => event.target === dialog && closeDetails();
  dialog.oncancel = closeDetails;
  if (!dialog.open) dialog.showModal();
}
