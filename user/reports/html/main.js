// Ties the views to the address, the keyboard and the controls in the header.

const overview = new Overview();
const fileView = new FileView();
const project = report.root.split("/").pop() || "Coverage";
let view = overview;

// The address is "#FILE" or "#FILE:LINE", with any colon in the name escaped.
function route() {
  const [name, line] = location.hash.slice(1).split(":");
  const file = report.files.find(each => addressOf(each) === `#${name}`);
  view = file ? fileView : overview;
  byId("overview").hidden = Boolean(file);
  byId("file").hidden = !file;
  const home = element("a", "", project);
  home.href = "#";
  byId("crumbs").replaceChildren(home, element("span", "faint", file ? "/" : "coverage"), element("span", "", file?.name ?? ""));
  document.title = `${file?.name ?? project} – coverage`;
  byId("search").placeholder = file ? "Find in this file" : "Search files and functions";
  byId("search").value = file ? "" : overview.query;
  if (file) fileView.show(file, Number(line));
  else overview.refresh();
  byId(file ? "source" : "tree").focus();
}

function chooseTest(name) {
  byId("test").value = name;
  chosenTest.choose(name);
  view.refresh();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  let action = event.key === "/" ? () => byId("search").select() : view.keys()[event.key];
  if (event.target.matches("input")) {
    const leave = () => byId(view === overview ? "tree" : "source").focus();
    action = event.target.id === "search" && { Enter: () => view.submit(), Escape: leave, ArrowDown: leave }[event.key];
  } else if (event.key === "Enter" && event.target.matches("a, button, summary")) {
    return;
  }
  if (!action) return;
  event.preventDefault();
  action();
}

function setDark(dark) {
  document.documentElement.classList.toggle("dark", dark);
  fileView.drawMap();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setDark(prefersDark.matches);
prefersDark.onchange = event => setDark(event.matches);
byId("theme").onclick = () => setDark(!document.documentElement.classList.contains("dark"));
byId("search").oninput = event => view.search(event.target.value);
byId("test").oninput = event => chooseTest(event.target.value);
byId("test").hidden = !report.tests.length;
for (const name of report.tests) byId("test-names").append(new Option(name, name));
addEventListener("keydown", onKey);
addEventListener("hashchange", route);
route();
