const verdict = right => (right ? "right" : "wrong");

function examples({ sides: [early, late] }, names) {
  const pairs = early.trajectories.map(t => [t, late.trajectories.find(other => other.key === t.key)]).filter(([, after]) => after);
  const side = (t, at) => html("div", { class: "card" }, html("b", {}, names[at]), facts(t), response(t));
  const draw = pair => [question(pair[0], early), html("div", { class: "pair" }, pair.map(side))];
  return pairs.length > 0 && switcher("Problem", pairs.map((pair, at) => [pair, `${at + 1}. ${clipped(pair[0].question ?? pair[0].problem, 70)}`]), draw);
}

function beforeAndAfter({ changes }) {
  if (!changes) return null;
  const name = outcome => `${verdict(outcome.was)} → ${verdict(outcome.now)}`, changed = outcome => outcome.was !== outcome.now;
  const offered = changes.outcomes.filter(outcome => outcome.count).sort((a, b) => changed(b) - changed(a) || b.count - a.count);
  return html("section", { class: "changes" },
    heading("One problem, before and after"),
    note(`The first attempt at each of ${whole(changes.problems)} problems, in '${changes.stages[0]}' and in '${changes.stages[1]}'. A missing answer counts as wrong.`),
    html("div", { class: "outcomes" }, changes.outcomes.map(outcome => html("div", {}, html("b", {}, whole(outcome.count)), " ", name(outcome)))),
    switcher("Outcome", offered.map(outcome => [outcome, name(outcome)]), outcome => examples(outcome, changes.stages)));
}
