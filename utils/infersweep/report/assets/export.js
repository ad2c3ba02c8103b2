// A chart as a picture that stands alone, and the table as CSV.

const PICTURE = { width: 1200, plot: 560, margin: 36, line: 24, scale: 2 };

function download(name, blob) {
  const link = element("a", { download: name.toLowerCase().replace(/[^\w.]+/g, "-"), href: URL.createObjectURL(blob) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href));
}

/** Puts each entry on the first line with room for it, as [text, x, line]. */
function flowed(context, texts, indent) {
  let [x, line] = [0, 0];
  return texts.map((text) => {
    const width = indent + context.measureText(text).width + (indent || 4);
    if (x && x + width > PICTURE.width - 2 * PICTURE.margin) [x, line] = [0, line + 1];
    x += width;
    return [text, PICTURE.margin + x - width, line];
  });
}

function composedPicture({ title, subtitle, curves = [], note = "", config }) {
  const { width, plot, margin, line, scale } = PICTURE;
  const font = (size, weight = 400) => `${weight} ${size}px ${Chart.defaults.font.family}`;
  const canvas = element("canvas");
  const context = canvas.getContext("2d");
  context.font = font(14);
  const key = flowed(context, curves.map((curve) => curve.name), 26);
  const footer = flowed(context, `${note} ${byId("period").textContent}. Made by infersweep.`.trim().split(" "), 0);
  const lines = (entries) => (entries.length ? entries.at(-1)[2] + 1 : 0);
  const [keyTop, footerTop] = [92 + plot, 100 + plot + line * lines(key)];
  Object.assign(canvas, { width: width * scale, height: (footerTop + line * (lines(footer) + 1)) * scale });
  context.scale(scale, scale);
  context.fillStyle = styleOf("--card");
  context.fillRect(0, 0, canvas.width, canvas.height);
  const write = (text, x, y, size, colour, weight = 400) => {
    Object.assign(context, { font: font(size, weight), fillStyle: styleOf(colour) });
    context.fillText(text, x, y, width - margin - x);
  };
  write(title, margin, 42, 24, "--ink", 650);
  write(subtitle, margin, 68, 15, "--quiet");
  const { options, ...rest } = config();
  const plotted = element("canvas", { width: width - 2 * margin, height: plot });
  const chart = new Chart(plotted, { ...rest, options: { ...options, responsive: false, devicePixelRatio: scale } });
  context.drawImage(plotted, margin, 80, width - 2 * margin, plot);
  chart.destroy();
  key.forEach(([text, x, place], index) => {
    context.drawImage(swatch(curves[index]), x, keyTop + line * place, 18, 18);
    write(text, x + 24, keyTop + line * place + 14, 14, "--ink");
  });
  for (const [word, x, place] of footer) write(word, x, footerTop + line * place + 18, 14, "--quiet");
  return canvas;
}

/** It is drawn afresh, on white and in a slide's size, whatever the screen. */
function savePicture(id) {
  const picture = pictures.get(id);
  const size = Chart.defaults.font.size;
  document.documentElement.classList.add("paper");
  Chart.defaults.font.size = 15;
  const canvas = composedPicture(picture);
  Chart.defaults.font.size = size;
  document.documentElement.classList.remove("paper");
  Chart.defaults.color = styleOf("--quiet");
  canvas.toBlob((blob) => download(`${picture.subtitle.slice(0, 60)} ${id}.png`, blob));
}

/** Text that a spreadsheet would run as a formula gets a quote. */
function csvCell(value) {
  if (typeof value !== "string") return Number.isFinite(value) ? value : "";
  return `"${value.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
}

/** Every point in view, unrounded, under the names that `infersweep show` reads. */
function saveTable(view) {
  const stated = SERIES_FIELDS.map((field) => [field, (point) => point[field]]);
  const setup = [...new Set(view.shown.flatMap((point) => Object.keys(point.setupColumns)))];
  const figures = data.metricTable.map(({ name, unit }) => {
    const isTime = unit === "s" || unit === "ms";
    const scaled = (value) => value && Number((value * (isTime ? 1000 : 1)).toPrecision(6));
    return [isTime ? `${name}_ms` : name, (point) => scaled(metric(point, name))];
  });
  /** @type {any[]} */
  const columns = [
    ...stated,
    ...["layout", "gpus", "conc", "date", "verdict"].map((field) => [field, (point) => point[field]]),
    ...setup.map((name) => [name, (point) => `${point.setupColumns[name] ?? ""}`]),
    [work().throughput, (point) => !point.estimated && point.tput],
    ["estimated_tput_per_gpu", (point) => point.estimated && point.tput],
    ["whole_output_tput_per_gpu", (point) => point.outputTput],
    ...figures,
    [`cost_per_${lotText().replaceAll(" ", "_")}`, cost],
  ];
  const rows = sortedPoints(view).map((point) => columns.map(([, value]) => csvCell(value(point))));
  const text = [columns.map(([name]) => name), ...rows].map((row) => `${row.join(",")}\r\n`).join("");
  download(`${fixedName(view) || "points"}.csv`, new Blob(["\ufeff", text], { type: "text/csv" }));
}
