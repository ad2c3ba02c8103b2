// Elements and numbers. Text reaches the page only as text nodes, so nothing in a result can become markup.

/** @type {(id: string) => any} */
const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child));
  return made;
}

const FORMATS = [0, 1, 2, 3, 4, 5].map(
  (decimals) => new Intl.NumberFormat("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals }),
);
const tickText = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 }).format;

function figure(value) {
  if (!Number.isFinite(value)) return "";
  if (value === 0) return "0";
  const decimals = [999.5, 9.995, 0.9995, 0.09995, 0.009995].filter((least) => value < least).length;
  return FORMATS[decimals].format(value);
}

const counted = (number, noun) => `${FORMATS[0].format(number)} ${noun}${number === 1 ? "" : "s"}`;
const signedPercent = (change) => `${change < 0 ? "−" : "+"}${FORMATS[1].format(Math.abs(change) * 100)}%`;
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

function valueText(field, value) {
  if (value === "unknown") return "";
  if (field === "hardware") return value.toUpperCase();
  if (field === "spec") return value === "none" ? "" : value;
  /** @type {any[]} */
  const [, isl, osl] = (field === "workload" && /^(\d+)_(\d+)$/.exec(value)) || [];
  if (!isl) return value;
  return isl % 1024 || osl % 1024 ? `${isl} in / ${osl} out` : `${isl / 1024}k${osl / 1024}k`;
}

const nameBy = (fields, point) => fields.map((field) => valueText(field, point[field])).filter(Boolean).join(" · ");
const rungText = (point) => (point.rung ?? ["conc", point.conc]).join(" ");
const setupText = (point) => `${point.layout}, ${rungText(point)}`;

function changelogEntry({ description, link }) {
  const isWeb = /^https?:\/\//.test(link);
  const source = isWeb ? element("a", { href: link, rel: "noreferrer" }, "pull request") : link;
  return element("p", {}, description, " ", source);
}
