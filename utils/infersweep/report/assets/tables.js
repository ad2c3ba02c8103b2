// The ranking beside the headline chart, and the table of points.

const PAGE_ROWS = 15;
const listing = { rows: PAGE_ROWS };

/** A round pace in the middle of what is shown. */
function middleTarget(view) {
  const values = view.shown.map(pace().axis.value).filter(Boolean).sort((a, b) => a - b);
  const middle = values[(values.length - 1) >> 1] ?? 1;
  const step = 10 ** Math.floor(Math.log10(middle));
  return Number(((pace().axis.sign > 0 ? Math.floor : Math.ceil)(middle / step) * step).toPrecision(1));
}

const targetOf = (view) => Number(state.target ?? middleTarget(view));
const costText = (point) => (cost(point) ? `$${figure(cost(point))}${work().cost_heading.slice(1).split(" ")[0]}` : "");

function showRanking(view) {
  const target = targetOf(view);
  const { value, sign } = pace().axis;
  const meetsTarget = (point) => throughput(point) && sign * value(point) >= sign * target;
  const bestOf = (curve) => curve.points.filter(meetsTarget).sort((a, b) => throughput(b) - throughput(a))[0];
  const ranked = view.curves
    .map((curve) => ({ curve, point: bestOf(curve) }))
    .map((entry) => ({ ...entry, value: entry.point ? throughput(entry.point) : 0 }))
    .sort((a, b) => b.value - a.value);
  const most = ranked[0]?.value;
  const priceOf = ({ point }) => (point && cost(point)) || Number.MAX_VALUE;
  if (state.rank === "cost") ranked.sort((a, b) => priceOf(a) - priceOf(b));
  byId("rank").hidden = !ranked.some(({ point }) => point && cost(point));
  byId("rank").querySelector("select").value = state.rank;
  const item = ({ curve, point, value }) => {
    const bar = element("span", { className: "bar" });
    Object.assign(bar.style, { width: `${(100 * value) / most || 0}%`, background: colourOf(curve) });
    const how = point ? [nameBy(view.unnamed, point), setupText(point), scoresText(point), point.superseded && `superseded, from ${point.date?.slice(0, 10)}`] : ["no point is this fast"];
    const [lift, drop] = [() => emphasize(curve), () => emphasize(null)];
    const button = element(
      "button",
      { type: "button", onpointerenter: lift, onfocus: lift, onpointerleave: drop, onblur: drop },
      [swatch(curve), element("span", {}, curve.name)],
      element("b", {}, point ? (point.estimated ? "~" : "") + figure(value) : "–"),
      [element("small", {}, how.filter(Boolean).join(" · ")), element("small", { className: "cost" }, point && costText(point)), bar],
    );
    if (point) button.onclick = () => openDetails(point);
    return element("li", {}, button);
  };
  byId("ranking").replaceChildren(...ranked.map(item));
}

/** Beside a single curve there is room for its extremes. */
function showRecords(view) {
  const extremes = [
    ["Most throughput", AXES.throughput, rateUnit()],
    [pace().best, pace().axis, pace().unit],
    ["Quickest first token", AXES.ttft, "ms"],
    ["Least energy", AXES.energy, `J per ${tokensText()}`],
  ];
  const tile = ([title, axis, unit]) => {
    const known = view.shown.filter((point) => axis.value(point) && !isProjected(point));
    const [point] = known.sort((a, b) => axis.sign * (axis.value(b) - axis.value(a)));
    if (!point) return [];
    const value = (axis === AXES.throughput && point.estimated ? "~" : "") + figure(axis.value(point));
    const content = [title, element("b", {}, value), element("span", {}, unit), element("span", {}, setupText(point))];
    return element("button", { type: "button", onclick: () => openDetails(point) }, content);
  };
  const single = view.curves.filter((curve) => !curve.projected).length === 1;
  byId("records").replaceChildren(...(single ? extremes.flatMap(tile) : []));
}

function columnsOf(view) {
  const numeric = (title, value, text = (point) => figure(value(point) || null)) => ({ title, value, text, numeric: 1 });
  const worded = (title, value) => ({ title, value, text: value });
  const configOf = (point) => point.facts.Config ?? "";
  const configs = new Set(view.shown.map(configOf)).size > groups(view.shown, keyBy(SERIES_FIELDS)).length;
  const estimate = (point) => (point.estimated ? "~" : "") + figure(throughput(point));
  return [
    worded("Series", (point) => nameBy(view.varying.length ? view.varying : ["hardware", "framework"], point) || unnamedText(view.varying)),
    worded("Layout", (point) => point.layout),
    numeric("Conc", (point) => point.rung?.[1] ?? point.conc, (point) => (point.rung ? rungText(point) : `${point.conc}`)),
    numeric(work().heading, throughput, estimate),
    numeric("tok/s/user", interactivity),
    numeric("TTFT ms", AXES.ttft.value),
    numeric("End-to-end s", AXES.e2el.value),
    ...SINGLE_METRICS.filter((each) => each.heading && each.group !== "power").map((each) =>
      numeric(each.heading, (point) => scaledMetric(point, each), (point) => figure(scaledMetric(point, each))),
    ),
    numeric(`J/${tokensText()}`, energy),
    numeric(work().cost_heading, cost),
    worded("Config", (point) => (configs ? configOf(point) : "")),
    worded("Held back by", (point) => point.diagnosis?.[0].code ?? ""),
    worded("Accuracy", scoresText),
    worded("Date", (point) => point.date?.slice(0, 10) ?? ""),
    worded("Verdict", (point) => point.verdict + (point.warnings ? `, ${counted(point.warnings.length, "warning")}` : "")),
  ].filter((column, place) => place < 4 || view.shown.some(column.value));
}

function headerCell(column, view) {
  const sort = () => {
    state.descending = state.sort === column.title ? !state.descending : Boolean(column.numeric);
    state.sort = column.title;
    keepAddress();
    showPoints(view);
    byId("points").querySelector("[aria-sort] button").focus();
  };
  const cell = element("th", { className: column.numeric ? "number" : "" });
  if (state.sort === column.title) cell.setAttribute("aria-sort", state.descending ? "descending" : "ascending");
  cell.append(element("button", { type: "button", onclick: sort }, column.title));
  return cell;
}

function sortedPoints(view, columns = columnsOf(view)) {
  const by = columns.find((column) => column.title === state.sort) ?? columns[3];
  const order = (a, b) => (state.descending ? -1 : 1) * (by.numeric ? a - b : naturalOrder(a, b));
  return view.shown
    .map((point) => ({ point, value: by.value(point), empty: Number(!by.value(point) && by.text(point) !== "0") }))
    .sort((a, b) => a.empty - b.empty || order(a.value, b.value))
    .map(({ point }) => point);
}

function showPoints(view) {
  const columns = columnsOf(view);
  const sorted = sortedPoints(view, columns);
  byId("points-save").onclick = () => saveTable(view);
  const row = (point) => {
    const [name, ...others] = columns.map((column) => column.text(point));
    const open = element("button", { type: "button", className: "link", onclick: () => openDetails(point) }, name);
    const cell = (text, place) => element("td", { className: columns[place + 1].numeric ? "number" : "" }, text);
    return element("tr", {}, element("td", {}, open), others.map(cell));
  };
  byId("points").replaceChildren(
    element("thead", {}, element("tr", {}, columns.map((column) => headerCell(column, view)))),
    element("tbody", {}, sorted.slice(0, listing.rows).map(row)),
  );
  const left = sorted.length - listing.rows;
  Object.assign(byId("more"), { hidden: left <= 0, textContent: `Show more (${counted(left, "point")} left)` });
  byId("more").onclick = () => {
    listing.rows *= 4;
    showPoints(view);
  };
}
