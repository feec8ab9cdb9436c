"use strict";
// Text from a run only ever becomes text nodes.

const DATA = JSON.parse(document.getElementById("data").textContent);
const FORMULAS = new Map(Object.entries(DATA.formulas));
const FORMULA = new RegExp(`(${DATA.formula})`);
// What the reader has chosen is kept in the address, so that it outlasts a reload.
const CHOSEN = new URLSearchParams(location.search);

function build(namespace, tag, attributes, children) {
  const element = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

const html = (tag, attributes = {}, ...children) => build("1999/xhtml", tag, attributes, children);
const svg = (tag, attributes = {}, ...children) => build("2000/svg", tag, attributes, children);
const note = (...text) => html("p", { class: "soft" }, text);
const heading = text => html("h2", { id: text.toLowerCase().replace(/\W+/g, "-") }, text);
const unique = values => [...new Set(values)];
// Python rounds 81.25 to 81.2, and the page has to agree with the terminal.
const tenths = value => (value % 1 === 0.25 ? value - 0.01 : value).toFixed(1);
const percent = value => `${tenths(100 * value)}%`;
const whole = value => Math.round(value).toLocaleString("en");
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);
const between = ([low, high]) => `${percent(low)} to ${percent(high)}`;
const duration = seconds => (seconds < 90 ? `${whole(seconds)}\u00a0s` : seconds < 5400 ? `${(seconds / 60).toFixed(1)}\u00a0min` : `${(seconds / 3600).toFixed(1)}\u00a0h`);

function mathml(tree) {
  return typeof tree === "string" ? tree : build("1998/Math/MathML", tree[0], tree[1], tree[2].map(mathml));
}

function withMaths(text) {
  return text.split(FORMULA).map(part => (FORMULAS.has(part) ? mathml(FORMULAS.get(part)) : part));
}

function table(header, rows) {
  const drawn = header.map((_, at) => rows.some(row => row[at] instanceof SVGElement));
  const line = (tag, cells) => html("tr", {}, cells.map((cell, at) => html(tag, drawn[at] ? { class: "drawn" } : {}, cell)));
  return html("div", { class: "scroll" }, html("table", {}, line("th", header), rows.map(row => line("td", row))));
}

function remember(key, text) {
  if (text === null) CHOSEN.delete(key);
  else CHOSEN.set(key, text);
  try {
    history.replaceState(null, "", `?${CHOSEN}${location.hash}`);
  } catch {
    // A sandboxed frame may not change its address.
  }
}

// `options` are [value, label] pairs. `changed` gets the value, at once and on each change.
function choice(label, options, changed) {
  const select = html("select", { name: label, autocomplete: "off" }, options.map(([, text], at) => html("option", { value: at }, text)));
  select.selectedIndex = Math.max(options.findIndex(([, text]) => text === CHOSEN.get(label)), 0);
  select.addEventListener("change", () => {
    remember(label, select.selectedIndex ? options[select.value][1] : null);
    changed(options[select.value][0]);
  });
  changed(options[select.value][0]);
  return html("label", {}, label, select);
}

// A choice, and below it whatever `draw` makes of the chosen value.
function switcher(label, options, draw) {
  const shown = html("div", {});
  const control = choice(label, options, value => shown.replaceChildren(html("div", {}, draw(value))));
  return [options.length > 1 && html("div", { class: "filters" }, control), shown];
}
