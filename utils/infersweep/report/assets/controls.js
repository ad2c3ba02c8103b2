// Filters, chart options and prices. Each control changes `state` and calls `update`.

function choiceField(name, label, choices, chosen = state[name]) {
  const options = choices.map(([value, text]) => element("option", { value, selected: value === chosen }, text));
  const onchange = (event) => update({ [name]: event.target.value });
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
    chip(field, value, valueText(field, value) || "unnamed", chosen.includes(value), () => update({ [field]: toggle(value) })),
  );
  if (values.length === 1) Object.assign(chips[0].firstChild, { checked: true, disabled: true });
  const all = chip(field, "*", "All", !chosen.length, () => update({ [field]: [] }));
  return element("fieldset", {}, element("legend", {}, capitalized(field)), values.length > 1 && all, chips);
}

/** Drops choices that the chosen model and workload do not offer. */
function settleFilters() {
  const ofModel = points.filter((point) => !state.model || point.model === state.model);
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
  byId("filters").replaceChildren(
    single("model", points),
    single("workload", points.filter((point) => !state.model || point.model === state.model)),
    ...CHIP_FILTERS.map((field) => chipGroup(field, distinct(points.filter(inScope), field))),
  );
}

function showOptions(view) {
  const toggle = (name, text, checked = state[name]) =>
    Object.assign(chip(name, "", text, checked, () => update({ [name]: !checked })), { className: "toggle" });
  const statistics = STATISTICS.filter((name) => metricPlaces.has(`${name}_tpot`)).map((name) => [name, name]);
  const mixed = points.some((point) => !metric(point, "median_tpot"));
  const typical = ["typical", mixed ? "median, else mean" : "median"];
  const curves = [["series", "series"], ["hardware", "hardware"]];
  const controls = [
    view.varying.some((field) => STACK_FIELDS.includes(field)) &&
      choiceField("curves", "A frontier for each", curves, view.byHardware ? "hardware" : "series"),
    choiceField("tokens", "Tokens", [["total", "input + output"], ["output", "output only"]]),
    choiceField("statistic", "Latency", [typical, ...statistics.filter(([name]) => mixed || name !== "median")]),
    toggle("log", "Log axes", view.log),
    points.some((point) => point.superseded) && toggle("latestOnly", "Latest only"),
    points.some((point) => point.estimated) && toggle("measuredOnly", "No estimates"),
  ];
  byId("options").replaceChildren(...controls.filter(Boolean));
}

function showPrices(view) {
  const field = (hardware) => {
    const oninput = (event) => {
      state.prices.set(hardware, event.target.valueAsNumber);
      drawPlot("cost", view);
      showPoints(view);
    };
    const value = state.prices.get(hardware) || "";
    const input = element("input", { type: "number", name: hardware, min: 0, step: "any", value, oninput });
    return element("label", { className: "field" }, `${valueText("hardware", hardware)} $/h`, input);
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
