// Puts the page together.

function scopeText(view) {
  if (!view.shown.length) return "No point matches these filters.";
  const fixed = nameBy(SERIES_FIELDS.filter((field) => !view.varying.includes(field)), view.shown[0]);
  const all = counted(points.length, "point");
  const share = view.shown.length === points.length ? all : `${FORMATS[0].format(view.shown.length)} of ${all}`;
  return `${[fixed, share].filter(Boolean).join(" · ")}. Up and to the right is better.`;
}

/** Says how to read the chart, and where it holds unlike things. */
function notesText(view) {
  const number = (test) => view.shown.filter(test).length;
  const means = state.statistic === "typical" ? number((point) => statisticOf(point) === "mean") : 0;
  const estimates = number((point) => point.estimated);
  const undrawn = number((point) => !(interactivity(point) && throughput(point)));
  const older = state.latestOnly ? points.filter((point) => isChosen(point) && point.superseded).length : 0;
  return [
    `Each line is ${view.byHardware ? "the best of all frameworks and precisions on one hardware" : "a Pareto frontier"};`,
    "faint marks lie behind one. Select a point for its details.",
    number((point) => point.spread && !isProjected(point)) && "Whiskers span the repeats.",
    number((point) => point.intervals && !point.spread) && "Whiskers of a single run span its 95% interval.",
    number(isProjected) && "Hollow marks and dashed lines are projections, with their 80% intervals.",
    estimates && `Throughput is estimated from latencies for ${counted(estimates, "point")} (~, dotted lines).`,
    means && `The mean stands in for the median on ${counted(means, "point")}.`,
    number((point) => point.hardware === "cpu") && "A machine without a GPU counts as one.",
    older && `Left out for newer ones ("Latest only"): ${counted(older, "measurement")}.`,
    undrawn && `Not drawn for lack of a figure: ${counted(undrawn, "point")}.`,
  ].filter(Boolean).join(" ");
}

let laterDrawing;

/** The headline comes first, and the rest one at a time, so that a large report answers at once. */
function drawInTurn(drawings) {
  const [next, ...rest] = drawings;
  clearTimeout(laterDrawing);
  next();
  document.body.dataset.drawn = String(!rest.length);
  if (rest.length) laterDrawing = setTimeout(() => drawInTurn(rest));
}

function update(changes = {}) {
  Object.assign(state, changes);
  settleFilters();
  const view = currentView();
  keepingPlace(() => {
    showFilters();
    showOptions(view);
  });
  byId("scope").textContent = scopeText(view);
  byId("notes").textContent = notesText(view);
  byId("target").value = state.target ?? middleTarget(view);
  byId("target").oninput = (event) => {
    state.target = event.target.value || null;
    showRanking(view);
    Chart.getChart("throughput")?.render();
  };
  listing.rows = PAGE_ROWS;
  showRanking(view);
  showRecords(view);
  showPrices(view);
  showPoints(view);
  drawInTurn([...Object.keys(PLOTS).map((id) => () => drawPlot(id, view)), () => showTrends(view)]);
}

/** A few curves are shown together. Of many, the page opens on the model and workload with the most points. */
function firstChoice() {
  if (groups(points, keyBy(SERIES_FIELDS)).length <= MOST_CURVES / 2) return {};
  const model = commonest(points, "model");
  return { model, workload: commonest(points.filter((point) => point.model === model), "workload") };
}

if (points.length) {
  for (const form of document.forms) form.onsubmit = (event) => event.preventDefault();
  matchMedia("(prefers-color-scheme: dark)").onchange = () => update();
  update(firstChoice());
} else {
  document.body.dataset.drawn = "true";
}
