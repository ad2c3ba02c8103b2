// What is drawn on a chart besides its points and lines, as Chart.js plugins.

const MOST_NAMED_POINTS = 16;

function stroke(context, colour, dash, lines) {
  context.save();
  Object.assign(context, { strokeStyle: colour, lineWidth: 1 }).setLineDash(dash);
  context.beginPath();
  for (const [x0, y0, x1, y1] of lines) {
    context.moveTo(x0, y0);
    context.lineTo(x1, y1);
  }
  context.stroke();
  context.restore();
}

const OPEN_END = 16; // pixels

/** A line from the lowest value to the highest, as [along, across, along, across]. An open end is a short arrow. */
function whisker(scale, values, value, across) {
  if (!values) return [];
  const at = scale.getPixelForValue(value);
  const up = Math.sign(scale.getPixelForValue(scale.max) - scale.getPixelForValue(scale.min));
  return [[Math.min(...values), -up], [Math.max(...values), up]].flatMap(([end, way]) => {
    const to = isBounded(end) ? scale.getPixelForValue(end) : at + way * OPEN_END;
    const back = isBounded(end) ? to : to - way * 3;
    return [[at, across, to, across], [back, across - 3, to, across], [to, across, back, across + 3]];
  });
}

/** Over the repeats, or an interval. A crowd of points behind a frontier goes without. */
const whiskers = (plot) => ({
  id: "whiskers",
  beforeDatasetDraw({ ctx, scales, data: { datasets } }, { index }) {
    const dataset = datasets[index];
    if (!dataset.isFrontier && dataset.data.length > CROWD) return;
    const lines = dataset.data.flatMap(({ x, y, point }) => [
      ...whisker(scales.x, plot.x.spread?.(point), x, scales.y.getPixelForValue(y)),
      ...whisker(scales.y, plot.y.spread?.(point), y, scales.x.getPixelForValue(x)).map(([a, b, c, d]) => [b, a, d, c]),
    ]);
    stroke(ctx, dataset.borderColor, [], lines);
  },
});

const targetLine = {
  id: "targetLine",
  beforeDatasetsDraw({ ctx, scales, chartArea: area }) {
    const x = scales.x.getPixelForValue(Number(byId("target").value));
    if (x > area.left && x < area.right) stroke(ctx, styleOf("--quiet"), [4, 4], [[x, area.top, x, area.bottom]]);
  },
};

/** Several frontiers are named, so that colour is never the only key. A few points on one show their concurrency. */
function labelsOf(chart) {
  const sets = chart.data.datasets.map((dataset, place) => ({ ...dataset, drawn: chart.getDatasetMeta(place).data }));
  const fronts = sets.filter((set) => set.isFrontier);
  if (fronts.length > MOST_CURVES) return [];
  const measured = fronts.filter((set) => !set.curve.projected);
  const oneSeries = measured.length === 1 && fronts.every((set) => set.curve.colour === measured[0].curve.colour);
  if (fronts.length > 1 && !oneSeries) return fronts.map((set) => ({ text: set.label, at: set.drawn[0] }));
  const all = sets.flatMap((set) => set.data.map(({ point }, place) => ({ point, at: set.drawn[place] })));
  const layouts = new Set(all.map(({ point }) => point.layout)).size;
  const text = (point) => (layouts > 1 ? setupText(point) : rungText(point));
  return all.length > MOST_NAMED_POINTS ? [] : all.map(({ point, at }) => ({ text: text(point), at }));
}

/** Each label goes beside its point where there is room, and is left out where there is none. */
const labels = {
  id: "labels",
  afterDatasetsDraw(chart) {
    const { ctx, chartArea: area } = chart;
    const fronts = chart.getSortedVisibleDatasetMetas().filter((meta) => chart.data.datasets[meta.index].isFrontier);
    const taken = fronts.flatMap((meta) => meta.data.map(({ x, y }) => ({ x: x - 3, y: y - 3, width: 6, height: 6 })));
    const meets = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
    ctx.save();
    Object.assign(ctx, { font: `600 11px ${Chart.defaults.font.family}`, textBaseline: "top", lineWidth: 3 });
    Object.assign(ctx, { fillStyle: styleOf("--ink"), strokeStyle: styleOf("--card"), lineJoin: "round" });
    for (const { text, at } of labelsOf(chart)) {
      const { width } = ctx.measureText(text);
      const box = [[6, -16], [-width - 9, -6], [-width / 2, -19]]
        .map(([right, down]) => ({ x: at.x + right, y: at.y + down, width, height: 12 }))
        .find((each) => each.x > area.left && each.x + width < area.right && !taken.some((t) => meets(each, t)));
      if (!box) continue;
      taken.push(box);
      ctx.strokeText(text, box.x, box.y);
      ctx.fillText(text, box.x, box.y);
    }
    ctx.restore();
  },
};
