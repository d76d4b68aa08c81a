// What is on show. It lives in the address, so a view can be linked to and Back works.

/** Each filter, and the value of a test that it is held against. */
const FACETS = {
  outcome: (test) => test.outcome,
  history: (test) => test.history,
  environment: (test) => test.environment,
  dtype: (test) => test.axes.dtype,
  module: (test) => test.axes.module,
  check: (test) => test.axes.check,
  shard: (test) => test.shard,
};

const parseView = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));
const currentView = () => parseView(location.hash);
const linkTo = (view) =>
  `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
const linkToTest = (test) => linkTo({ test: test.id, on: test.environment });

const watchers = [];

/** Call `draw` with these keys of the view: now, and whenever one of them changes. */
function watch(keys, draw) {
  let drawn;
  function update() {
    const view = currentView();
    const part = Object.fromEntries(keys.map((key) => [key, view[key]]));
    if (drawn === linkTo(part)) return;
    drawn = linkTo(part);
    draw(part);
  }
  watchers.push(update);
  update();
}

const redraw = () => watchers.forEach((update) => update());
addEventListener("hashchange", redraw);

function show(view, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(view));
  redraw();
}

const change = (changes, options) => show({ ...currentView(), ...changes }, options);

function showList(view) {
  show(view);
  $("#tests").scrollIntoView();
  $("#tests h2").focus({ preventScroll: true });
}

function searchTextOf(test) {
  const { id, environment, reason, headline, axes } = test;
  test.searchText ??= [id, environment, reason, headline, ...Object.values(axes)]
    .join("\n")
    .toLowerCase();
  return test.searchText;
}

function testsIn(view) {
  let found = run.groups[view.group]?.members?.map((index) => tests[index]) ?? tests;
  for (const [name, valueOf] of Object.entries(FACETS)) {
    if (view[name]) found = found.filter((test) => valueOf(test) === view[name]);
  }
  for (const word of view.q?.toLowerCase().match(/\S+/g) ?? []) {
    found = found.filter((test) => searchTextOf(test).includes(word));
  }
  return found;
}
