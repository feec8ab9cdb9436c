const PAGE = 6;
const VERDICTS = { correct: "right", wrong: "wrong", no_answer: "no answer", timeout: "too costly to grade", error: "verifier failed" };

function spanText(spans) {
  return html("div", { class: "text" }, spans.map(span =>
    html("span", { class: `span role-${span.role}${span.sampled ? "" : " injected"}`, title: span.role }, withMaths(span.text))));
}

// A chain from a model that plans is one span, which is cut here at its boundary.
function withPlanApart(spans) {
  if (!spans[0]?.text.startsWith("<EXPLORATION>")) return spans;
  return spans.flatMap(span => {
    const at = span.role === "step" ? span.text.indexOf("<EXECUTION>") : -1;
    return at < 0 ? [span] : [{ ...span, role: "plan", text: span.text.slice(0, at) }, { ...span, role: "execution", text: span.text.slice(at) }];
  });
}

function response(trajectory) {
  const spans = withPlanApart(trajectory.spans), plan = spans.findLastIndex(span => span.role === "plan");
  if (plan < 0 || !spans.some(span => span.role === "execution")) return spanText(spans);
  return html("div", { class: "pair" }, spanText(spans.slice(0, plan + 1)), spanText(spans.slice(plan + 1)));
}

function question(trajectory, stage) {
  return [
    html("div", { class: "text" }, withMaths(trajectory.question ?? `Problem ${trajectory.problem}`)),
    (trajectory.images ?? []).map(name => Object.hasOwn(stage.images, name) && html("img", { src: `data:image/jpeg;base64,${stage.images[name]}`, alt: "The problem's image" })),
  ];
}

function planScores(trajectory) {
  return trajectory.scores && table(["Plan considered", "Score"], trajectory.scores.map(([plan, score]) => [plan.replaceAll("\n", " "), score.toFixed(2)]));
}

function facts(t) {
  const number = value => (value === null ? "none" : String(+value.toFixed(3)));
  return html("div", { class: "facts" }, html("span", { class: t.status }, VERDICTS[t.status] ?? t.status), [
    t.step && `step ${t.step}`, t.strategy && `strategy ${setting(t)}`, t.template && `template ${t.template}`, t.guided && "guided",
    t.answer !== null && `answer ${t.answer}`, t.gold && `gold ${t.gold}`, t.truncated && "truncated",
    Object.keys(t.rewards ?? {}).length > 0 && `rewards: ${Object.entries(t.rewards).map(([name, value]) => `${name} ${number(value)}`).join(", ")}`,
    "advantage" in t && `advantage ${number(t.advantage)}`,
    t.actions && `the last turn of: ${t.actions.map(name => name ?? "(invalid)").join(", ")}`,
  ].filter(Boolean).map(text => html("span", {}, text)));
}

function sampled(stage) {
  if (stage.trajectories.length >= stage.total) return "";
  const stored = `${stage.estimated ? "roughly " : ""}${whole(stage.total)} were stored.`;
  if (stage.kind === "eval") return ` These are first attempts, at the same problems in each evaluation; ${stored}`;
  const others = `a sample that is spread over steps, templates and verdicts, so its shares are not the run's; ${stored}`;
  return stage.whole_step ? ` Step ${stage.whole_step} is whole. The others are ${others}` : ` They are ${others}`;
}

function listing(stage) {
  const all = stage.trajectories, wanted = {}, list = html("div", { class: "trajectories" });
  function draw() {
    const found = all.filter(t => Object.entries(wanted).every(([key, value]) => value === undefined || t[key] === value));
    // Within a step, groups stay together.
    if (wanted.step) found.sort((a, b) => a.problem.localeCompare(b.problem));
    const cards = html("div", {}), more = html("button", {}, "Show more");
    function extend(count) {
      const from = cards.children.length;
      cards.append(...found.slice(from, from + count).map(t => html("div", { class: "card", tabindex: -1 }, facts(t), question(t, stage), planScores(t), response(t))));
      more.hidden = cards.children.length === found.length;
      return cards.children[from];
    }
    more.addEventListener("click", () => {
      const first = extend(3 * PAGE);
      if (more.hidden) first.focus();
    });
    extend(PAGE);
    list.replaceChildren(note(`${whole(found.length)} match, of ${whole(all.length)}.${sampled(stage)}`), cards, more);
  }
  const named = (key, value) => (value === null ? `no ${key}` : String(key === "status" ? VERDICTS[value] ?? value : value));
  const filters = [["Step", "step"], ["Strategy", "strategy"], ["Kind", "kind"], ["Template", "template"], ["Verdict", "status"]].map(([label, key]) => {
    const values = unique(all.map(t => t[key])).filter(value => value !== undefined).sort((a, b) => ((a ?? "") < (b ?? "") ? -1 : 1));
    const options = [[undefined, "any"], ...values.map(value => [value, named(key, value)])];
    return values.length > 1 && choice(label, options, value => { wanted[key] = value; draw(); });
  });
  draw();
  return [html("div", { class: "filters" }, filters), list];
}

function browser(run) {
  const stages = run.stages.filter(stage => stage.trajectories?.length).sort((a, b) => (b.kind !== "eval") - (a.kind !== "eval"));
  const roles = unique(stages.flatMap(stage => stage.trajectories.flatMap(t => withPlanApart(t.spans).map(span => span.role)))).filter(role => role !== "cue");
  return stages.length > 0 && [
    heading("Trajectories"),
    html("div", { class: "legend" }, roles.map(role => html("span", { class: `span role-${role}` }, ` ${role} `)), html("span", { class: "injected" }, "injected, not sampled")),
    switcher("Stage", stages.map(stage => [stage, stage.name]), listing),
  ];
}
