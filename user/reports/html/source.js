// One file: its functions, its source with the state of each line, and details of one line.

const KEYWORDS = "auto bool break case catch char class const constexpr continue default defer " +
  "delete do double else enum extern false float fn for func go goto if impl import inline int " +
  "let long loop match mut namespace new nullptr package private protected pub public range " +
  "return self short signed sizeof static struct switch template this throw trait true try " +
  "typedef typename union unsafe unsigned use using var virtual void volatile while";
const TOKENS = new RegExp([
  /(?<comment>\/\/.*|\/\*.*?(?:\*\/|$))/.source,
  /(?<string>"(?:\\.|[^"\\])*"|'(?:\\.[^']{0,8}|[^'\\])')/.source,
  `(?<keyword>^\\s*#\\s*[a-z]+|\\b(?:${KEYWORDS.replaceAll(" ", "|")})\\b)`,
  /(?<number>\b\d[\w.]*)/.source,
].join("|"), "g");
const LONGEST_COLOURED_LINE = 2000;
const MOST_TESTS_SHOWN = 60;
const MOST_EDGE_MARKS = 6;

// Splits a line into [class, text] pairs, and says whether it ends inside a comment.
function tokenize(text, inComment) {
  const source = inComment ? `/*${text}` : text;
  const pieces = [];
  let end = 0;
  let open = false;
  for (const match of text.length > LONGEST_COLOURED_LINE ? [] : source.matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find(name => match.groups[name]);
    pieces.push(["", source.slice(end, match.index)], [kind, match[0]]);
    end = match.index + match[0].length;
    open = match[0].startsWith("/*") && !match[0].slice(2).endsWith("*/");
  }
  pieces.push(["", source.slice(end)]);
  if (inComment) {
    const first = pieces.find(piece => piece[1]);
    first[1] = first[1].slice(2);
  }
  return { pieces, open };
}

// Only the nearest line above with a comment's start or end can put a line inside a comment.
function startsInComment(lines, index) {
  for (let above = index - 1; above >= 0 && above > index - 1000; above--) {
    const closes = lines[above].lastIndexOf("*/");
    if (lines[above].lastIndexOf("/*") > closes) return tokenize(lines[above].slice(closes + 1), false).open;
    if (closes >= 0) break;
  }
  return false;
}

const edgesOf = line => line?.branches?.flat() ?? [];
const missesBranch = line => line.state === "hit" && edgesOf(line).some(edge => edge.state === "not_hit");

// A mark for each edge, or a fraction where there are too many.
function branchCell(line) {
  const edges = edgesOf(line);
  const count = state => edges.filter(edge => edge.state === state).length;
  const mark = edge => element("span", `edge ${edge.state}`);
  const cell = edges.length > MOST_EDGE_MARKS
    ? element("span", "branches", mark({ state: STATES.toReversed().find(count) }), `${count("hit")}/${edges.length}`)
    : element("span", "branches", ...(line?.branches ?? []).map(branch => element("span", "", ...branch.map(mark))));
  if (edges.length) cell.title = STATES.filter(count).map(state => `${count(state)} ${stateName(state)}`).join(", ");
  return cell;
}

function describe(subject, noun) {
  const rest = subject.reason ? ` because ${report.reasons[subject.reason]}` : subject.count ? ` ${times(subject, noun)}` : "";
  return [element("span", `key ${subject.state}`, stateName(subject.state)), rest];
}

class FileView {
  constructor() {
    this.source = new VirtualList(byId("source"), 20, index => this.makeLine(index));
    this.functions = new VirtualList(byId("functions"), 24, index => this.makeFunction(index));
    this.filesByRecordedPath = new Map(report.files.map(file => [file.recorded_path, file]));
    byId("next").onclick = this.keys().n;
    byId("previous").onclick = this.keys().p;
    byId("next-unobserved").onclick = this.keys().u;
    byId("next-branch").onclick = this.keys().b;
    byId("next-busiest").onclick = this.keys().h;
    byId("map").onclick = event => this.go(this.numbers[Math.floor(event.offsetY / this.mapScale)] ?? this.numbers.at(-1));
    new ResizeObserver(() => this.drawMap()).observe(byId("text"));
  }

  show(file, line) {
    if (file !== this.file) this.load(file);
    this.select(line);
  }

  load(file) {
    const text = byId(`text-${report.files.indexOf(file)}`);
    this.file = file;
    this.text = text ? JSON.parse(text.textContent).join("").split("\n").slice(0, -1) : [];
    this.lines = new Map(file.lines.map(line => [line.line, line]));
    // The rows are the lines of the text, then any recorded lines beyond its end.
    this.numbers = this.text.map((_, index) => index + 1)
      .concat(file.lines.map(line => line.line).filter(number => number > this.text.length));
    this.starts = Object.fromEntries(STATES.map(state => [state, file.lines
      .filter((line, index) => line.state === state && file.lines[index - 1]?.state !== state)
      .map(line => line.line)]));
    this.starts.branch = file.lines.filter(missesBranch).map(line => line.line);
    this.busiest = file.lines.filter(line => line.count).sort((one, other) => other.count - one.count).map(line => line.line);
    this.hasBranches = total(file.totals.branches) > 0;
    byId("branch-key").hidden = !this.hasBranches;
    byId("next-branch").hidden = !this.starts.branch.length;
    byId("next-busiest").hidden = !this.busiest.length;
    byId("next").disabled = byId("previous").disabled = !this.starts.not_hit.length;
    byId("next-unobserved").hidden = !this.starts.unobserved.length;
    byId("file-totals").replaceChildren(card(file.lines.length ? "Lines" : "Functions", measured(file.totals)));
    if (this.hasBranches) byId("file-totals").append(card("Branches", file.totals.branches));
    this.showBanner();
    this.source.box.scrollTop = this.functions.box.scrollTop = 0;
    this.source.reset(this.numbers.length);
    this.functions.reset(file.functions.length);
    this.drawMap();
  }

  showBanner() {
    const remedy = "so only line numbers are shown. Point --source-root or --path-map at the source of this build.";
    const message = {
      missing: `This file was not found, ${remedy}`,
      changed: `This file has changed since it was recorded, ${remedy}`,
      none: "These functions have no debug information, so there is no source to show.",
      unverified: "The recording has no checksum of this file, so this text may not be what was compiled.",
    }[this.file.source] ?? (this.file.lines.length ? "" : "Only functions were recorded here, not lines.");
    byId("banner").hidden = !message;
    byId("banner").textContent = message;
  }

  makeLine(index) {
    const number = this.numbers[index];
    const line = this.lines.get(number);
    const { pieces } = tokenize(this.text[index] ?? "", index < this.text.length && startsInComment(this.text, index));
    const code = element("span", "code", ...pieces.map(([kind, text]) => (kind ? element("span", kind, text) : text)));
    const row = element("div", `line ${line?.state ?? ""}`, element("span", "margin", number, element("span", "sign")));
    if (this.busiest.length) row.append(heatCell(line, "time"));
    if (this.hasBranches) row.append(branchCell(line));
    row.append(code);
    row.classList.toggle("elsewhere", line?.state === "hit" && !chosenTest.ran(line));
    row.classList.toggle("current", number === this.current);
    row.onclick = () => getSelection().isCollapsed && this.go(number);
    return row;
  }

  makeFunction(index) {
    const item = this.file.functions[index];
    const row = link(this.file, item.line, element("span", `sign ${item.state}`),
      element("span", "title", item.title), element("span", "faint", watched(item.lines) ? percent(item.lines) : ""));
    if (busiest) row.append(heatCell(item, "call"));
    row.className = item === this.function ? "function current" : "function";
    row.title = item.title;
    row.onclick = event => {
      event.preventDefault();
      this.go(item.line, item);
    };
    return row;
  }

  drawMap() {
    if (!this.file) return;
    const canvas = byId("map");
    Object.assign(canvas, { width: this.busiest.length ? 30 : 14, height: byId("text").clientHeight });
    const pen = canvas.getContext("2d");
    const scale = (this.mapScale = Math.min(20, canvas.height / this.numbers.length));
    const style = getComputedStyle(canvas);
    // Each state has a lane of its own, so the map reads without colour too.
    for (const [state, colour, left, width] of [["hit", "--hit", 1, 3], ["unobserved", "--unobserved", 4, 3], ["not_hit", "--miss", 7, 6]]) {
      pen.fillStyle = style.getPropertyValue(colour);
      pen.beginPath();
      let drawn = -1;
      this.numbers.forEach((number, index) => {
        const top = Math.floor(index * scale);
        if (top !== drawn && this.lines.get(number)?.state === state) pen.rect(left, (drawn = top), width, Math.ceil(scale));
      });
      pen.fill();
    }
    const heats = new Map();
    this.numbers.forEach((number, index) => {
      const top = Math.floor(index * scale);
      heats.set(top, Math.max(heats.get(top) ?? 0, heatOf(this.lines.get(number))));
    });
    pen.fillStyle = style.getPropertyValue("--hot");
    for (const [top, heat] of heats) pen.fillRect(15, top, 14 * heat, Math.ceil(scale));
  }

  go(number, item) {
    history.replaceState(null, "", addressOf(this.file, number));
    this.select(number, item);
  }

  select(number, item) {
    const functions = this.file.functions;
    this.current = number;
    this.function = item ?? (number && functions.findLast(each => each.line <= number && number <= each.last_line));
    byId("detail").replaceChildren(...this.details(this.lines.get(number), this.function));
    this.functions.reveal(Math.max(0, functions.indexOf(this.function)), 0.3);
    this.source.reveal(Math.max(0, this.numbers.indexOf(number)), 0.3);
    const misses = this.starts.not_hit;
    const place = misses.indexOf(number) + 1;
    byId("position").textContent = place ? `miss ${formatNumber(place)} of ${formatNumber(misses.length)}` : "";
  }

  details(line, item) {
    const parts = [];
    const subject = line ?? item;
    if (!subject) return parts;
    parts.push(element("h2", "", line ? `Line ${line.line}` : item.title), element("p", "", ...describe(subject, line ? "time" : "call")));
    line?.branches?.forEach((branch, index) => parts.push(element("h2", "", `Branch ${index + 1}`), this.edgeList(branch)));
    const tests = report.test_sets[subject.test_set];
    if (tests) parts.push(element("h2", "", `Run by ${formatNumber(tests.length)} of ${formatNumber(report.tests.length)} tests`), this.testList(tests));
    if (item?.stack) parts.push(element("h2", "", `First call of ${item.title}`), this.stackList(item.stack));
    return parts;
  }

  edgeList(branch) {
    return element("div", "edges", ...branch.map(edge =>
      element("p", "", ...describe(edge, "time"), " ", edge.to ? link(this.file, edge.to, `→ line ${edge.to}`) : "")));
  }

  stackList(stack) {
    const list = element("ol", "stack");
    for (const frame of stack.frames) {
      const file = this.filesByRecordedPath.get(frame.path);
      const place = element("span", "faint", frame.path ? ` ${frame.path.split("/").pop()}:${frame.line}` : "");
      list.append(element("li", "", file ? link(file, frame.line, frame.function, place) : element("span", "", frame.function, place)));
    }
    if (stack.cut) list.append(element("li", "faint", "outer frames are missing"));
    return list;
  }

  testList(tests) {
    const buttons = tests.slice(0, MOST_TESTS_SHOWN).map(test => {
      const button = element("button", "", report.tests[test]);
      button.onclick = () => chooseTest(report.tests[test]);
      return button;
    });
    const more = tests.length - buttons.length;
    return element("div", "tests", ...buttons, more ? `and ${formatNumber(more)} more` : "");
  }

  // Goes to the start of the next run of lines in a state, and wraps around at the end.
  jump(state, forwards) {
    const starts = this.starts[state];
    const here = this.current || 0;
    const target = forwards ? starts.find(start => start > here) ?? starts[0] : starts.findLast(start => start < here) ?? starts.at(-1);
    if (target) this.go(target);
  }

  // Goes down the lines in order of count, and starts over after any other move.
  jumpToBusiest() {
    this.rank = this.busiest[this.rank] === this.current ? (this.rank + 1) % this.busiest.length : 0;
    if (this.busiest.length) this.go(this.busiest[this.rank]);
  }

  // The browser's own search sees only the rows in view, so the search box does that work.
  find(from) {
    const count = this.query ? this.text.length : 0;
    for (let step = 0; step < count; step++) {
      const index = (from + step) % count;
      if (this.text[index].toLowerCase().includes(this.query)) return this.go(index + 1);
    }
    byId("position").textContent = this.query ? "not found" : "";
  }

  search(text) {
    this.query = text.toLowerCase();
    this.find((this.current || 1) - 1);
  }

  submit() {
    this.find(this.current || 0);
  }

  refresh() {
    this.source.draw();
    this.drawMap();
  }

  keys() {
    return {
      n: () => this.jump("not_hit", true), p: () => this.jump("not_hit", false),
      u: () => this.jump("unobserved", true), b: () => this.jump("branch", true),
      h: () => this.jumpToBusiest(), Escape: () => (location.hash = ""),
    };
  }
}
