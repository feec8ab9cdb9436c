const CURVES = {
  rl: [
    ["accuracy", "Right answers", true], ["validation.accuracy", "Validation accuracy", true], ["reward", "Reward"],
    ["no_signal", "Groups without signal", true], ["length", "Tokens a rollout"], ["truncated", "Truncated", true],
    ["entropy", "Entropy, nats a token"], ["entropy_by_role.plan", "Entropy of plans"], ["entropy_by_role.execution", "Entropy of executions"],
    ["well_formed", "Well formed", true], ["kl", "KL from the start"], ["grad_norm", "Gradient norm"],
  ],
  sft: [["loss", "Loss"], ["validation.accuracy", "Validation accuracy", true], ["grad_norm", "Gradient norm"]],
};

// A stage goes on from the one before it, and so do its steps.
function stagesInTurn(run, kind) {
  const stages = run.stages.filter(stage => stage.kind === kind && stage.metrics.length);
  return stages.map((stage, at) => ({
    run, stage, label: SEVERAL && stages.length === 1 ? run.family : named(run, stage),
    start: stages.slice(0, at).reduce((sum, earlier) => sum + earlier.metrics.at(-1).step, 0),
  }));
}

// Only where every seed has a point, so that a run that stopped early makes no jump.
function meanPoints(lines) {
  const values = lines.map(line => new Map(line.points.map(point => [point.x, point.y])));
  return [...values[0].keys()].filter(x => values.every(each => each.has(x)))
    .map(x => ({ x, y: values.reduce((sum, each) => sum + each.get(x), 0) / values.length }));
}

function curves(kind, title) {
  const all = DATA.runs.flatMap(run => stagesInTurn(run, kind)), labels = unique(all.map(each => each.label));
  const series = key => labels.flatMap((label, tint) => {
    const lines = all.filter(each => each.label === label).map(({ run, stage, start }) => ({
      tint, name: `${run.name}: ${stage.name}`,
      points: stage.metrics.filter(step => typeof step[key] === "number").map(step => ({ x: start + step.step, y: step[key] })),
    }));
    return lines.length > 1 ? [...lines.map(line => ({ ...line, faint: true })), { tint, name: label, points: meanPoints(lines) }] : lines;
  });
  const repeats = key => key === "reward" && all.every(({ stage }) => stage.metrics.every(step => step.reward === step.accuracy));
  const averaged = Math.max(...all.map(({ stage }) => stage.averaged));
  return all.length > 0 && [
    html("h2", {}, title),
    all.length > labels.length && note("A faint line is one seed, and the strong line of its colour is the mean of the seeds."),
    all.some(each => each.start) && note("Steps are counted on from one stage to the next."),
    averaged > 1 && note(`Each point is the mean of up to ${whole(averaged)} steps.`),
    all.length > 1 && legend(labels),
    html("div", { class: "charts" }, CURVES[kind].map(([key, name, shares]) => !repeats(key) && chart(name, series(key), { shares }))),
  ];
}
