// One test, down to each attempt's traceback.

function facts(test, details) {
  const history = details.history && [details.history, " ", strip(test.recent)];
  const rows = [
    ["backend", test.backend && test.environment],
    ["shard", test.shard],
    ...Object.entries(test.axes),
    ...propertiesOf((details.attempts ?? test.attempts).at(-1)),
    ["missing operator", test.missing_operators?.join(", ")],
    ["reason", test.reason],
    ["history", history],
    ["cause", details.cause],
  ];
  const known = rows.filter(([, value]) => value);
  return el(
    "dl",
    {},
    known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

function commandBox(command) {
  const code = el("code", {}, command);
  return el("div", { class: "command" }, code, copyButton(code));
}

const KINDS = new Map([
  ["advisory", "Advisory"],
  ["known", "Known failure"],
  ["unchecked", "Not checked"],
  ["excused", "Miss excused"],
]);

function findingView({ kind, case: where, text, script }) {
  const heading = (title) => el("h3", {}, `${title} `, el("small", {}, where));
  const code = el("pre", {}, script);
  return [
    ...(KINDS.has(kind) ? [heading(KINDS.get(kind)), el("pre", {}, text)] : []),
    script && heading("A script that shows it without modtests"),
    script && el("div", { class: "script" }, copyButton(code), code),
  ];
}

function attemptView(attempt, index) {
  const where = [
    duration(attempt.seconds),
    attempt.host,
    attempt.worker && `worker ${attempt.worker}`,
    attempt.device && `device ${attempt.device}`,
    attempt.used_device === false && "never touched the device",
    attempt.used_device && "used the device",
    attempt.peak_bytes && `peak ${(attempt.peak_bytes / 2 ** 20).toFixed(2)} MiB`,
    attempt.had_children && "its child processes are out of sight",
  ];
  const note = el("small", {}, where.filter(Boolean).join(" · "));
  return [
    el("h3", {}, mark(outcomeOf(attempt)), ` Attempt ${index + 1}: ${attempt.outcome} `, note),
    attempt.message && el("pre", {}, attempt.message),
  ];
}

async function drawDetail(view) {
  const named = (test) => test.id === (view.test ?? "") && test.environment === view.on;
  const test = view.on && tests.find(named);
  if (!test) return $("#detail").close();
  const details = await detailsOf(test);
  if (linkToTest(test) !== linkTo({ test: currentView().test, on: currentView().on })) return;
  const content = el(
    "div",
    {},
    el("form", { method: "dialog" }, el("button", {}, "Close (Esc)")),
    el("p", { class: "strong" }, mark(marks[test.rank]), ` ${test.outcome}`),
    el("h2", {}, test.id),
    details.command && commandBox(details.command),
    facts(test, details),
    (details.attempts ?? test.attempts).map(attemptView),
    details.findings?.map(findingView),
  );
  $("#detail").replaceChildren(content);
  $("#detail").showModal();
  $("#detail form button").focus();
}

function setUpDetail() {
  const dialog = $("#detail");
  dialog.addEventListener("close", () => {
    if (!currentView().on) return;
    // Closing undoes the step that opened it, or else Back would seem to do nothing.
    if (history.state?.overList) history.back();
    else change({ test: null, on: null }, { replace: true });
  });
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
  watch(["test", "on"], drawDetail);
}
