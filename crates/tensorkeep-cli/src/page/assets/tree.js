
// The tree of names, with repeated layers folded, and the search.

const MOST_CHILDREN = 200;
const OPEN_AT_FIRST = 45;
const tree = { top: [], lines: [] };

/** The dots inside `{0..11}` part nothing. */
const partsOf = (folded) => folded.match(/\{[\d.,…]+\}(?=\.|$)|[^.]+/g) ?? [folded];

function branchesOf(someRoles, depth) {
  const groups = new Map();
  for (const role of someRoles) {
    role.parts ??= partsOf(role.folded);
    // A tensor may have the name of a branch, and is then a line of its own.
    const key = depth + 1 < role.parts.length && depth < 32 ? role.parts[depth] : role;
    groups.has(key) ? groups.get(key).push(role) : groups.set(key, [role]);
  }
  return [...groups.values()].map((group) => {
    const [first] = group;
    if (group.length === 1) return roleNode(first, first.parts.slice(depth).join("."));
    let end = depth + 1;
    while (group.every(({ parts }) => end + 1 < parts.length && parts[end] === first.parts[end])) end++;
    return {
      label: first.parts.slice(depth, end).join("."),
      count: group.reduce((sum, role) => sum + role.count, 0),
      worst: group.map((role) => role.rows[0]).reduce((a, b) => (b.rank < a.rank ? b : a)),
      make: () => branchesOf(group, end),
    };
  });
}

function roleNode(role, label) {
  if (role.count === 1) return { label, row: role.rows[0], worst: role.rows[0] };
  const indexes = (row) => row.name.match(/(?<=^|\.)\d+(?=\.|$)/g)?.join(" · ") ?? row.name;
  const members = () => role.rows.toSorted((a, b) => naturally(a.name, b.name));
  const make = () => members().map((row) => ({ label: indexes(row), row, worst: row }));
  return { label, count: role.count, worst: role.rows[0], make, isRole: true };
}

/** A long list ends with a line that shows more of it. */
function paged(nodes) {
  if (nodes.length <= MOST_CHILDREN) return nodes;
  const rest = nodes.slice(MOST_CHILDREN);
  return [...nodes.slice(0, MOST_CHILDREN), { label: `${counted(rest.length)} more…`, rest }];
}

const childrenOf = (node) => (node.children ??= paged(node.make()));

function drawTree(focusAt) {
  tree.lines = [];
  const add = (nodes, depth) => {
    for (const node of nodes) {
      tree.lines.push({ node, depth, siblings: nodes });
      if (node.isOpen) add(childrenOf(node), depth + 1);
    }
  };
  add(tree.top, 0);
  const items = tree.lines.map(({ node, depth }, at) => {
    const expanded = node.make && Boolean(node.isOpen);
    const item = html(
      "div",
      { role: "treeitem", tabindex: -1, title: node.row?.name, "aria-level": depth + 1, "aria-expanded": expanded },
      node.label,
      node.count && html("span", { class: "dim" }, counted(node.count)),
      node.worst && !node.isOpen && html("b", { class: "alarm" }, signOf(node.worst)),
    );
    item.style.paddingLeft = `${4 + 12 * depth}px`;
    item.addEventListener("click", () => activate(at));
    return item;
  });
  byId("tree").replaceChildren(...items);
  markTree();
  makeTabStop(byId("tree"), items[0]);
  if (focusAt !== undefined) focusLine(focusAt);
}

function markTree() {
  tree.lines.forEach(({ node }, at) => {
    const holdsChosen = node.row ? node.row === chosen : node.isRole && !node.isOpen && node.worst.role === chosen?.role;
    byId("tree").children[at].setAttribute("aria-selected", Boolean(holdsChosen));
  });
}

function focusLine(at) {
  const item = byId("tree").children[at];
  if (!item) return;
  makeTabStop(byId("tree"), item);
  item.focus();
  if (tree.lines[at].node.row) choose(tree.lines[at].node.row);
}

function activate(at) {
  const { node, siblings } = tree.lines[at];
  if (node.row) return focusLine(at);
  if (node.rest) siblings.splice(-1, 1, ...paged(node.rest));
  else node.isOpen = !node.isOpen;
  drawTree(at);
}

function onTreeKey(event) {
  const at = [...byId("tree").children].indexOf(event.target);
  if (at < 0) return;
  const { node, depth } = tree.lines[at];
  const parent = () => tree.lines.findLastIndex((line, other) => other < at && line.depth < depth);
  const action = {
    ArrowDown: () => focusLine(at + 1),
    ArrowUp: () => (at > 0 ? focusLine(at - 1) : byId("search").focus()),
    ArrowRight: () => (node.isOpen ? focusLine(at + 1) : activate(at)),
    ArrowLeft: () => (node.isOpen ? activate(at) : focusLine(parent())),
    Home: () => focusLine(0),
    End: () => focusLine(tree.lines.length - 1),
    Enter: () => activate(at),
    " ": () => activate(at),
  }[event.key];
  if (action) event.preventDefault(), action();
}

function search() {
  const words = byId("search").value.toLowerCase().split(" ").filter(Boolean);
  const omitted = page.total - rows.length;
  let status = omitted ? `${counted(omitted)} unremarkable tensors are only counted` : "";
  if (words.length) {
    const matches = (row) => words.every((word) => (row.text ??= `${row.name} ${row.about}`.toLowerCase()).includes(word));
    const found = rows.filter(matches);
    tree.top = paged(found.map((row) => ({ label: row.name, row, worst: row })));
    status = [`${counted(found.length)} found`, status].filter(Boolean).join("; ");
  } else {
    tree.top = paged(branchesOf(inOrder(roles), 0));
    let lines = tree.top.length;
    for (const queue = [...tree.top]; queue.length; ) {
      const node = queue.shift();
      if (!node.make || node.isRole || lines + childrenOf(node).length > OPEN_AT_FIRST) continue;
      node.isOpen = true;
      lines += node.children.length;
      queue.push(...node.children);
    }
  }
  byId("matches").textContent = status;
  byId("matches").hidden = !status;
  drawTree();
}
