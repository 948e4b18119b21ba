
// What stands out, the chosen tensor's panel, and the start.

const MOST_FINDINGS = 5;
const findings = rows.filter((row) => row.finding && !row.is_counter);

function drawFindings() {
  const button = (row) =>
    html(
      "button",
      { type: "button", onclick: () => choose(row) },
      html("span", { class: "name" }, html("b", { class: "alarm" }, signOf(row) && `${signOf(row)} `), row.name),
      html("span", { class: "dim" }, row.finding),
    );
  const more = findings.length > MOST_FINDINGS && html("span", { class: "dim" }, ` the first ${MOST_FINDINGS}`);
  byId("findings").hidden = !findings.length;
  byId("findings").append(html("h2", {}, "What stands out", more));
  byId("findings").append(...findings.slice(0, MOST_FINDINGS).map(button));
}

function plotsOf(row) {
  const plots = [];
  if (row.curves) {
    const series = { labels: page.inputs, event: row.curves.since, spoiled: (input) => row.curves.not_finite[input] > 0 };
    plots.push(curve("Norm", row.curves.norm.map(numeric), series));
    plots.push(curve("Relative change", row.curves.change.map(numeric), series));
  }
  if (page.command === "compare") {
    const calls = rows.toSorted((a, b) => a.place - b.place);
    const first = calls.indexOf(findings[0]);
    const series = { labels: calls.map(({ name }) => name), event: first < 0 ? null : first, start: calls.indexOf(row) };
    plots.push(curve("Relative error in call order", calls.map(({ values }) => numeric(values[0])), series));
  } else if (row.drawing) {
    plots.push(histogram(row.drawing), heatMap(row.drawing));
  } else if (row.values.some((value) => value !== null)) {
    plots.push(html("p", { class: "dim" }, "The page had no room to draw this one. Select it with --keep."));
  }
  return plots.filter(Boolean);
}

function drawDetail() {
  const row = chosen;
  const facts = row.values.map((value, place) => [page.figures[place].label, short(numeric(value), 4)]);
  for (const [label, index] of [["First NaN", row.drawing?.first_nan], ["First infinity", row.drawing?.first_infinity]]) {
    if (index) facts.push([label, `[${index.join(", ")}]`]);
  }
  const finding = row.finding && html("p", { class: signOf(row) ? "alarm" : "" }, `${signOf(row)} ${row.finding}`);
  byId("detail").replaceChildren(
    html("div", {}, html("h2", { class: "name" }, row.name), html("p", { class: "dim" }, row.about), finding),
    html("dl", {}, ...facts.flatMap(([label, value]) => [html("dt", {}, label), html("dd", {}, value)])),
    ...plotsOf(row),
  );
}

function setTheme(isDark) {
  document.documentElement.classList.toggle("dark", isDark);
  byId("theme").textContent = isDark ? "Light theme" : "Dark theme";
  drawGrids();
  if (chosen) drawDetail();
}

function start() {
  document.title = `${page.command} ${page.title}`;
  for (const id of ["command", "title", "summary"]) byId(id).textContent = page[id];
  byId("figure").append(...figures.map(({ label }) => html("option", {}, label)));
  const firstEvent = rows[0]?.curves?.since || page.inputs.length - 1;
  Object.assign(byId("step").firstChild, { max: page.inputs.length - 1, value: firstEvent });

  document.addEventListener("choice", () => {
    markTree();
    markGrids();
    byId("findings").querySelectorAll("button").forEach((button, nth) => button.setAttribute("aria-current", findings[nth] === chosen));
    drawDetail();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== byId("search")) event.preventDefault(), byId("search").select();
  });
  byId("search").addEventListener("keydown", (event) => {
    if (event.key === "ArrowDown" || event.key === "Enter") event.preventDefault(), focusLine(0);
  });
  byId("search").addEventListener("input", search);
  byId("tree").addEventListener("keydown", onTreeKey);
  byId("grids").addEventListener("keydown", onGridKey);
  for (const id of ["figure", "step"]) byId(id).addEventListener("input", drawGrids);
  byId("theme").addEventListener("click", () => setTheme(!document.documentElement.classList.contains("dark")));
  addEventListener("resize", drawGrids);
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));

  drawFindings();
  search();
  setTheme(prefersDark.matches);
  if (rows.length) choose(rows[0]);
}

start();
