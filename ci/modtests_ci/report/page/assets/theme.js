// The theme follows the system, until the reader chooses one. That choice is kept.

const THEME_KEY = "modtests-theme";

/** A sandboxed page has no storage, and then the choice lasts until it is closed. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function toggleTheme() {
  const root = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.theme = (root.theme ?? system) === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, root.theme));
}

const keptTheme = withStorage((storage) => storage.getItem(THEME_KEY));
if (keptTheme) document.documentElement.dataset.theme = keptTheme;
$("#theme").hidden = false;
$("#theme").addEventListener("click", toggleTheme);
