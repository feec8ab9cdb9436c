const SEVERAL = DATA.runs.length > 1;
const KINDS_SHOWN = 40;
const named = (run, stage) => (SEVERAL ? `${run.family}: ${stage.name}` : stage.name);
const setting = result => (result.budget > 1 ? `${result.strategy} ×${result.budget}` : result.strategy);
const signed = value => `${value < 0 ? "−" : "+"}${tenths(Math.abs(100 * value))}`;
const noise = row => `${row.significant ? "beyond" : "within"} the noise`;

function headline(run) {
  return (run.comparison?.benchmarks ?? []).map(row => [
    html("p", { class: "headline" }, "Accuracy went from ", html("b", {}, percent(row.a.accuracy)), " to ", html("b", {}, percent(row.b.accuracy)),
      `, which is ${noise(row)}.`),
    note(`${signed(row.difference)} points from '${run.comparison.first}' to '${run.comparison.last}' (95% interval ${row.ci95.map(signed).join(" to ")}, `,
      `p = ${row.p_value.toPrecision(2)}), paired over ${whole(row.problems)} problems of ${row.data}.`),
  ]);
}

function outcome(run) {
  const { verdict, validation, findings, trained, fell } = run.outcome ?? {};
  return verdict && [
    html("p", { class: trained ? "" : "headline" }, verdict),
    validation.map(text => note(text)),
    findings.map(text => (trained && !fell.length ? note(text) : html("p", { class: "warning" }, text))),
  ];
}

function intervalBar(result, tint) {
  const x = value => 4 + 132 * value;
  return svg("svg", { width: 140, height: 14 },
    svg("line", { x1: x(0), x2: x(1), y1: 7, y2: 7, stroke: "#dde2e8" }),
    svg("line", { x1: x(result.ci95[0]), x2: x(result.ci95[1]), y1: 7, y2: 7, stroke: colour(tint), opacity: 0.35, "stroke-width": 6 }),
    svg("circle", { cx: x(result.accuracy), cy: 7, r: 3.5, fill: colour(tint) }));
}

function planNote(stage, result) {
  const loss = (name, what) => result.steering?.[name] && ` ${what} costs ${(100 * result.steering[name].loss).toFixed(1)} points.`;
  return "adherence" in result && note(`${stage.name}: ${percent(result.well_formed)} well formed, adherence ${result.adherence.toFixed(2)}.`,
    loss("swapped", "Another problem's plan"), loss("corrupted", "A corrupted plan"));
}

function work(stage) {
  const { step, steps, estimated } = stage.progress ?? {};
  if (!stage.done) return step ? `step ${step}${steps ? ` of ${estimated ? "about " : ""}${steps}` : ""}` : "not finished";
  if (stage.kind === "synthesis") return `kept ${whole(stage.kept)} of ${whole(stage.problems)}`;
  if (stage.kind === "library") return `${stage.templates} templates${stage.seeds ? `; solved ${stage.solved} of ${stage.seeds} seeds` : ""}`;
  if (stage.kind === "race") return `${Object.keys(stage.kinds).length} ${Object.keys(stage.kinds).length > 1 ? "kinds" : "kind"}${stage.teacher_tokens ? `; the teacher wrote ${whole(stage.teacher_tokens)} tokens` : ""}`;
  if (stage.kind === "scorer") {
    const aucs = Object.entries(stage.heads).filter(([, head]) => head.auc_within !== null).map(([part, head]) => `${part} ${head.auc_within.toFixed(2)}`);
    return `${whole(stage.rollouts)} rollouts${aucs.length ? `; AUC within a problem: ${aucs.join(", ")}` : ""}`;
  }
  if (stage.kind === "eval") return `${whole(stage.results[0].problems)} problems`;
  return stage.steps === undefined ? "" : `${whole(stage.steps)} ${stage.steps === 1 ? "step" : "steps"}`;
}

function byKind(rows, changes) {
  const kinds = unique(rows.flatMap(([, r]) => Object.keys(r.by_kind ?? {})));
  const cell = (r, kind) => (r.by_kind?.[kind] ? `${percent(r.by_kind[kind].accuracy)} of ${r.by_kind[kind].problems}` : "");
  const change = kind => (changes[kind] ? `${signed(changes[kind].difference)}, ${noise(changes[kind])}` : "");
  const changed = kinds.some(kind => changes[kind]);
  return kinds.length > 1 && kinds.length <= KINDS_SHOWN && table(
    ["Kind", ...rows.map(([stage, r]) => (stage.results.every(o => setting(o) === setting(r)) ? stage.name : `${stage.name}, ${setting(r)}`)), ...(changed ? ["Change"] : [])],
    kinds.map(kind => [kind, ...rows.map(([, r]) => cell(r, kind)), ...(changed ? [change(kind)] : [])]));
}

function answer(run) {
  const rows = run.stages.flatMap(stage => (stage.results ?? []).map(result => [stage, result]));
  const sources = unique(rows.map(([, result]) => result.data)).length > 1;
  const count = value => (value ? whole(value) : "");
  const sampled = stage => stage.sampled_tokens ?? (stage.results ?? []).reduce((sum, r) => sum + r.tokens_per_problem * r.problems * r.samples, 0);
  const total = figure => run.stages.reduce((sum, stage) => sum + (figure(stage) ?? 0), 0);
  return [
    SEVERAL && note(run.model),
    headline(run),
    outcome(run),
    total(stage => stage.seconds) > 0 && note(`${run.stages.every(stage => stage.done) ? "It" : "Its finished stages"} took ${duration(total(stage => stage.seconds))}, and sampled ${whole(total(sampled))} tokens outside validation.`),
    run.warnings.map(text => html("p", { class: "warning" }, text)),
    rows.length > 0 && table(["Stage", ...(sources ? ["Data"] : []), "Accuracy", "95% interval", "0 to 100%", "Strategy", "Tokens a problem"],
      rows.map(([stage, r]) => [stage.name, ...(sources ? [r.data] : []), html("b", {}, percent(r.accuracy)), between(r.ci95), intervalBar(r, tintOf(run)), setting(r), whole(r.tokens_per_problem)])),
    unique(rows.map(([, r]) => r.data)).map(data => byKind(rows.filter(([, r]) => r.data === data), run.comparison?.benchmarks.find(row => row.data === data)?.kinds ?? {})),
    rows.filter(([stage]) => stage.results.length === 1).map(row => planNote(...row)),
    run.stages.length > 1 && table(["Stage", "Time", "Work", "Tokens sampled", "Tokens trained"],
      run.stages.map(stage => [stage.name, stage.seconds === undefined ? "" : duration(stage.seconds), work(stage), count(sampled(stage)), count(stage.trained_tokens)])),
  ];
}

// A row for each result that follows a run's training. Only a run that also evaluated earlier has a change.
function runsTable() {
  const rows = DATA.runs.flatMap(run => {
    const final = run.stages.filter(stage => run.final.includes(stage.name));
    if (!final.length) return [{ run, name: run.name, waits: run.stages.find(stage => !stage.done) }];
    return final.flatMap(stage => stage.results.map(r => ({
      run, r, name: final.length > 1 ? `${run.name}: ${stage.name}` : run.name,
      change: stage.name === run.comparison?.last && run.comparison.benchmarks.find(row => row.data === r.data && row.b.setting === setting(r).replace(" ×", "@")),
    })));
  });
  const sources = unique(rows.filter(({ r }) => r).map(({ r }) => r.data)).length > 1;
  const columns = [
    ["Run", ({ name }) => name],
    ["Strategy", ({ r }) => r && setting(r)],
    ["Before", ({ change }) => change && percent(change.a.accuracy)],
    ["Accuracy", ({ r, waits }) => (r ? html("b", {}, percent(r.accuracy)) : waits ? `none yet (${waits.name}: ${work(waits)})` : "not evaluated")],
    ["0 to 100%", ({ run, r }) => r && intervalBar(r, tintOf(run))],
    ["Change", ({ change }) => change && `${signed(change.difference)} (${change.ci95.map(signed).join(" to ")}), ${noise(change)}`],
    ["Warnings", ({ run }) => (run.stages.some(stage => !stage.done) ? "not finished" : run.warnings.length || "")],
  ].filter(([title, cell]) => title === "Strategy" || rows.some(cell));
  return [
    note("Accuracy at the end of each run. Bars and brackets are 95% intervals over problems, not over seeds."),
    unique(rows.map(({ r }) => r?.data)).map(data => [
      data && (sources ? html("h3", {}, data) : note(data)),
      html("div", { class: "runs" }, table(columns.map(([title]) => title), rows.filter(({ r }) => r?.data === data).map(row => columns.map(([, cell]) => cell(row))))),
    ]),
  ];
}

function versus() {
  const side = (row, at) => [row.names[at], row.stages[at], [row.a, row.b][at].setting].join(", ");
  const rows = DATA.versus.map(row => html("div", { class: "versus" },
    html("p", { class: "headline" }, `${row.names[1]} minus ${row.names[0]}: `, html("b", {}, `${signed(row.difference)} points`), `, which is ${noise(row)}.`),
    note(`${percent(row.b.accuracy)} (${side(row, 1)}) against ${percent(row.a.accuracy)} (${side(row, 0)}). 95% interval ${row.ci95.map(signed).join(" to ")}, `,
      `p = ${row.p_value.toPrecision(2)}, paired over ${whole(row.problems)} problems of ${row.data}`,
      row.seeds > 1 ? ` and ${row.seeds} seeds.` : ". Another seed can differ by more.",
      !row.same_cap && " Their caps on tokens differ, which alone can move accuracy.")));
  const without = DATA.runs.filter(run => !run.final.length).map(run => run.name);
  return [
    heading("Differences"),
    rows.length ? rows : note("There are none to give: it takes two runs whose final evaluations share problems."),
    without.length > 0 && note(`Left out, as there is no final evaluation: ${without.join(", ")}.`),
  ];
}

function costs() {
  const rows = DATA.runs.flatMap(run => run.stages.flatMap(stage => (stage.results ?? []).map(result => ({ ...result, run: run.name, stage: named(run, stage), tag: `${stage.name}, ${result.strategy}` }))));
  const figures = unique(rows.map(row => row.data)).map(data => {
    const own = rows.filter(row => row.data === data), stages = unique(own.map(row => row.stage));
    if (unique(own.map(setting)).length < 2) return null;
    const label = row => (stages.length > 1 ? `${row.stage}, ${row.strategy}` : row.strategy);
    const beaten = row => own.some(o => o.accuracy >= row.accuracy && o.tokens_per_problem <= row.tokens_per_problem && (o.accuracy > row.accuracy || o.tokens_per_problem < row.tokens_per_problem));
    const names = unique(own.map(label));
    // With several runs a colour is a run's, so strategies are named beside their points.
    const series = names.flatMap((name, at) => DATA.runs.map(run => ({
      tint: SEVERAL ? tintOf(run) : at,
      points: own.filter(row => label(row) === name && row.run === run.name).map((row, n, line) => ({
        x: row.tokens_per_problem, y: row.accuracy, low: row.ci95[0], high: row.ci95[1], ring: !beaten(row),
        label: `${row.stage}, ${setting(row)}: ${percent(row.accuracy)}`, tag: SEVERAL && n === line.length - 1 && row.tag,
      })),
    })));
    const size = innerWidth < 600 ? { height: 260 } : { width: 720, height: 340 };
    return [chart(data, series, { x: "tokens written for a problem", shares: true, ...size }), legend(SEVERAL ? FAMILIES : names)];
  }).filter(Boolean);
  return figures.length > 0 && [heading("Accuracy against tokens"), note("Rings mark the Pareto front, lines join a strategy's budgets, and bars are 95% intervals."), figures];
}
