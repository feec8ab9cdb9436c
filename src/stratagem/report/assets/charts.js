// Okabe and Ito's colours, which colour-blind readers can tell apart, and then some more.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1c2430", "#8c6d31", "#7b3fc4", "#7f8c8d", "#a6c400", "#b3123f", "#00b3ad", "#3f4fc4"];
const colour = at => COLOURS[at % COLOURS.length];

// A run has one colour on the whole page, which its seeds share.
const FAMILIES = unique(DATA.runs.map(run => run.family));
const tintOf = run => FAMILIES.indexOf(run.family);

function legend(names, tints = [...names.keys()]) {
  return html("div", { class: "legend" }, names.map((name, at) => html("span", {}, html("i", { style: `background:${colour(tints[at])}` }), name)));
}

function ticks(low, high, integral) {
  if (low === high) [low, high] = [low - (low > 0 && integral ? 1 : 0), high + (integral || !high ? 1 : Math.abs(high) / 2)];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = Math.max([1, 2, 5, 10].map(n => n * power).find(n => (high - low) / n <= 5), integral ? 1 : 0);
  const first = Math.floor(low / step + 1e-9), last = Math.ceil(high / step - 1e-9);
  return Array.from({ length: last - first + 1 }, (_, n) => +((first + n) * step).toPrecision(10));
}

// Says the values at one x: the nearest to a pointer or a tap, or that which the arrow keys reach.
function readout(drawing, series, x, says) {
  const shown = html("output", {}), [left, , width, height] = drawing.getAttribute("viewBox").split(" ").map(Number);
  const cursor = drawing.appendChild(svg("line", { y1: 6, y2: height - 34, stroke: "#5b6675", visibility: "hidden" }, []));
  const xs = unique(series.flatMap(each => each.points.map(point => point.x))).sort((a, b) => a - b);
  let at = xs.length - 1;
  function show(next) {
    at = Math.min(Math.max(next, 0), xs.length - 1);
    for (const [name, value] of Object.entries({ x1: x(xs[at]), x2: x(xs[at]), visibility: "visible" })) cursor.setAttribute(name, value);
    shown.textContent = says(xs[at]);
  }
  function pointed({ clientX }) {
    const box = drawing.getBoundingClientRect(), place = left + ((clientX - box.left) * width) / box.width;
    show(xs.reduce((best, value, n) => (Math.abs(x(value) - place) < Math.abs(x(xs[best]) - place) ? n : best), 0));
  }
  for (const name of ["pointermove", "pointerdown"]) drawing.addEventListener(name, pointed);
  drawing.addEventListener("focus", () => show(at));
  drawing.addEventListener("keydown", event => {
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: xs.length - 1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    show(next);
  });
  return shown;
}

// Each series has the `tint` of its legend entry, perhaps a `name`, `faint` and `dashed`, and `points` of
// {x, y}, perhaps with `low`, `high`, `ring`, `label` and `tag`. `events` are {x, text}, drawn as upright lines.
function chart(title, series, { x: xName = "step", shares = false, events = [], width = 340, height = 200 } = {}) {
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
  const marks = series.filter(each => each.points.length).map(({ points, tint, name, faint, dashed }) => svg("g", { stroke: colour(tint), fill: colour(tint), opacity: faint ? 0.3 : 1 },
    name && svg("title", {}, name),
    svg("polyline", { points: points.map(p => `${x(p.x)},${y(p.y)}`).join(" "), fill: "none", "stroke-width": faint ? 1 : 1.8, "stroke-linejoin": "round", "stroke-dasharray": dashed ? "4 3" : "none" }),
    points.map(p => p.tag && svg("text", { x: x(p.x), y: y(p.y) - 10, stroke: "none", "text-anchor": x(p.x) > width * 0.8 ? "end" : "middle" }, p.tag)),
    !faint && points.length <= 12 && points.map(p => [
      p.low !== undefined && svg("line", { x1: x(p.x), x2: x(p.x), y1: y(p.low), y2: y(p.high), opacity: 0.35 }),
      p.ring && svg("circle", { cx: x(p.x), cy: y(p.y), r: 7, fill: "none", stroke: "#1c2430" }),
      svg("circle", { cx: x(p.x), cy: y(p.y), r: p.label ? 3.5 : 2 }, svg("title", {}, p.label ?? `${p.x}: ${p.y.toPrecision(3)}`)),
    ])));
  const flags = events.map(event => [
    svg("line", { x1: x(event.x), x2: x(event.x), y1: 6, y2: height - 34, stroke: "#b3362b", "stroke-dasharray": "2 3" }),
    svg("text", { x: x(event.x) + (x(event.x) > width / 2 ? -4 : 4), y: 16, "text-anchor": x(event.x) > width / 2 ? "end" : "start" }, event.text),
  ]);
  const drawing = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title, tabindex: 0 }, axes, flags, marks);
  const exact = value => (shares ? `${+(100 * value).toPrecision(5)}%` : String(+value.toPrecision(5)));
  const says = at => {
    const drawn = series.filter(each => each.points.length);
    const found = drawn.flatMap(each => each.points.filter(p => p.x === at).map(p => p.label ?? (drawn.length > 1 ? `${each.name} ${exact(p.y)}` : exact(p.y))));
    return `${xName} ${+at.toFixed(1)}: ${found.join("; ")}`;
  };
  return html("figure", width > 340 ? { class: "wide" } : {}, html("figcaption", {}, title), drawing, readout(drawing, series, x, says));
}

function sparkline(values, most, steps) {
  const points = values.map(([step, value]) => `${2 + (116 * (step - 1)) / Math.max(steps - 1, 1)},${22 - (20 * value) / most}`);
  return svg("svg", { width: 120, height: 24 },
    svg("line", { x1: 2, x2: 118, y1: 22, y2: 22, stroke: "#dde2e8" }),
    svg("polyline", { points: [...points, ...points.slice(-1)].join(" "), fill: "none", stroke: colour(0), "stroke-width": 1.6, "stroke-linecap": "round" }));
}
