// The overview: totals, notes, and the tree of folders, files and functions.

const MOST_FILES_UNFOLDED = 500;
const emptyTally = () => ({ hit: 0, not_hit: 0, unobserved: 0 });

function folderNode(name) {
  const totals = { lines: emptyTally(), functions: emptyTally(), branches: emptyTally() };
  return { kind: "folder", name, totals, children: [], folders: new Map(), open: report.files.length <= MOST_FILES_UNFOLDED };
}

function functionNode(file, item) {
  const totals = { lines: item.lines, functions: { ...emptyTally(), [item.state]: 1 }, branches: item.branches ?? emptyTally() };
  return { kind: "function", name: item.title, totals, file, item, hottest: item, children: [] };
}

function addFile(root, file) {
  const parts = file.name.split("/");
  const name = parts.pop();
  const counted = file.lines.length ? file.lines : file.functions;
  const most = highestCount(counted);
  const hottest = counted.find(item => item.count === most);
  let folder = root;
  for (const part of parts) {
    if (!folder.folders.has(part)) {
      folder.folders.set(part, folderNode(`${part}/`));
      folder.children.push(folder.folders.get(part));
    }
    folder = folder.folders.get(part);
    if (most > (folder.hottest?.count ?? 0)) folder.hottest = hottest;
    for (const kind of Object.keys(folder.totals))
      for (const state of STATES) folder.totals[kind][state] += file.totals[kind][state];
  }
  const children = file.functions.map(item => functionNode(file, item));
  folder.children.push({ kind: "file", name, totals: file.totals, file, hottest, children, open: report.files.length === 1 });
}

// A folder that holds only another folder shares its row.
function joinFolders(parent) {
  for (const folder of parent.folders.values()) {
    while (folder.children.length === 1 && folder.folders.size === 1) {
      const [only] = folder.children;
      Object.assign(folder, only, { name: folder.name + only.name });
    }
    joinFolders(folder);
  }
}

const compareNames = new Intl.Collator("en", { numeric: true }).compare;

// `direction` is that of the first click: whatever needs attention comes first. A narrow window
// has no room for the `extra` ones.
const COLUMNS = [
  { title: "Name", direction: 1, cell: nameCell },
  { title: "", width: 100, cell: node => bar(measured(node.totals)) },
  { title: "Covered", width: 75, direction: 1, key: node => share(measured(node.totals)), cell: node => percent(measured(node.totals)) },
  { title: "Lines hit", width: 150, extra: true, direction: -1, key: node => node.totals.lines.hit, cell: node => fractionCell(node.totals.lines) },
  { title: "Not hit", width: 80, extra: true, direction: -1, key: node => measured(node.totals).not_hit, cell: node => countCell(node, "not_hit") },
  { title: "Functions hit", width: 125, direction: 1, key: node => share(node.totals.functions), cell: functionsCell },
  total(report.totals.branches) > 0 &&
    { title: "Branches hit", width: 145, extra: true, direction: 1, key: node => share(node.totals.branches), cell: node => fractionCell(node.totals.branches) },
  { title: "Unobserved", width: 105, extra: true, direction: -1, key: node => measured(node.totals).unobserved, cell: node => countCell(node, "unobserved") },
  busiest > 0 &&
    { title: "Runs", width: 85, direction: -1, key: node => node.hottest?.count ?? 0, cell: node => heatCell(node.hottest, node.item ? "call" : "time") },
].filter(Boolean);

function fractionCell(tally) {
  return element("span", "faint", fraction(tally));
}

function nameCell(node) {
  const cell = element("span", "", element("span", node.item ? `fold sign ${node.item.state}` : "fold"));
  cell.append(node.file ? link(node.file, node.item?.line, node.item ? element("code", "", node.name) : node.name) : node.name);
  const warning = { missing: "source missing", changed: "source changed", none: "no source" }[node.file?.source];
  if (warning && !node.item) cell.append(element("span", "tag", warning));
  cell.title = node.name;
  return cell;
}

function countCell(node, state) {
  const count = measured(node.totals)[state];
  return count ? formatNumber(count) : "";
}

function functionsCell(node) {
  return element("span", "faint", node.item ? stateName(node.item.state) : fraction(node.totals.functions));
}

class Overview {
  constructor() {
    Object.assign(this, { root: folderNode(""), rows: [], current: -1, query: "", column: COLUMNS[0], direction: 1 });
    report.files.forEach(file => addFile(this.root, file));
    joinFolders(this.root);
    this.list = new VirtualList(byId("tree"), 30, index => this.makeRow(index));
    const widths = columns => ["minmax(0, 1fr)", ...columns.slice(1).map(column => `${column.width}px`)].join(" ");
    byId("overview").style.setProperty("--all-columns", widths(COLUMNS));
    byId("overview").style.setProperty("--few-columns", widths(COLUMNS.filter(column => !column.extra)));
    this.showTotals();
    this.showNotes();
  }

  showTotals() {
    const { lines, functions, branches } = report.totals;
    const fromStart = report.processes.some(process => process.from_start);
    if (total(lines)) byId("cards").append(card(report.changed_lines_only ? "Changed lines" : "Lines", lines));
    byId("cards").append(card("Functions", functions));
    if (total(branches)) byId("cards").append(card("Branches", branches));
    byId("cards").append(element("div", "card",
      element("h2", "", "Watched"), element("p", "", JSON.parse(byId("time-watched").textContent)),
      element("p", "faint", `until ${new Date(report.ended).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`),
      element("p", "faint", fromStart ? "Start-up is included." : "Attached after start-up, so that code is not hit.")));
  }

  showNotes() {
    const gaps = new Set(report.gaps.map(gap => `Gap: ${gap.cause}`));
    const notes = [...report.caveats, ...gaps, ...report.notes];
    if (!report.finished) notes.unshift("This is a checkpoint: the recording had not finished.");
    const box = byId("notes");
    box.hidden = !notes.length;
    box.open = !report.finished || report.caveats.length > 0;
    box.firstChild.append(notes.length === 1 ? "1 note" : `${notes.length} notes`);
    for (const note of notes) box.lastChild.append(element("li", "", note));
  }

  showColumns() {
    byId("columns").replaceChildren(...COLUMNS.map(column => {
      const heading = element(column.title ? "button" : "span", column.extra ? "extra" : "", column.title);
      heading.setAttribute("role", "columnheader");
      if (column === this.column) heading.setAttribute("aria-sort", this.direction > 0 ? "ascending" : "descending");
      if (column.title) heading.onclick = () => this.sortBy(column);
      return heading;
    }));
  }

  sortBy(column) {
    this.direction = column === this.column ? -this.direction : column.direction;
    this.column = column;
    this.refresh();
  }

  sorted(nodes) {
    const key = this.column.key;
    const byName = (one, other) => (other.kind === "folder") - (one.kind === "folder") || compareNames(one.name, other.name);
    const compare = key ? (one, other) => key(one) - key(other) : byName;
    return [...nodes].sort((one, other) => this.direction * compare(one, other) || byName(one, other));
  }

  // A search opens the way to each match. Below a match, everything shows as usual.
  collect(rows, parent, depth, path, matched) {
    const filtering = !matched || chosenTest.sets;
    for (const node of this.sorted(parent.children.filter(child => !filtering || this.isWanted(child, path, matched)))) {
      const matches = matched || this.matches(node, path);
      const open = node.open || !matches;
      rows.push({ node, depth, open });
      if (open) this.collect(rows, node, depth + 1, path + node.name, matches);
    }
    return rows;
  }

  matches(node, path) {
    return (node.item ? node.name : path + node.name).toLowerCase().includes(this.query);
  }

  isWanted(node, path, matched) {
    const matches = matched || this.matches(node, path);
    if (node.item) return matches && chosenTest.ran(node.item);
    return (matches && !chosenTest.sets) || node.children.some(child => this.isWanted(child, path + node.name, matches));
  }

  refresh() {
    this.rows = this.collect([], this.root, 0, "", !this.query);
    this.showColumns();
    byId("no-match").hidden = this.rows.length > 0;
    this.list.reset(this.rows.length);
  }

  makeRow(index) {
    const { node, depth, open } = this.rows[index];
    const cells = COLUMNS.map(column => element("div", column.extra ? "extra" : "", column.cell(node)));
    cells.forEach(cell => cell.setAttribute("role", "gridcell"));
    cells[0].style.paddingLeft = `${depth * 18}px`;
    const row = element("div", `tree-row ${node.kind}-row${index === this.current ? " current" : ""}`, ...cells);
    row.setAttribute("role", "row");
    row.setAttribute("aria-level", depth + 1);
    if (node.children.length) row.setAttribute("aria-expanded", open);
    row.onclick = event => {
      this.current = index;
      if (event.target.closest("a")) return;
      if (event.target.matches(".fold") && !node.item) this.fold(!node.open);
      else this.open();
    };
    return row;
  }

  fold(open) {
    if (this.rows[this.current]) this.rows[this.current].node.open = open;
    this.refresh();
  }

  open() {
    const node = this.rows[this.current]?.node;
    if (node?.file) location.hash = addressOf(node.file, node.item?.line);
    else if (node) this.fold(!node.open);
  }

  move(step) {
    this.current = Math.max(0, Math.min(this.rows.length - 1, this.current + step));
    this.list.reveal(this.current);
  }

  search(text) {
    this.query = text.trim().toLowerCase();
    this.current = -1;
    this.list.box.scrollTop = 0;
    this.refresh();
  }

  // Enter in the search box goes to the first match.
  submit() {
    this.current = this.rows.findIndex(({ node }) => node.file && this.matches(node, node.item ? "" : node.file.name));
    this.open();
  }

  keys() {
    return {
      ArrowDown: () => this.move(1), ArrowUp: () => this.move(-1), j: () => this.move(1), k: () => this.move(-1),
      ArrowRight: () => this.fold(true), ArrowLeft: () => this.fold(false), Enter: () => this.open(),
    };
  }
}
