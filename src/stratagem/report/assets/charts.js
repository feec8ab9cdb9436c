// Okabe and Ito's colours, which colour-blind readers can tell apart, and then some more.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1c2430", "#8c6d31", "#7b3fc4", "#7f8c8d", "#a6c400", "#b3123f", "#00b3ad", "#3f4fc4"];
const colour = at => COLOURS[at % COLOURS.length];

function legend(names) {
  return html("div", { class: "legend" }, names.map((name, at) => html("span", {}, html("i", { style: `background:${colour(at)}` }), name)));
}

function ticks(low, high, integral) {
  if (low === high) [low, high] = [low - (low > 0 && integral ? 1 : 0), high + (integral || !high ? 1 : Math.abs(high) / 2)];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = Math.max([1, 2, 5, 10].map(n => n * power).find(n => (high - low) / n <= 5), integral ? 1 : 0);
  const first = Math.floor(low / step + 1e-9), last = Math.ceil(high / step - 1e-9);
  return Array.from({ length: last - first + 1 }, (_, n) => +((first + n) * step).toPrecision(10));
}

// Each series has the `tint` of its legend entry, perhaps a `name` and `faint`, and `points` of {x, y},
// perhaps with `low`, `high`, `ring` and `label`.
function chart(title, series, { x: xName = "step", shares = false, width = 340, height = 200 } = {}) {
  const all = series.flatMap(each => each.points);
  if (!all.length) return null;
  const range = values => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const [lowest, highest] = range(all.flatMap(point => [point.low ?? point.y, point.high ?? point.y]));
  const xs = ticks(...range(all.map(point => point.x)), true);
  const ys = ticks(Math.min(lowest, 0), shares ? Math.max(highest, 0.05) : highest, false);
  const x = value => 48 + ((value - xs[0]) / (xs.at(-1) - xs[0])) * (width - 64);
  const y = value => height - 34 - ((value - ys[0]) / (ys.at(-1) - ys[0])) * (height - 44);
  const short = value => (shares ? `${+(100 * value).toPrecision(3)}%` : value && Math.abs(value) < 0.001 ? value.toExponential(1) : value.toLocaleString("en"));
  const axes = [
    ys.map(value => [
      svg("line", { x1: 48, x2: width - 16, y1: y(value), y2: y(value), stroke: "#e6eaef" }),
      svg("text", { x: 43, y: y(value) + 4, "text-anchor": "end" }, short(value)),
    ]),
    xs.map(value => svg("text", { x: x(value), y: height - 19, "text-anchor": "middle" }, value.toLocaleString("en"))),
    svg("text", { x: (width + 32) / 2, y: height - 4, "text-anchor": "middle" }, xName),
  ];
  const marks = series.filter(each => each.points.length).map(({ points, tint, name, faint }) => svg("g", { stroke: colour(tint), fill: colour(tint), opacity: faint ? 0.3 : 1 },
    name && svg("title", {}, name),
    svg("polyline", { points: points.map(p => `${x(p.x)},${y(p.y)}`).join(" "), fill: "none", "stroke-width": faint ? 1 : 1.8, "stroke-linejoin": "round" }),
    !faint && points.length <= 12 && points.map(p => [
      p.low !== undefined && svg("line", { x1: x(p.x), x2: x(p.x), y1: y(p.low), y2: y(p.high), opacity: 0.35 }),
      p.ring && svg("circle", { cx: x(p.x), cy: y(p.y), r: 7, fill: "none", stroke: "#1c2430" }),
      svg("circle", { cx: x(p.x), cy: y(p.y), r: p.label ? 3.5 : 2 }, svg("title", {}, p.label ?? `${p.x}: ${p.y.toPrecision(3)}`)),
    ])));
  const drawing = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title }, axes, marks);
  return html("figure", width > 340 ? { class: "wide" } : {}, html("figcaption", {}, title), drawing);
}

function sparkline(values, most, steps) {
  const points = values.map(([step, value]) => `${2 + (116 * (step - 1)) / Math.max(steps - 1, 1)},${22 - (20 * value) / most}`);
  return svg("svg", { width: 120, height: 24 },
    svg("line", { x1: 2, x2: 118, y1: 22, y2: 22, stroke: "#dde2e8" }),
    svg("polyline", { points: [...points, ...points.slice(-1)].join(" "), fill: "none", stroke: colour(0), "stroke-width": 1.6, "stroke-linecap": "round" }));
}
