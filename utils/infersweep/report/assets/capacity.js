// A capacity search: how near each trial came to its limits, and the answer with its interval.

const WORST_SHOWN = 200; // percent of the limit

const capacityMarks = ({ max_request_rate: rate, interval: [low, high] }) => ({
  id: "capacity",
  beforeDatasetsDraw({ ctx, scales: { x, y }, chartArea: area }) {
    const limit = y.getPixelForValue(100);
    stroke(ctx, styleOf("--quiet"), [4, 4], [[area.left, limit, area.right, limit]]);
    if (!rate) return;
    const [from, at, to] = [low ?? rate, rate, high ?? x.max].map((value) => x.getPixelForValue(value));
    ctx.save();
    ctx.fillStyle = colourOf({ colour: 0 }) + "26";
    ctx.fillRect(from, area.top, to - from, area.height);
    ctx.restore();
    stroke(ctx, colourOf({ colour: 0 }), [], [[at, area.top, at, area.bottom]]);
  },
});

function capacityConfig(found) {
  const marks = found.tried.map(([x, strain]) => ({ x, strain, y: Math.min(100 * (strain ?? Infinity), WORST_SHOWN) }));
  const dataset = (colour, pointStyle, isOwn) => {
    const backgroundColor = colourOf({ colour });
    return { data: marks.filter(isOwn), backgroundColor, borderColor: backgroundColor, pointStyle, pointRadius: 5, clip: false };
  };
  const sets = [dataset(2, "circle", (mark) => mark.y <= 100), dataset(1, "triangle", (mark) => mark.y > 100)];
  const x = scaleOf("Requests a second", [...marks.map((mark) => mark.x), ...found.interval.filter(Boolean)], false);
  const y = scaleOf("Worst figure (% of its limit)", [110, ...marks.map((mark) => mark.y)], false);
  const describe = ({ x, strain }) => [
    `${figure(x)} requests a second`,
    strain === null ? "the server did not keep up" : `${figure(100 * strain)}% of the limit`,
  ];
  return chartConfig(sets.filter((set) => set.data.length), { x, y }, describe, [capacityMarks(found)]);
}

function showCapacities() {
  data.capacities.forEach((found, place) => {
    const id = `capacity-${place}`;
    byId(id).hidden = !found.tried.length;
    if (!found.tried.length) return;
    const note = byId(id).closest("section").querySelector("ul").innerText.replaceAll("\n", " ");
    draw(id, { title: `Capacity within ${found.slos.join(" and ")}`, subtitle: found.name, note, config: () => capacityConfig(found) });
  });
}
