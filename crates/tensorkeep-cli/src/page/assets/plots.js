
// The plots of the chosen tensor. Each has a line below it that reads out the point under the mouse or the arrow keys.

const PLOT = { width: 340, height: 96, left: 46, right: 334, top: 8, bottom: 80 };

/** `read` gives the text for a place in a grid of `size`, and `placeAt` the place for fractions of the plot's box. */
function readable(caption, plot, { size, start, read, placeAt }) {
  const readout = html("p", { "aria-live": "polite" });
  let place;
  const show = (next) => {
    place = next.map((index, axis) => clamp(Math.floor(index), 0, size[axis] - 1));
    readout.textContent = read(...place);
  };
  const onpointermove = (event) => {
    const box = plot.getBoundingClientRect();
    show(placeAt((event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width));
  };
  const onkeydown = (event) => {
    const move = moveOf(event);
    if (move) event.preventDefault(), show(place.map((index, axis) => index + move[axis]));
  };
  filled(plot, { tabindex: 0, role: "img", "aria-label": caption[0], onpointermove, onkeydown, onpointerleave: () => show(start) }, []);
  show(start);
  return html("figure", {}, html("figcaption", {}, caption[0], html("span", { class: "dim" }, ` ${caption[1] ?? ""}`)), plot, readout);
}

/** A plot of `count` columns, with labels at the ends of its axes. `marks` draws, given the x of a column's middle. */
function chart(caption, { count, across, upward, start, read, marks }) {
  const { width, height, left, right, top, bottom } = PLOT;
  const x = (column) => left + ((column + 0.5) / count) * (right - left);
  const cursor = svg("line", { class: "cursor", y1: bottom, y2: bottom + 4 });
  const cut = (label) => (label.length > 24 ? `…${label.slice(-23)}` : label);
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}` },
    ...[top, bottom].map((y) => svg("line", { class: "axis", x1: left, x2: right, y1: y, y2: y })),
    svg("text", { x: left - 4, y: bottom + 3, "text-anchor": "end" }, upward[0]),
    svg("text", { x: left - 4, y: top + 3, "text-anchor": "end" }, upward[1]),
    svg("text", { x: left, y: height - 2 }, cut(across[0])),
    svg("text", { x: right, y: height - 2, "text-anchor": "end" }, cut(across[1])),
    ...marks(x, (fraction) => bottom - fraction * (bottom - top)),
    cursor,
  );
  return readable(caption, plot, {
    size: [1, count],
    start: [0, start],
    read: (_, column) => (filled(cursor, { x1: x(column), x2: x(column) }, []), read(column)),
    placeAt: (_, fraction) => [0, ((fraction * width - left) / (right - left)) * count],
  });
}

/** The bars are logarithmic, so that a single value far out has one. */
function histogram({ of, range, histogram: counts }) {
  const [[min, max], [, tallest]] = [range.map(numeric), extent(counts)];
  if (!tallest) return null;
  if (min === max && counts[0] === tallest) return html("p", {}, `Every finite value is ${short(min, 5)}.`);
  const edge = (bar) => short(min + (bar / counts.length) * (max - min));
  const width = (PLOT.right - PLOT.left) / counts.length;
  const bar = (x, y) => (count, place) => {
    const top = y(count && (0.06 + (0.94 * Math.log(count)) / Math.log(Math.max(tallest, 2))));
    return svg("rect", { class: "ink", x: x(place) - width / 2, y: top, width: width - 0.6, height: y(0) - top });
  };
  return chart(["Histogram", `of ${of}, log counts`], {
    count: counts.length,
    across: [short(min), short(max)],
    upward: ["1", short(tallest, 2)],
    start: counts.indexOf(tallest),
    read: (place) => `${counted(counts[place])} from ${edge(place)} to ${edge(place + 1)}`,
    marks: (x, y) => counts.map(bar(x, y)),
  });
}

/** `spoiled` says which places get a cross, and `event` which gets a line. */
function curve(caption, values, { labels, event, spoiled = () => false, start = event ?? values.length - 1 }) {
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return null;
  const [least, most] = extent(finite);
  const [leastPositive] = extent(finite.filter((value) => value > 0));
  const isLog = most / leastPositive > 100;
  const fraction = (value) => (isLog ? Math.max(0, Math.log(value / leastPositive) / Math.log(most / leastPositive)) : value / most || 0);
  const marks = (x, y) => {
    const points = values.map((value, place) => Number.isFinite(value) && [x(place), y(fraction(value))]);
    const path = points.map((point, place) => (point ? `${points[place - 1] ? "L" : "M"}${point}` : "")).join("");
    const dots = values.length > 60 ? [] : points.filter(Boolean);
    const stride = Math.ceil(values.length / 40);
    const crosses = values.map((_, place) => place).filter((place) => spoiled(place) && (place % stride === 0 || !spoiled(place - 1)));
    return [
      event != null && svg("line", { class: "event", x1: x(event), x2: x(event), y1: y(0), y2: y(1) }),
      svg("path", { class: "line", d: path }),
      ...dots.map(([cx, cy]) => svg("circle", { class: "ink", cx, cy, r: 2.2 })),
      ...crosses.map((place) => svg("text", { class: "alarm", x: x(place), y: y(1) + 4, "text-anchor": "middle" }, "✕")),
    ];
  };
  return chart([caption, isLog ? "log scale" : ""], {
    count: values.length,
    across: [labels[0], labels.at(-1)],
    upward: [short(isLog ? leastPositive : Math.min(least, 0), 2), short(most, 2)],
    start,
    read: (place) => `${short(values[place], 4)} at ${labels[place]}${spoiled(place) ? ", not all finite" : ""}`,
    marks,
  });
}

/** Each block shows its largest magnitude. A ring marks the largest of all, and a cross each that is not finite. */
function heatMap({ of, matrix, blocks: [height, width], magnitudes, levels }) {
  if (height * width < 2) return null;
  const [low, high] = magnitudes.map(numeric);
  const values = Array.from(atob(levels), (character) => {
    const [sign, level] = [character.charCodeAt(0) & 128 ? -1 : 1, character.charCodeAt(0) & 127];
    return level === 127 ? NaN : level && sign * low * (high / low) ** ((level - 1) / 125);
  });
  const sizes = values.map(Math.abs);
  const [least, most] = extent(sizes.filter(Number.isFinite));
  const spoiled = sizes.flatMap((size, block) => (Number.isNaN(size) ? [block] : []));
  const peak = spoiled[0] ?? sizes.indexOf(most);

  const canvas = html("canvas", { width: 680, height: clamp(Math.round((680 * matrix[0]) / matrix[1]), height > 1 ? 200 : 56, 400) });
  const [context, ramp] = [canvas.getContext("2d"), currentRamp()];
  const x = (column) => Math.round((column * canvas.width) / width);
  const y = (row) => Math.round((row * canvas.height) / height);
  const at = (block) => [Math.floor(block / width), block % width];
  sizes.forEach((size, block) => {
    const [row, column] = at(block);
    context.fillStyle = Number.isNaN(size) ? themeColour("alarm") : ramp(most > least ? (size - least) / (most - least) : 0);
    context.fillRect(x(column), y(row), x(column + 1) - x(column), y(row + 1) - y(row));
  });
  const marked = spoiled.length ? spoiled.filter((_, nth) => nth % Math.ceil(spoiled.length / 60) === 0) : most > least ? [peak] : [];
  for (const [colour, lineWidth] of [["page", 8], ["alarm", 4]]) {
    Object.assign(context, { strokeStyle: themeColour(colour), lineWidth, lineCap: "round" });
    for (const [row, column] of marked.map(at)) {
      const middle = `M${x(column + 0.5)},${y(row + 0.5)}`;
      context.stroke(new Path2D(middle + (spoiled.length ? "m-9,-9l18,18m0,-18l-18,18" : "m-18,0a18,18 0 1 0 36,0a18,18 0 1 0 -36,0")));
    }
  }

  const covered = (block, axis, count) => {
    const [start, end] = [block, block + 1].map((edge) => Math.ceil((edge * matrix[axis]) / count));
    return end - start > 1 ? `${start}:${end}` : start;
  };
  const read = (row, column) => {
    const value = values[row * width + column];
    const index = [covered(row, 0, height), covered(column, 1, width)].slice(matrix[0] > 1 ? 0 : 1).join(", ");
    return `[${index}] ${Number.isNaN(value) ? "is not all finite" : `peaks at about ${short(value, 2)}`}`;
  };
  return readable(["Heat map", `of ${of}, magnitudes ${short(least, 2)} to ${short(most, 2)}`], canvas, {
    size: [height, width],
    start: at(peak),
    read,
    placeAt: (down, across) => [down * height, across * width],
  });
}
