function details(run) {
  const settings = Object.entries(run.recipe).map(([key, value]) => [key, JSON.stringify(value)]);
  return [SEVERAL && [answer(run), race(run)], failures(run), mistakes(run), library(run), beforeAndAfter(run), browser(run), html("details", {}, html("summary", {}, "Every setting and version"), table(["Key", "Value"], settings))];
}

const NAV = html("nav", { "aria-label": "Sections" });
const linkSections = () => NAV.replaceChildren(...[...document.querySelectorAll("h2")].map(h2 => html("a", { href: `#${h2.id}` }, h2.textContent)));

document.querySelector("main").append(html("div", {},
  html("h1", {}, document.title.replace(/ · Stratagem report$/, "")),
  NAV,
  SEVERAL ? [runsTable(), versus()] : answer(DATA.runs[0]),
  !SEVERAL && race(DATA.runs[0]),
  costs(),
  curves("sft", "Supervised training"),
  curves("rounds", "Rounds of teaching"),
  curves("rl", "Reinforcement learning"),
  SEVERAL && heading("One run in detail"),
  switcher("Run", DATA.runs.map(run => [run, run.name]), details),
  note(`This page was written at ${DATA.written}.`)));
linkSections();
// Another run may have other sections.
document.addEventListener("change", linkSections);
// Back may lead to an address with other choices than those shown.
addEventListener("popstate", () => `${new URLSearchParams(location.search)}` !== `${CHOSEN}` && location.reload());
