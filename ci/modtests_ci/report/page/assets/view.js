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

const FILTERS = [...Object.keys(FACETS), "group"];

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

/** Our own entries in the browser's history have a state; a pasted address has none. */
function arrive() {
  redraw();
  if (history.state) return;
  history.replaceState({}, "");
  const view = currentView();
  const listed = (name) => view[name] && !["environment", "dtype"].includes(name);
  if ([...FILTERS, "q"].some(listed)) scrollToList();
}

function show(view, { replace = false } = {}) {
  if (replace) history.replaceState(history.state, "", linkTo(view));
  else history.pushState({ overList: Boolean(view.on) }, "", linkTo(view));
  redraw();
}

const change = (changes, options) => show({ ...currentView(), ...changes }, options);

function scrollToList() {
  $("#tests").scrollIntoView();
  $("#tests h2").focus({ preventScroll: true });
}

/** `picked` says that a click set the filters, so they may give way to a search. */
function showList(view) {
  show({ ...view, picked: 1 });
  scrollToList();
}

/** With a search in the view, await `indexForSearch` first. */
function testsIn(view) {
  let found = groups.get(view.group)?.members.map((index) => tests[index]) ?? tests;
  for (const [name, valueOf] of Object.entries(FACETS)) {
    if (view[name]) found = found.filter((test) => valueOf(test) === view[name]);
  }
  for (const word of view.q?.toLowerCase().match(/\S+/g) ?? []) {
    found = found.filter((test) => test.searchText.includes(word));
  }
  return found;
}
