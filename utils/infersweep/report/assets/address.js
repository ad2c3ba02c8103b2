// The view lives in the page's address, so that a link, a reload and Back all restore it.

const DEFAULT_STATE = structuredClone(state);
const FROM_TEXT = { log: (text) => text === "true", point: Number, against: Number };

function addressOfView() {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(state)) {
    if (value instanceof Map) {
      for (const [hardware, price] of value) if (price !== data.prices[hardware]) query.append(`price.${hardware}`, price);
    } else if (Array.isArray(value)) {
      for (const each of value) query.append(name, each);
    } else if (value !== DEFAULT_STATE[name] || (SINGLE_FILTERS.includes(name) && !value && firstChoice()[name])) {
      query.set(name, value);
    }
  }
  return `#${query}`;
}

/** An address may be old, or typed by hand, so what this report does not offer is passed over. */
function viewInAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  const view = { ...structuredClone(DEFAULT_STATE), ...firstChoice() };
  const offers = {
    work: Object.keys(data.works),
    model: ["", ...distinct(points, "model")],
    statistic: ["typical", ...STATISTICS],
    curves: ["series", "hardware"],
    tokens: ["total", "output"],
    rank: ["throughput", "cost"],
  };
  for (const [name, text] of query) {
    const usual = DEFAULT_STATE[name];
    if (name.startsWith("price.")) view.prices.set(name.slice("price.".length), Number(text));
    else if (!Object.hasOwn(DEFAULT_STATE, name) || name === "prices" || offers[name]?.includes(text) === false) continue;
    else if (Array.isArray(usual)) view[name].push(text);
    else view[name] = (FROM_TEXT[typeof usual === "boolean" ? "log" : name] ?? String)(text);
  }
  return view;
}

/** A few curves are shown together. Of many, the page opens on the model and workload with the most points. */
function chooseFirst() {
  const own = points.filter((point) => point.work === DEFAULT_STATE.work);
  if (groups(own, keyBy(SERIES_FIELDS)).length <= MOST_CURVES / 2) return {};
  const model = commonest(own, "model");
  return { model, workload: commonest(own.filter((point) => point.model === model), "workload") };
}

let first;
const firstChoice = () => (first ??= chooseFirst());
const keepAddress = () => history.replaceState(history.state, "", addressOfView());
