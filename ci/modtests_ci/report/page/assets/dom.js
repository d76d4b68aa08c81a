// Small parts that the views share. What a test says reaches the page only as a text node.

const $ = (selector) => document.querySelector(selector);
const number = new Intl.NumberFormat("en").format;

/** Control and invisible characters spelled out, so that none can reorder or hide text. */
function printable(text) {
  return text.replaceAll("\r\n", "\n").replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (character) => {
    const code = character.codePointAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** An element. Keys that start with `on` are listeners; empty children are left out. */
function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) {
    if (child) node.append(typeof child === "string" ? printable(child) : child);
  }
  return node;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)} min ${String(whole % 60).padStart(2, "0")} s`;
}

const mark = (outcome) => el("i", { class: "mark", "data-outcome": outcome, "aria-hidden": true });

const RECENT = { p: "passed", F: "failed", k: "flaky", s: "skipped" };

function strip(recent) {
  const outcomes = [...recent].map((letter) => RECENT[letter]);
  const title = `Recent runs, oldest first: ${outcomes.map((each) => each ?? "not run").join(", ")}`;
  const attributes = { class: "strip", role: "img", title, "aria-label": title };
  return el(
    "span",
    attributes,
    outcomes.map((each) => mark(each ?? "none")),
  );
}

function copyButton(code) {
  async function onclick() {
    getSelection().selectAllChildren(code);
    // Browsers withhold the clipboard from plain HTTP; the selection is then ready for Ctrl-C.
    const copied = await navigator.clipboard?.writeText(code.textContent).then(
      () => true,
      () => false,
    );
    button.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
  const button = el("button", { onclick }, "Copy");
  return button;
}

/** Fill `parent` with a page of `items`; `button` adds the next page. */
function paginate(parent, button, items, pageSize, render) {
  let shown = 0;
  function extend() {
    parent.append(...items.slice(shown, shown + pageSize).flatMap(render));
    shown += pageSize;
    button.hidden = shown >= items.length;
    button.textContent = `Show more (${number(items.length - shown)} left)`;
  }
  parent.replaceChildren();
  button.onclick = extend;
  extend();
}

/** The value under `key`, made on first use. */
function entry(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}
