// Puts the page together.

function scopeText(view) {
  if (!view.shown.length) return "No point matches these filters.";
  const all = counted(points.length, "point");
  const share = view.shown.length === points.length ? all : `${FORMATS[0].format(view.shown.length)} of ${all}`;
  return `${[fixedName(view), share].filter(Boolean).join(" · ")}. Up and to the ${pace().side} is better.`;
}

/** Where a chart holds unlike things, which a picture of it must say too. */
function cautions(view) {
  const number = (test) => view.shown.filter(test).length;
  const means = state.statistic === "typical" ? number((point) => statisticOf(point) === "mean") : 0;
  const estimates = number((point) => point.estimated);
  return [
    `Each line is ${view.byHardware ? "the best of all frameworks and precisions on one hardware" : "a Pareto frontier"};`,
    "faint marks lie behind one.",
    number((point) => point.spread && !isProjected(point)) && "Whiskers span the repeats.",
    number((point) => point.intervals && !point.spread) && "Whiskers of a single run span its 95% interval; an arrow is an open end.",
    number(isProjected) && "Hollow marks and dashed lines are projections, with their 80% intervals.",
    estimates && `Throughput is estimated from latencies for ${counted(estimates, "point")} (~, dotted lines).`,
    means && `The mean stands in for the median on ${counted(means, "point")}.`,
    number((point) => point.hardware === "cpu") && "A machine without a GPU counts as one GPU.",
  ];
}

function notesText(view) {
  const undrawn = view.shown.filter((point) => !(pace().axis.value(point) && throughput(point))).length;
  const older = state.latestOnly ? points.filter((point) => isChosen(point) && point.superseded).length : 0;
  return [
    ...cautions(view),
    "Select a point for its details.",
    older && `Left out for newer ones ("Latest only"): ${counted(older, "measurement")}.`,
    undrawn && `Not drawn for lack of a figure: ${counted(undrawn, "point")}.`,
  ].filter(Boolean).join(" ");
}

/** Puts the page in the words of the work that is shown. */
function showWork() {
  const words = { ...pace(), rate: rateUnit() };
  for (const span of document.querySelectorAll("[data-word]")) span.textContent = words[span.getAttribute("data-word")];
  for (const id of ["ttft", "e2el"]) byId(id).closest("section").hidden = !ofTokens();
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
  keepAddress();
  showWork();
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
    keepAddress();
    showRanking(view);
    drawInTurn(Object.keys(PLOTS).map((id) => () => drawPlot(id, view)));
  };
  byId("rank").onchange = (event) => {
    state.rank = event.target.value;
    keepAddress();
    showRanking(view);
  };
  listing.rows = PAGE_ROWS;
  showRanking(view);
  showRecords(view);
  showPrices(view);
  showPoints(view);
  drawInTurn([...Object.keys(PLOTS).map((id) => () => drawPlot(id, view)), () => showTrends(view), showCapacities]);
}

/** Where only the open point differs, the charts stay as they are, and so does the keyboard's place. */
function followAddress() {
  const wanted = viewInAddress();
  const rest = (view) => JSON.stringify({ ...view, prices: [...view.prices], point: 0, against: 0 });
  if (document.body.dataset.drawn && rest(wanted) === rest(state)) Object.assign(state, wanted);
  else update(wanted);
  showDetails();
}

function printOnPaper(isPrinting) {
  document.documentElement.classList.toggle("paper", isPrinting);
  const view = currentView();
  for (const id of Object.keys(PLOTS)) drawPlot(id, view);
  showRanking(view);
  showTrends(view);
  showCapacities();
}

// A link to a section must not replace the view in the address.
for (const link of document.querySelectorAll("a.badge")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}

if (points.length) {
  for (const form of document.forms) form.onsubmit = (event) => event.preventDefault();
  matchMedia("(prefers-color-scheme: dark)").onchange = () => update();
  Object.assign(window, { onpopstate: followAddress, onbeforeprint: () => printOnPaper(true), onafterprint: () => printOnPaper(false) });
  followAddress();
} else {
  document.body.dataset.drawn = "true";
}
