function details(run) {
  const settings = Object.entries(run.recipe).map(([key, value]) => [key, JSON.stringify(value)]);
  return [SEVERAL && answer(run), library(run), beforeAndAfter(run), browser(run), html("details", {}, html("summary", {}, "Every setting and version"), table(["Key", "Value"], settings))];
}

document.querySelector("main").append(html("div", {},
  html("h1", {}, document.title.replace(/ · Stratagem report$/, "")),
  SEVERAL ? runsTable() : answer(DATA.runs[0]),
  costs(),
  curves("sft", "Supervised training"),
  curves("rl", "Reinforcement learning"),
  SEVERAL && html("h2", {}, "One run in detail"),
  switcher("Run", DATA.runs.map(run => [run, run.name]), details)));
