const MISTAKES_SHOWN = 30;
const CAUSES = { wrong: "Wrong answer", truncated: "Cut off at the cap", no_answer: "No answer", timeout: "Too costly to grade", error: "Verifier failed" };

function failures(run) {
  const rows = (run.failures ?? []).slice(0, MISTAKES_SHOWN), causes = Object.keys(CAUSES).filter(cause => rows.some(row => row[cause]));
  return rows.length > 0 && [
    heading("Failures that remain"),
    note(`The first attempt at each problem in '${run.final[0]}'. To read them, filter the trajectories below by verdict.`),
    html("div", { class: "wraps" }, table(["Problems", "Failed", ...causes.map(cause => CAUSES[cause])],
      rows.map(row => [row.kind, `${whole(row.failed)} of ${whole(row.problems)}`, ...causes.map(cause => row[cause] ?? "")]))),
  ];
}

function mistakes(run) {
  return run.stages.filter(stage => run.final.includes(stage.name)).flatMap(stage => stage.results).filter(result => result.by_label).slice(0, 1).map(({ by_label }) => {
    const all = Object.entries(by_label), wrong = all.filter(([, own]) => own.accuracy < 1).sort(([, a], [, b]) => a.accuracy - b.accuracy);
    const said = own => Object.entries(own.mistaken_for).map(([label, count]) => `${label} (${count})`).join(", ");
    return [
      heading("Labels that it still confuses"),
      note(`${all.length - wrong.length} of ${all.length} labels are always right.`, wrong.length > MISTAKES_SHOWN && ` These are the ${MISTAKES_SHOWN} worst of the others.`),
      wrong.length > 0 && html("div", { class: "wraps" }, table(["Label", "Right", "Taken for"],
        wrong.slice(0, MISTAKES_SHOWN).map(([label, own]) => [label, `${whole(own.accuracy * own.samples)} of ${own.samples}`, said(own)]))),
    ];
  });
}
