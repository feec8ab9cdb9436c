const TEMPLATES_SHOWN = 60;
// A line break at the end of a prompt would not be seen.
const withBreaks = text => text.replaceAll("\n", "↵\n");

function templates(run) {
  const steps = run.stages.filter(stage => stage.kind === "rl").flatMap(stage => stage.metrics);
  const over = (name, key) => steps.map((step, at) => [at + 1, step[`templates.${name}.${key}`]]);
  const all = run.library.templates.map(template => ({ ...template, name: template.actions.join(">") })).sort((a, b) => b.uses - a.uses);
  const most = all.flatMap(({ name }) => over(name, "rollouts")).reduce((a, [, n]) => Math.max(a, n ?? 0), 1);
  const trend = ({ name, uses }) => (uses ? [
    sparkline(over(name, "rollouts").map(([step, n]) => [step, n ?? 0]), most, steps.length),
    sparkline(over(name, "hit_rate").filter(([, rate]) => rate !== undefined), 1, steps.length),
  ] : ["", ""]);
  const gains = all.flatMap(t => Object.entries(t.gains).map(([kind, g]) => [t.actions.join(" → "), kind, g.problems, percent(g.unguided), percent(g.guided), signed(g.guided - g.unguided)]));
  return [
    table(["Action", "Written into the response"], Object.entries(run.library.actions).map(([name, action]) => [name, html("span", { class: "prompt" }, withBreaks(action.prompt))])),
    table(["Template", "Origin", "PCC", "Support", "Uses", "Right", "Use over the steps", "Success, 0 to 100%"],
      all.slice(0, TEMPLATES_SHOWN).map(t => [
        t.actions.join(" → ") + (t.pinned ? " (pinned)" : "") + (t.disabled ? " (disabled)" : ""),
        t.origin, t.pcc.toFixed(1), t.support, whole(t.uses), t.uses ? percent(t.successes / t.uses) : "", ...trend(t),
      ])),
    note("PCC is the mean number of conditions in the problems for which a template was found, and support is how many they were. Uses are rollouts."),
    gains.length > 0 && [
      table(["Template", "Kind", "Problems", "Unguided", "Guided", "Gain"], gains.slice(0, TEMPLATES_SHOWN)),
      note("Gains are the untrained model's, on problems that the search did not see."),
    ],
    all.length > TEMPLATES_SHOWN && note(`These are the ${TEMPLATES_SHOWN} most used of ${all.length}.`),
  ];
}

// `path` is what is left of the best trace's actions; null off that path.
function searchNode(node, path, valued, prompts) {
  const voted = node.answer !== null && ` answers ${node.answer}${node.reward === null ? "" : ` with ${whole(100 * node.reward)}% ${valued === "agreement" ? "of the votes" : "right"}`};`;
  const children = node.children.map(child => searchNode(child, path?.[0] === child.action ? path.slice(1) : null, valued, prompts));
  // A kind's tree holds no text, as each visit is on another problem.
  const text = node.text || prompts(node.action);
  return html("li", {},
    html("div", { class: path ? "node chosen" : "node" }, html("b", {}, node.action ?? "Start"),
      html("span", { class: "soft" }, voted, ` ${node.visits} ${node.visits === 1 ? "visit" : "visits"}`, node.visits > 0 && `, ${valued} ${node.value.toFixed(2)}`),
      text && html("div", { class: "text" }, clipped(text, 400))),
    children.length > 0 && html("ul", {}, children));
}

function searchTree(search, run) {
  const prompts = name => run.library?.actions[name]?.prompt;
  const verified = search.kind || search.reward === "verifier";
  const outcome = search.kind
    ? (search.trace ? "The path that passed validation is green." : "No path beat the unguided model clearly on held-out problems, so this kind is unguided.")
    : (search.trace ? `The chosen path is green, and answers ${search.trace.answer}.` : "No path reached the right answer.");
  return [
    html("p", { class: "text" }, search.question),
    search.gold && html("p", {}, "The gold answer is ", html("b", {}, search.gold), "."),
    note(verified ? "The search values a node by the verifier's reward on the paths through it. "
      : "The search values a node by agreement: how far the sampled answers on its paths agree with each other, right or wrong. The gold answer counts only when a path is chosen. ", outcome),
    Object.keys(search.candidates ?? {}).length > 0 && table(["Path", "Held-out problems", "Unguided", "Guided"],
      Object.entries(search.candidates).map(([path, own]) => [path.replaceAll(">", " → "), own.problems, percent(own.unguided), percent(own.guided)])),
    html("ul", { class: "tree" }, searchNode(search.tree, search.trace?.actions ?? null, verified ? "reward" : "agreement", prompts)),
  ];
}

function library(run) {
  const searches = run.stages.flatMap(stage => stage.searches ?? []);
  return (run.library || searches.length > 0) && [
    heading("The library"),
    run.library && templates(run),
    searches.length > 0 && [html("h3", {}, searches[0].kind ? "A kind's search" : "A seed problem's search"), switcher(searches[0].kind ? "Kind" : "Seed problem", searches.map(each => [each, clipped(each.question, 70)]), search => searchTree(search, run))],
  ];
}
