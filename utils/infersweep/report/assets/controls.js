// Filters, chart options and prices. Each control changes `state` and calls `update`.

function choiceField(name, label, choices, chosen = state[name]) {
  const options = choices.map(([value, text]) => element("option", { value, selected: value === chosen }, text));
  const onchange = (event) => update({ [name]: event.target.value, ...(name === "work" && { target: null }) });
  return element("label", { className: "field" }, label, element("select", { name, onchange }, options));
}

function chip(name, value, text, checked, onchange) {
  const box = element("input", { type: "checkbox", name, value, checked, onchange });
  return element("label", { className: "chip" }, box, text);
}

function chipGroup(field, values) {
  const chosen = state[field];
  const toggle = (value) => (chosen.includes(value) ? chosen.filter((each) => each !== value) : [...chosen, value]);
  const chips = values.map((value) =>
    chip(field, value, valueText(field, value) || value || "unnamed", chosen.includes(value), () => update({ [field]: toggle(value) })),
  );
  if (values.length === 1) Object.assign(chips[0].firstChild, { checked: true, disabled: true });
  const all = chip(field, "*", "All", !chosen.length, () => update({ [field]: [] }));
  return element("fieldset", {}, element("legend", {}, field === "spec" ? "Speculation" : capitalized(field)), values.length > 1 && all, chips);
}

/** Drops choices that the chosen model and workload do not offer. */
function settleFilters() {
  if (!distinct(pointsOfWork(), "model").includes(state.model)) state.model = "";
  if (!ofTokens()) state.tokens = "total";
  const ofModel = pointsOfWork().filter((point) => !state.model || point.model === state.model);
  if (state.workload && !distinct(ofModel, "workload").includes(state.workload)) {
    state.workload = commonest(ofModel, "workload");
  }
  for (const field of CHIP_FILTERS) {
    const offered = distinct(points.filter(inScope), field);
    state[field] = state[field].filter((value) => offered.includes(value));
  }
}

function showFilters() {
  const single = (field, among) => {
    const choices = distinct(among, field).map((value) => [value, valueText(field, value)]);
    return choiceField(field, capitalized(field), choices.length > 1 ? [["", "All"], ...choices] : choices);
  };
  const works = Object.keys(data.works).map((noun) => [noun, `${noun}s`]);
  byId("filters").replaceChildren(
    ...(works.length > 1 ? [choiceField("work", "Output", works)] : []),
    single("model", pointsOfWork()),
    single("workload", pointsOfWork().filter((point) => !state.model || point.model === state.model)),
    ...CHIP_FILTERS.map((field) => [field, distinct(points.filter(inScope), field)])
      .filter(([field, values]) => field !== "spec" || values.length > 1)
      .map(([field, values]) => chipGroup(field, values)),
  );
}

function showOptions(view) {
  const toggle = (name, text, checked = state[name]) =>
    Object.assign(chip(name, "", text, checked, () => update({ [name]: !checked })), { className: "toggle" });
  const statistics = STATISTICS.filter((name) => metricPlaces.has(`${name}_${work().latencies.at(-1)}`)).map((name) => [name, name]);
  const mixed = !pointsOfWork().every(hasMedian);
  const typical = ["typical", mixed ? "median, else mean" : "median"];
  const curves = [["series", "series"], ["hardware", "hardware"]];
  const controls = [
    view.varying.some((field) => STACK_FIELDS.includes(field)) &&
      choiceField("curves", "A frontier for each", curves, view.byHardware ? "hardware" : "series"),
    ofTokens() && choiceField("tokens", "Tokens", [["total", "input + output"], ["output", "output only"]]),
    choiceField("statistic", "Latency", [typical, ...statistics.filter(([name]) => mixed || name !== "median")]),
    toggle("log", "Log axes", view.log),
    points.some((point) => point.superseded) && toggle("latestOnly", "Latest only"),
    points.some((point) => point.estimated) && toggle("measuredOnly", "No estimates"),
  ];
  byId("options").replaceChildren(...controls.filter(Boolean));
}

/** People write 2.50, 2,50 and $2.50. Null for what is no price. */
function priceIn(text) {
  const plain = text.replace(/[\s$]/g, "").replace(/^(\d*),(\d{1,2})$/, "$1.$2");
  return /^(\d+\.?\d*|\.\d+)?$/.test(plain) ? Number(plain) : null;
}

function showPrices(view) {
  const field = (hardware) => {
    const fault = element("span", { className: "failed", role: "alert" });
    const oninput = (event) => {
      const price = priceIn(event.target.value);
      fault.textContent = price === null ? "Write it as 2.50" : "";
      state.prices.set(hardware, price ?? 0);
      keepAddress();
      drawPlot("cost", view);
      showRanking(view);
      showPoints(view);
    };
    const value = state.prices.get(hardware) || "";
    const input = element("input", { className: "amount", name: hardware, inputMode: "decimal", value, oninput });
    return element("label", { className: "field" }, `${valueText("hardware", hardware) || "GPU"} $/h`, input, fault);
  };
  byId("prices").replaceChildren(...distinct(view.shown, "hardware").map(field));
}

/** Controls are made anew on every change, so the keyboard's place and a phone's scroll are put back. */
function keepingPlace(rebuild) {
  const { name, value, type } = /** @type {HTMLInputElement} */ (document.activeElement ?? {});
  const chipRows = () => [...byId("filters").querySelectorAll("fieldset")];
  const scrolled = chipRows().map((row) => row.scrollLeft);
  rebuild();
  chipRows().forEach((row, place) => (row.scrollLeft = scrolled[place] ?? 0));
  const controls = [...byId("filters").elements, ...byId("options").elements];
  controls.find((each) => name && each.name === name && (type !== "checkbox" || each.value === value))?.focus();
}
