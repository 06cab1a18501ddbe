// The data, and the parts that both views are made of. Text enters the page only as text nodes.
"use strict";

const byId = id => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const STATES = ["hit", "not_hit", "unobserved"];
const formatNumber = new Intl.NumberFormat("en").format;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function link(file, line, ...children) {
  const made = element("a", "", ...children);
  made.href = addressOf(file, line);
  return made;
}

const addressOf = (file, line) => `#${encodeURIComponent(file.name).replaceAll("%2F", "/")}${line ? ":" + line : ""}`;
const stateName = state => state.replace("_", " ");
const watched = tally => tally.hit + tally.not_hit;
const total = tally => watched(tally) + tally.unobserved;

// Rounded down, so that 100% means all.
const share = tally => (watched(tally) ? Math.floor((tally.hit * 1000) / watched(tally)) / 10 : -1);
const percent = tally => (watched(tally) ? `${share(tally).toFixed(1)}%` : "–");
const fraction = tally => (watched(tally) ? `${formatNumber(tally.hit)} / ${formatNumber(watched(tally))}` : "");

// A recording without lines is measured in functions.
const measured = totals => (total(totals.lines) ? totals.lines : totals.functions);

const highestCount = items => items.reduce((most, item) => Math.max(most, item.count ?? 0), 0);
const busiest = Math.max(0, ...["lines", "functions"].map(kind => highestCount(report.files.flatMap(file => file[kind]))));
const compactNumber = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3, roundingMode: "trunc" }).format;
const times = (item, noun) => `${item.at_least ? "at least " : ""}${formatNumber(item.count)} ${noun}${item.count === 1 ? "" : "s"}`;

// From 0 to 1, on one logarithmic scale for the whole report.
const heatOf = item => (item?.count ? Math.log1p(item.count) / Math.log1p(busiest) : 0);

// Heat shows as the length of a bar as well as in its colour.
function heatCell(item, noun) {
  const cell = element("span", "heat");
  if (!item?.count) return cell;
  cell.append((item.at_least ? "≥" : "") + (item.count < 10000 ? item.count : compactNumber(item.count)));
  cell.style.setProperty("--heat", heatOf(item));
  cell.title = times(item, noun);
  return cell;
}

function bar(tally) {
  const parts = STATES.filter(state => tally[state]).map(state => {
    const part = element("span", state);
    part.style.flexGrow = tally[state];
    return part;
  });
  return element("div", "bar", ...parts);
}

function card(title, tally) {
  const rest = `${formatNumber(tally.not_hit)} not hit, ${formatNumber(tally.unobserved)} unobserved`;
  return element("div", "card", element("h2", "", title), element("strong", "", percent(tally)),
    element("span", "", fraction(tally)), bar(tally), element("p", "faint", rest));
}

// The test that the reader chose, if any.
const chosenTest = {
  sets: null,
  choose(name) {
    const test = report.tests.indexOf(name);
    this.sets = test < 0 ? null : report.test_sets.map(set => set.includes(test));
  },
  ran(item) {
    return !this.sets || this.sets[item.test_set] === true;
  },
};

// A list of rows of one height, of which only those in view exist.
class VirtualList {
  constructor(box, rowHeight, makeRow) {
    Object.assign(this, { box, rowHeight, makeRow, count: 0, drawn: "", content: element("div") });
    box.append(this.content);
    box.addEventListener("scroll", () => this.follow());
    new ResizeObserver(() => this.follow()).observe(box);
  }

  reset(count) {
    this.count = count;
    this.content.style.height = `${count * this.rowHeight}px`;
    this.content.style.paddingTop = 0;
    this.content.replaceChildren();
    this.draw();
  }

  // Rows come in batches, so that a short scroll keeps the reader's selection of text.
  window() {
    const batch = 50;
    const top = Math.floor(this.box.scrollTop / this.rowHeight / batch);
    const height = Math.ceil(this.box.clientHeight / this.rowHeight);
    return [Math.max(0, (top - 1) * batch), Math.min(this.count, (top + 2) * batch + height)];
  }

  follow() {
    if (String(this.window()) !== this.drawn) this.draw();
  }

  draw() {
    const [first, end] = this.window();
    const rows = [];
    for (let index = first; index < end; index++) rows.push(this.makeRow(index));
    this.drawn = String([first, end]);
    this.content.style.paddingTop = `${first * this.rowHeight}px`;
    this.content.replaceChildren(...rows);
  }

  // Scrolls only if the row is out of view, and then leaves `context` of the height above it.
  reveal(index, context) {
    const top = index * this.rowHeight;
    const room = this.box.clientHeight - this.rowHeight;
    if (top < this.box.scrollTop) this.box.scrollTop = top - room * (context ?? 0);
    else if (top > this.box.scrollTop + room * (1 - (context ?? 0) / 2)) this.box.scrollTop = top - room * (context ?? 1);
    this.draw();
  }
}
