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
    ["Throughput", withUnit(point.tput, `tok/s per GPU${estimate}`)],
    ["Output alone", withUnit(point.outputTput, "tok/s per GPU")],
    ...SINGLE_METRICS.map(({ name, label, unit, scale }) => [label, withUnit(metric(point, name) * scale, unit)]),
    ["Cost", cost(point) && `$${figure(cost(point))} per million ${tokensText()}s`],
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
  const rows = [["tput_per_gpu", "tok/s per GPU", 1], ...named]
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

function openDetails(point) {
  const dialog = byId("details");
  const [tone, meaning] = VERDICTS[point.verdict];
  const title = element("h2", { id: "details-title" }, nameBy(SERIES_FIELDS, point));
  const subtitle = element("p", { className: "quiet" }, `${setupText(point)}, ${counted(point.gpus, "GPU")}`);
  const close = element("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const command = point.command ? element("pre", {}, point.command) : element("p", {}, "The row does not record it.");
  const facts = [["Measured", point.date], ...Object.entries(point.facts), ...Object.entries(point.extra ?? {})];
  const content = [
    element("div", { className: "heading" }, element("div", {}, title, subtitle), close),
    element("p", { className: "quiet" }, element("span", { className: `badge ${tone}` }, point.verdict), " ", meaning),
    ...part("Warnings", (point.warnings ?? []).map((warning) => element("p", {}, warning))),
    ...part("Figures", mainFigures(point), latencyGrid(point)),
    ...spreadPart(point),
    ...scorePart(point),
    ...part("Launch command", !isProjected(point) && command),
    ...part("Changelog", point.changelog.map(changelogEntry)),
    ...part("Provenance", facts.some(([, text]) => text) && factList(facts)),
  ];
  dialog.replaceChildren(element("div", {}, content));
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  dialog.showModal();
}
