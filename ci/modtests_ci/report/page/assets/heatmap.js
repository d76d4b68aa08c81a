// The backend × dtype table, and the module × check heat map of the part chosen there.

const MODULES_PER_PAGE = 200;
/** Marks of a lower rank need attention. */
const URGENT = rankOf.get("xfailed");

/** For a cell of many tests: an outcome that needs attention, or else the commonest. */
const tellingRank = (tally) =>
  worstRank(tally) < URGENT ? worstRank(tally) : tally.indexOf(Math.max(...tally));

/** Tallies by row and then by column. A test that lacks either is left out. */
function crossTally(found, rowOf, columnOf) {
  const rows = new Map();
  const newRow = () => new Map();
  for (const test of found) {
    const row = rowOf(test);
    const column = columnOf(test);
    if (row === undefined || column === undefined) continue;
    entry(entry(rows, row, newRow), column, newTally)[test.rank]++;
  }
  return rows;
}

function setUpGrid() {
  const rows = crossTally(tests, FACETS.environment, (test) => test.axes.dtype ?? "");
  const choices = [];

  function choice(environment, dtype, label, attributes = {}) {
    // No filter picks the tests without a dtype, so their column chooses the whole backend.
    const chosen = { environment, dtype };
    const act = $("#map").hidden ? showList : (view) => show({ ...view, picked: 1 });
    const button = el("button", { ...attributes, onclick: () => act(chosen) }, label);
    if (dtype !== "") choices.push([button, linkTo(chosen)]);
    return button;
  }

  function cell(environment, dtype) {
    const tally = rows.get(environment).get(dtype);
    if (!tally) return el("td", {});
    const rank = tellingRank(tally);
    const missing = marks[rank] === "failed" && tally[rankOf.get("missing")];
    const label = [
      number(tally[rank]) + (rank < URGENT ? ` of ${number(totalOf(tally))}` : ""),
      marks[rank] === "missing" && " missing",
      missing && el("span", { "data-outcome": "missing" }, ` ${number(missing)} missing`),
    ];
    const title = `${environment} ${dtype}: ${phraseOf(tally)}`;
    const attributes = { "data-outcome": marks[rank], title, "aria-label": title };
    return el("td", {}, choice(environment, dtype, label, attributes));
  }

  const heads = run.dtypes.map(([dtype, name]) => el("th", {}, choice(null, dtype, name)));
  $("#grid").append(el("tr", {}, el("th", {}, choice(null, null, "all")), heads));
  for (const [, , environment] of run.environments) {
    const head = el("th", { scope: "row" }, choice(environment, null, environment));
    $("#grid").append(
      el(
        "tr",
        {},
        head,
        run.dtypes.map(([dtype]) => cell(environment, dtype)),
      ),
    );
  }
  watch(["environment", "dtype"], (view) => {
    for (const [button, link] of choices) button.ariaPressed = link === linkTo(view);
  });
}

function heatCell(tally, view) {
  if (!tally) return el("td", {});
  const rank = worstRank(tally);
  const title = `${view.module} ${view.check}: ${phraseOf(tally)}`;
  const onclick = () => showList(view);
  const attributes = { class: "mark", "data-outcome": marks[rank], tabindex: -1, onclick };
  const button = el("button", { ...attributes, title, "aria-label": title });
  button.dataset.view = linkTo(view);
  if (rank < URGENT && tally[rank] > 1) button.append(number(tally[rank]));
  button.classList.toggle("few", tally[rank] * 2 < totalOf(tally));
  return el("td", {}, button);
}

/** The rows' names. Those that need attention come first, worst first; the rest by name. */
function worstFirst(rows) {
  const urgent = marks.slice(0, URGENT);
  const weighed = [...rows].map(([name, cells]) => {
    const tallies = [...cells.values()];
    return [name, urgent.map((_, rank) => tallies.reduce((sum, tally) => sum + tally[rank], 0))];
  });
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  weighed.sort(([a, x], [b, y]) => y.map((n, i) => n - x[i]).find(Boolean) ?? byName(a, b));
  return weighed.map(([name]) => name);
}

function drawHeatMap(view) {
  const found = testsIn(view);
  const rows = crossTally(found, FACETS.module, FACETS.check);
  const checks = worstFirst(crossTally(found, FACETS.check, FACETS.module));
  const heads = checks.map((title) => el("th", { scope: "col", title }, el("span", {}, title)));
  const body = el("tbody", {});
  paginate(body, $("#more-modules"), worstFirst(rows), MODULES_PER_PAGE, (module) => {
    const cells = checks.map((check) =>
      heatCell(rows.get(module).get(check), { ...view, module, check }),
    );
    return el("tr", {}, el("th", { scope: "row", title: module }, module), cells);
  });
  body.querySelector("button")?.setAttribute("tabindex", 0);
  $("#heatmap").replaceChildren(el("thead", {}, el("tr", {}, el("td", {}), heads)), body);
  $("#heatmap").style.setProperty("--columns", checks.length);
  const scope = `${view.environment ?? "all backends"}, ${view.dtype ?? "all dtypes"}`;
  $("#map-scope").textContent = printable(`${scope}; ${number(rows.size)} modules, worst first`);
}

/** Marks the cell whose tests are listed, and brings it into the heat map's own view. */
function markChosenCell(view) {
  $("#heatmap [aria-current]")?.removeAttribute("aria-current");
  if (!view.module || !view.check) return;
  const find = () =>
    [...$("#heatmap").querySelectorAll("button")].find((each) => each.dataset.view === linkTo(view));
  while (!find() && !$("#more-modules").hidden) $("#more-modules").click();
  const cell = find();
  if (!cell) return;
  cell.setAttribute("aria-current", true);
  const { scrollX, scrollY } = window;
  cell.scrollIntoView({ block: "nearest", inline: "nearest" });
  scrollTo(scrollX, scrollY);
}

/** The heat map is one tab stop; arrow keys move within it, over the empty cells. */
function moveInHeatMap(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[
    event.key
  ];
  if (!step || event.altKey) return;
  event.preventDefault();
  let cell = event.target.closest("td");
  let next;
  while (cell && !next) {
    cell = $("#heatmap").rows[cell.parentNode.rowIndex + step[0]]?.cells[cell.cellIndex + step[1]];
    next = cell?.querySelector("button");
  }
  if (!next) return;
  event.target.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
}

function setUpMatrix() {
  $("#map").hidden = !tests.some((test) => test.axes.module && test.axes.check);
  $("#matrix").hidden = $("#map").hidden && run.environments.length * run.dtypes.length < 2;
  if ($("#matrix").hidden) return;
  setUpGrid();
  $("#legend").append(
    ...marks.map((outcome) => el("span", {}, mark(outcome), ` ${outcome}`)),
  );
  if ($("#map").hidden) return;
  $("#heatmap").addEventListener("keydown", moveInHeatMap);
  watch(["environment", "dtype"], drawHeatMap);
  watch(["environment", "dtype", "module", "check"], markChosenCell);
}
