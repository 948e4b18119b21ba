"use strict";
// The scripts of this folder are joined into one. Text from a file enters the page only as text nodes and attributes.

const byId = (id) => document.getElementById(id);
const page = JSON.parse(byId("data").textContent);
const { rows, roles } = page;
const naturally = new Intl.Collator("en", { numeric: true }).compare;

for (const role of roles) role.rows = [];
rows.forEach((row, rank) => {
  Object.assign(row, { rank, role: roles[row.role] });
  row.role.rows.push(row);
});
const inOrder = (someRoles) => someRoles.toSorted((a, b) => a.place - b.place);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** A figure of the data as a number. Where there is none it is NaN. */
const numeric = (value) => (typeof value === "number" ? value : ({ "∞": Infinity, "-∞": -Infinity }[value] ?? NaN));
const counted = (count) => count.toLocaleString("en");
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const extent = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

function short(value, digits = 3) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "–" : value > 0 ? "∞" : "-∞";
  if (Number.isInteger(value) && size < 1e7) return counted(value);
  return size < 1e-3 || size >= 1e5 ? value.toExponential(digits - 1) : String(Number(value.toPrecision(digits)));
}

const signOf = (row) => (row.not_finite ? "✕" : row.finding && page.command !== "diff" ? "!" : "");
const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** A function from 0…1 to the theme's scale of lightness. */
function currentRamp() {
  const channels = (name) => [1, 3, 5].map((at) => parseInt(themeColour(name).slice(at, at + 2), 16));
  const stops = ["low", "middle", "high"].map(channels);
  return (level) => {
    const stop = level < 0.5 ? 0 : 1;
    const mixed = stops[stop].map((from, i) => Math.round(from + (stops[stop + 1][i] - from) * (2 * level - stop)));
    return `rgb(${mixed})`;
  };
}

/** The move in rows and columns that a key stands for. */
const moveOf = (event) =>
  ({ ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] })[event.key];

let chosen;
function choose(row) {
  chosen = row;
  document.dispatchEvent(new Event("choice"));
}

/** Makes `item` the only one of its widget that Tab stops at. */
function makeTabStop(widget, item) {
  widget.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
  item?.setAttribute("tabindex", 0);
}
