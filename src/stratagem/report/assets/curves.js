const CURVES = {
  rl: [
    ["accuracy", "Right answers", true], ["validation.accuracy", "Validation accuracy", true], ["reward", "Reward"],
    ["validation.reward", "Validation reward"],
    ["guidance", "Reward, guided and (dashed) unguided"], ["staleness.mean", "Staleness, in steps"],
    ["no_signal", "Groups without signal", true], ["length", "Tokens a rollout"], ["truncated", "Truncated", true],
    ["entropy", "Entropy, nats a token"], ["entropy_by_role.plan", "Entropy of plans"], ["entropy_by_role.execution", "Entropy of executions"],
    ["well_formed", "Well formed", true], ["kl", "KL from the start"], ["grad_norm", "Gradient norm"],
  ],
  rounds: [
    ["validation.accuracy", "Validation accuracy", true], ["accuracy", "Right at the first try", true], ["solved", "Right at any try", true],
    ["guided", "Tries that were guided", true], ["loss", "Loss"],
  ],
  sft: [["loss", "Loss"], ["validation.accuracy", "Validation accuracy", true], ["validation.loss", "Validation loss"], ["grad_norm", "Gradient norm"]],
};

// A stage goes on from the one before it, and so do its steps.
function stagesInTurn(run, kind) {
  const stages = run.stages.filter(stage => stage.kind === kind && stage.metrics.length);
  return stages.map((stage, at) => ({
    run, stage, label: SEVERAL ? run.family : stage.name, tint: SEVERAL ? tintOf(run) : at, turn: at,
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
  const arms = unique(all.map(({ label, turn }) => `${turn} ${label}`)).map(arm => all.filter(({ label, turn }) => `${turn} ${label}` === arm));
  const series = key => arms.flatMap(seeds => {
    const lines = seeds.map(({ run, stage, start, tint }) => ({
      tint, name: SEVERAL ? run.name : stage.name,
      points: [{ step: 0, [key]: key.startsWith("validation.") && stage.start?.[key.slice("validation.".length)] }, ...stage.metrics]
        .filter(step => typeof step[key] === "number").map(step => ({ x: start + step.step, y: step[key] })),
    }));
    return lines.length > 1 ? [...lines.map(line => ({ ...line, faint: true })), { tint: seeds[0].tint, name: "mean", points: meanPoints(lines) }] : lines;
  });
  function byGuidance() {
    const [guided, unguided] = ["guided", "unguided"].map(side => series(`reward_by_guidance.${side}`)
      .map(line => ({ ...line, name: all.length > 1 ? `${line.name}, ${side}` : side, dashed: side === "unguided" })));
    return unguided.some(line => line.points.length) ? [...guided, ...unguided] : [];
  }
  const repeats = kind === "rl" && all.every(({ stage }) => stage.metrics.every(step => step.reward === step.accuracy));
  const allGuided = !byGuidance().length && series("reward_by_guidance.guided").some(line => line.points.length);
  const events = all.filter(({ stage }) => stage.collapse).map(({ stage, start }) => ({ x: start + stage.collapse.peak_step, text: "collapse" }));
  const chosen = SEVERAL ? [] : all.filter(({ stage }) => stage.validation)
    .map(({ stage, start }) => (stage.kept === "trained" ? { x: start + stage.validation.step, text: "kept" } : { x: start, text: "start kept" }));
  const marks = key => (key.startsWith("validation.") ? chosen : ["accuracy", "reward"].includes(key) ? events : []);
  const draw = ([key, name, shares]) => !(key === "reward" && repeats)
    && chart(name, key === "guidance" ? byGuidance() : series(key), { shares, events: marks(key) });
  const averaged = Math.max(...all.map(({ stage }) => stage.averaged));
  return all.length > 0 && [
    heading(title),
    note("Point at a chart, tap it or use the arrow keys to read its values.",
      repeats && " There is no Reward chart, as the reward equals the share of right answers at every step.",
      allGuided && " Where templates guided, they guided every rollout, so there is no unguided reward to set beside theirs."),
    all.length > arms.length && note("A faint line is one seed, and the strong line of its colour is the mean of the seeds."),
    all.some(each => each.start) && note("Steps are counted on from one stage to the next."),
    averaged > 1 && note(`Each point is the mean of up to ${whole(averaged)} steps.`),
    (SEVERAL || all.length > 1) && legend(labels, labels.map(label => all.find(each => each.label === label).tint)),
    html("div", { class: "charts" }, CURVES[kind].map(draw)),
  ];
}
