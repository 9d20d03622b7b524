// The ticks on the People page. They are stored for the tab, so they outlast searches, paging and refreshes.

const ROW_CHECKBOX = ".people [data-version]";
const { operator, maxTicks } = document.getElementById("selection")?.dataset ?? {};
const storageKey = `ticks/${operator}`;
// For each ticked person's id, the version that their row had when it was ticked.
const ticks = new Map(JSON.parse(sessionStorage.getItem(storageKey)));

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text; // A screen reader announces every replacement.
}

function renderTicks() {
  const status = document.getElementById("tick-status");
  if (!status) return;
  const checkboxes = [...document.querySelectorAll(ROW_CHECKBOX)];
  for (const checkbox of checkboxes) checkbox.checked = ticks.has(checkbox.value);
  const visibleCount = checkboxes.filter((checkbox) => checkbox.checked).length;
  for (const checkbox of document.querySelectorAll("[data-all]")) {
    checkbox.checked = visibleCount === checkboxes.length;
    checkbox.indeterminate = visibleCount > 0 && !checkbox.checked;
  }
  if (!status.childElementCount) status.append(document.getElementById("tick-status-content").content.cloneNode(true));
  const [count, otherCount] = [ticks.size, ticks.size - visibleCount].map((number) => number.toLocaleString("en"));
  const notes = [ticks.size > visibleCount && `${otherCount} not on this page`, ticks.size >= maxTicks && "no more can be"];
  setText(status.querySelector("strong"), [`${count} ticked`, ...notes.filter(Boolean)].join(", "));
  status.querySelector("button").hidden = !ticks.size;
  for (const element of document.querySelectorAll("[data-tick-count]")) setText(element, count);
}

function saveTicks() {
  sessionStorage.setItem(storageKey, JSON.stringify([...ticks]));
  renderTicks();
}

document.addEventListener("input", ({ target }) => {
  if (!target.matches(`${ROW_CHECKBOX}, [data-all]`)) return;
  for (const { value, dataset } of target.matches("[data-all]") ? document.querySelectorAll(ROW_CHECKBOX) : [target]) {
    if (!target.checked) ticks.delete(value);
    else if (!ticks.has(value) && ticks.size < maxTicks) ticks.set(value, dataset.version);
  }
  saveTicks();
});

// An empty data-untick means everyone.
document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-untick]");
  if (!button) return;
  for (const id of button.dataset.untick ? button.dataset.untick.split(" ") : [...ticks.keys()]) ticks.delete(id);
  button.closest(".feedback")?.replaceChildren();
  saveTicks();
});

// The capture phase precedes htmx's handler, which reads the fields.
document.addEventListener("submit", ({ target: form }) => {
  if (form.elements.ids) form.elements.ids.value = [...ticks].map((tick) => tick.join(".")).join(" ");
  if (form.dataset.mode !== "download") return;
  // The page may not yet have been refreshed for the latest keystroke.
  for (const [name, value] of new FormData(document.getElementById("filters"))) form.elements[name].value = value;
}, { capture: true });

document.addEventListener("saved", ({ target: form }) => {
  if (!form.elements?.ids) return;
  ticks.clear();
  saveTicks();
}, { capture: true });

// A refresh resets the checkboxes, and a dialog is a new copy of its template.
document.addEventListener("htmx:after:swap", renderTicks);
new MutationObserver(renderTicks).observe(document.body, { childList: true, subtree: true });
renderTicks();
