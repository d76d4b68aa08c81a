// Search, filters and the list of tests.

const TESTS_PER_PAGE = 50;
// More choices than this make a menu useless; search and links still reach every value.
const MENU_LIMIT = 500;
const ORDERS = new Map([
  ["", ["Worst first", (a, b) => a.rank - b.rank]],
  ["time", ["Slowest first", (a, b) => secondsOf(b) - secondsOf(a)]],
  ["name", ["By name", (a, b) => (a.id > b.id) - (a.id < b.id)]],
]);

const BADGES = new Map([
  ["new", "new"],
  ["already-failing", "already failing"],
  ["known-flaky", "known flaky"],
]);

const headlineOf = (test) =>
  test.headline ?? test.attempts.at(-1)?.message.split("\n", 1)[0].slice(0, 200);

function testRow(test) {
  const badges = [
    BADGES.get(test.history),
    test.advised && "advisory",
    test.missing_operators?.length && "missing operator",
  ]
    .filter(Boolean)
    .map((text) => el("span", { class: text === "new" ? "new" : "known" }, text));
  return el(
    "tr",
    {},
    el("td", {}, mark(marks[test.rank]), ` ${test.outcome} `, badges),
    el(
      "td",
      {},
      el("a", { class: "code", href: linkToTest(test) }, test.id.slice(0, 1000) || "(no name)"),
      el("p", { class: "quiet" }, headlineOf(test) || test.reason),
    ),
    el("td", {}, test.backend && test.environment),
    el("td", {}, test.recent && strip(test.recent)),
    el("td", { class: "quiet" }, test.attempts.length && duration(secondsOf(test))),
  );
}

function menu(name, label, options) {
  const onchange = (event) => change({ [name]: event.target.value, picked: null });
  const items = options.map(([value, text]) => el("option", { value }, text));
  return el("select", { name, "aria-label": label, onchange }, items);
}

function facetMenu(name) {
  const values = new Set();
  const valueOf = FACETS[name];
  for (const test of tests) values.add(valueOf(test) || undefined);
  const sorted = [...values].filter(Boolean).sort().slice(0, MENU_LIMIT);
  const label = name === "environment" ? "backend" : name;
  const select = menu(name, label, [
    ["", `Any ${label}`],
    ...sorted.map((value) => [value, value]),
  ]);
  select.hidden = values.size < 2;
  return select;
}

function syncFilters(view) {
  $("#filters input").value = view.q ?? "";
  for (const select of document.querySelectorAll("#filters select")) {
    const value = view[select.name] ?? "";
    if (![...select.options].some((option) => option.value === value)) {
      select.append(el("option", { value }, value));
    }
    select.value = value;
    select.classList.toggle("active", Boolean(value));
  }
  const title = groups.get(view.group)?.title;
  $("#group").hidden = !title;
  $("#group").textContent = printable(`Within one group: ${title}`);
}

async function drawList() {
  if (currentView().q) await indexForSearch();
  const view = currentView();
  const [, compare] = ORDERS.get(view.order) ?? ORDERS.get("");
  const found = testsIn(view).toSorted(compare);
  const elsewhere = view.q?.trim() ? testsIn({ q: view.q }).length - found.length : 0;
  if (elsewhere && !found.length && view.picked) {
    searchAll({ replace: true });
    return drawList();
  }
  syncFilters(view);
  paginate($("#list tbody"), $("#more-tests"), found, TESTS_PER_PAGE, testRow);
  $("#matches").textContent = `${number(found.length)} of ${number(tests.length)}`;
  $("#elsewhere").hidden = !elsewhere;
  $("#elsewhere span").textContent = `The filters hide ${number(elsewhere)} of the matches.`;
}

function searchAll(options) {
  const { q, order } = currentView();
  show({ q, order }, options);
}

async function openFirstMatch(event) {
  event.preventDefault();
  await drawList();
  $("#list tbody a")?.click();
}

function setUpList() {
  $("#tests").hidden = !tests.length;
  $("#filters").append(
    ...Object.keys(FACETS).map(facetMenu),
    menu(
      "order",
      "order",
      [...ORDERS].map(([value, [text]]) => [value, text]),
    ),
    el("button", { type: "button", onclick: () => show({}) }, "Clear"),
  );
  $("#filters").addEventListener("submit", openFirstMatch);
  $("#elsewhere button").addEventListener("click", () => searchAll());
  $("#filters input").addEventListener("input", (event) => {
    change({ q: event.target.value }, { replace: true });
  });
  watch([...FILTERS, "q", "order"], drawList);
}
