
// The grid: a table for each stack of layers, with a row for each role. A cell of several tensors shows the worst.

const MOST_ROLES = 120;
const NARROWEST_CELL = 8;
const WIDEST_CELL = 34;
const cellOf = new Map();

const figures = page.figures
  .map((figure, place) => ({ ...figure, of: (row) => numeric(row.values[place]) }))
  .filter((figure) => figure.scale !== "none");
for (const figure of figures.filter(({ scale }) => scale === "peers")) {
  figures.push({ ...figure, scale: "size" });
  figure.label += ", against the role's median";
}
if (page.inputs.length) {
  const of = (row) => numeric(row.curves.change[byId("step").firstChild.value]);
  figures.push({ label: "Relative change at one checkpoint", scale: "size", of, isOfStep: true });
}

/** For a figure, how to get each row's level from 0 to 1 and its sign, and what to call the scale's ends. */
function scaleOf(figure) {
  const counts = rows.filter((row) => !row.is_counter);
  if (figure.scale === "size") {
    const sizes = counts.map(figure.of).filter((size) => size > 0 && size < Infinity);
    const [least, most] = sizes.length ? extent(sizes) : [1, 1];
    // Figures that are all alike stay faint, and a few that are tiny don't darken the rest.
    const floor = Math.max(least, Float64Array.from(sizes).sort()[sizes.length >> 3] ?? 0, most / 1e6);
    const [low, high] = [floor, Math.max(most, 10 * floor)];
    const level = (row) => clamp(Math.log(figure.of(row) / low) / Math.log(high / low), 0, 1);
    return { level, sign: signOf, ends: [`≤ ${short(low, 2)}`, short(high, 2)] };
  }
  const median = (role) => Float64Array.from(role.rows, figure.of).sort()[role.rows.length >> 1];
  const medians = new Map(roles.map((role) => [role, figure.scale === "peers" ? median(role) : 1]));
  const octaves = (row) => (figure.of(row) === medians.get(row.role) ? 0 : Math.log2(figure.of(row) / medians.get(row.role)));
  const [, furthest] = extent(counts.map((row) => Math.abs(octaves(row))).filter(Number.isFinite));
  const reach = clamp(furthest, 1.5, 4);
  return {
    level: (row) => Math.min(1, Math.abs(octaves(row)) / reach),
    sign: (row) => (row.not_finite ? "✕" : octaves(row) >= 1 ? "▲" : octaves(row) <= -1 ? "▼" : ""),
    ends: ["1×", `${short(2 ** reach, 2)}× or its inverse`],
    signs: "▲ over twice, ▼ under half",
  };
}

function drawGrids() {
  const figure = figures[byId("figure").selectedIndex];
  const [scale, ramp] = [scaleOf(figure), currentRamp()];
  byId("step").hidden = !figure.isOfStep;
  byId("step").lastChild.value = page.inputs[byId("step").firstChild.value] ?? "";
  const signs = [scale.signs ?? (page.command !== "diff" && "! stands out"), "✕ not finite"].filter(Boolean).join(", ");
  byId("legend").replaceChildren(scale.ends[0], html("span", { class: "ramp" }), html("span", {}, scale.ends[1]), html("span", { class: "signs" }, signs));

  const telling = roles.filter((role) => !role.rows[0].is_counter).sort((a, b) => a.rows[0].rank - b.rows[0].rank);
  const shown = inOrder(telling.slice(0, MOST_ROLES));
  const stacks = new Map();
  for (const role of shown) stacks.set(role.stack, [...(stacks.get(role.stack) ?? []), role]);
  const ordered = [...stacks].sort(([a], [b]) => (a === null) - (b === null));
  const names = clamp(extent(shown.map((role) => labelOf(role).length))[1] * 6.7 + 10, 60, 0.4 * byId("grids").clientWidth);
  cellOf.clear();
  const tables = ordered.map(([stack, members]) => tableOf(stack, members, { figure, scale, ramp, names }));
  const rest = telling.length - shown.length;
  byId("grids").replaceChildren(...tables, rest ? html("p", { class: "dim" }, `${counted(rest)} more roles are in the tree.`) : "");
  markGrids();
}

function labelOf(role) {
  if (role.stack === null) return role.folded;
  return partsOf(role.folded.slice(role.stack.length)).slice(1).join(".") || "(itself)";
}

function tableOf(stack, members, { figure, scale, ramp, names }) {
  const layers = [...new Set(members.flatMap((role) => role.rows.map((row) => row.layer)))].sort((a, b) => a - b);
  const room = byId("grids").clientWidth - names - 6;
  const span = Math.ceil(layers.length / Math.max(8, Math.floor(room / (NARROWEST_CELL + 1))));
  const columns = Math.ceil(layers.length / span);
  const columnOf = new Map(layers.map((layer, place) => [layer, Math.floor(place / span)]));
  const width = clamp(Math.floor(room / columns) - 1, NARROWEST_CELL, WIDEST_CELL);
  const labelEvery = Math.ceil((7 * String(layers.at(-1)).length + 5) / width);

  const head = html("tr", {}, html("th"));
  head.firstChild.style.width = `${names}px`;
  for (let column = 0; column < columns; column++) {
    const hasLabel = stack !== null && column % labelEvery === 0 && column + labelEvery <= columns;
    const label = head.appendChild(html("th", { scope: "col" }, hasLabel && String(layers[column * span])));
    if (labelEvery === 1) label.style.textAlign = "center";
  }

  const weight = (row) => (row.not_finite ? 2 : scale.level(row) || 0);
  const cell = (held) => {
    if (!held.length) return html("td");
    const row = held.reduce((worst, other) => (weight(other) > weight(worst) ? other : worst));
    const among = held.length > 1 ? `, the worst of ${held.length}` : "";
    const label = `${row.name}${among}: ${[short(figure.of(row)), row.finding].filter(Boolean).join("; ")}`;
    const node = html("td", { tabindex: -1, title: label, "aria-label": label }, scale.sign(row));
    const level = weight(row);
    if (row.not_finite) node.className = "not-finite";
    else Object.assign(node.style, { background: ramp(level), color: `var(--${level > 0.6 ? "page" : "ink"})` });
    node.addEventListener("focus", () => choose(row));
    for (const other of held) cellOf.set(other, node);
    return node;
  };
  const lines = members.map((role) => {
    const cells = Array.from({ length: columns }, () => []);
    for (const row of role.rows) cells[columnOf.get(row.layer)].push(row);
    return html("tr", {}, html("th", { scope: "row", title: role.folded }, labelOf(role)), ...cells.map(cell));
  });

  const title = stack === null ? "outside the layers" : stack.slice(0, -1) || "layers";
  const caption = html("caption", {}, title, span > 1 && html("span", { class: "dim" }, ` ${span} layers a column`));
  const table = html("table", { class: "grid", role: "grid" }, caption, html("thead", {}, head), html("tbody", {}, ...lines));
  table.style.width = `${names + columns * (width + 1) + 2}px`;
  return table;
}

function markGrids() {
  const grids = byId("grids");
  grids.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
  cellOf.get(chosen)?.setAttribute("aria-selected", true);
  makeTabStop(grids, cellOf.get(chosen) ?? grids.querySelector("td[tabindex]"));
}

/** The arrows pass over empty cells, and from one table to the next. */
function onGridKey(event) {
  const [down, right] = moveOf(event) ?? [];
  if (down === undefined) return;
  event.preventDefault();
  const lines = [...byId("grids").querySelectorAll("tbody tr")];
  const column = event.target.cellIndex;
  const line = lines[lines.indexOf(event.target.parentNode) + down];
  const distance = (cell) => Math.abs(cell.cellIndex - column);
  const cells = [...(line?.querySelectorAll("td[tabindex]") ?? [])];
  const ahead = cells.filter((cell) => down || Math.sign(cell.cellIndex - column) === right);
  ahead.sort((a, b) => distance(a) - distance(b))[0]?.focus();
}
