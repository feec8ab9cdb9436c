const GUIDES = {
  examples: "your worked examples", teacher: "the teacher's examples", simpler: "the teacher's simpler examples",
  tuned: "a brief training on the examples", templates: "the library's templates", answers: "bare answers",
  none: "no guide", own: "its own right answers", steps: "“step by step”",
};

function whyItWon({ guide, race }) {
  const share = name => race[name][0] / race[name][1];
  if (!Object.hasOwn(race, guide) || Object.keys(race).every(name => share(name) <= share(guide))) return "";
  return "It trailed a little, but training gains more from a sound method or from right answers than from luck.";
}

function race(run) {
  return run.stages.filter(stage => stage.kind === "race" && stage.kinds).map(({ kinds }) => {
    const all = Object.entries(kinds), guides = unique(all.flatMap(([, own]) => Object.keys(own.race)));
    const cell = (own, name) => Object.hasOwn(own.race, name) && html(name === own.guide ? "b" : "span", { class: "score" }, own.race[name].join(" of "));
    const meaning = name => (Object.hasOwn(GUIDES, name) ? GUIDES[name] : "your own guide");
    return [
      heading("The race of guides"),
      table(["Kind", "Chosen", ...guides], all.map(([kind, own]) => [kind, own.guide, ...guides.map(name => cell(own, name))])),
      guides.length > 0 && note("Right answers, on the same problems. A guide with fewer problems dropped out, or had a clear lead. One with none did not enter, as it had no examples or the kind was solved."),
      note(unique([...all.map(([, own]) => own.guide), ...guides]).map(name => `${name}: ${meaning(name)}`).join("; "), "."),
      all.map(([kind, own]) => whyItWon(own) && note(`${kind}, ${own.guide}: ${whyItWon(own)}`)),
    ];
  });
}
