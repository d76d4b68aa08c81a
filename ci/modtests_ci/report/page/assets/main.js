// Brings the page to life.

/** A link to a test opens it over the present view; any other link sets the list's filters. */
function followLink(event) {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const view = parseView(link.hash);
  if (view.on) change(view);
  else showList(view);
}

function focusSearch(event) {
  if (event.key !== "/" || event.target.matches("input") || $("#detail").open) return;
  event.preventDefault();
  $("#filters input").focus();
}

for (const slot of document.querySelectorAll("[data-recent]"))
  slot.append(strip(slot.dataset.recent));
for (const code of document.querySelectorAll(".command code")) code.after(copyButton(code));
addEventListener("hashchange", arrive);
addEventListener("click", followLink);
addEventListener("keydown", focusSearch);

if (currentView().q) await indexForSearch();
setUpMatrix();
setUpList();
setUpTimeline();
setUpDetail();
$("#status").remove();
arrive();
