// Keeps every page current: polls the alarms, and has htmx morph in a new copy of the page when it may have changed.

import htmx from "./vendor/htmx-4.0.2.min.js";
import { openDialog, rebaseForm } from "./forms.js";

const POLL_INTERVAL_MS = 400;
const JOB_POLL_INTERVAL_MS = 150;
const MAX_PAGE_AGE_MS = 10_000; // For states that change with the time alone, such as the end of a person's access.
const SEARCH_DEBOUNCE_MS = 120;
const poller = document.getElementById("poller");
const freshForms = new WeakMap(); // For each form that a refresh skipped, the server's latest copy.
let pageTitle = document.title;
let pageLoadedAt = Date.now();
let responseStatus;
let requestQueue = Promise.resolve();

htmx.registerExtension("keep-input", {
  htmx_before_morph_node(element, { newNode }) {
    if (element.matches("[data-sticky]")) return newNode.childElementCount > 0;
    const hasMessageButton = element === document.querySelector("#message .feedback button")?.form;
    if (!hasMessageButton && !element.matches("form[data-edited], form.htmx-request, form:has(.feedback > *)")) return true;
    freshForms.set(element, newNode);
    return false;
  },
});

poller.addEventListener("htmx:after:request", (event) => {
  responseStatus = event.detail.ctx.response.status;
  // An error page, such as the one for an erased person, is displayed unless it would discard input and may be transient.
  const isTransient = ![200, 403, 404].includes(responseStatus);
  const mustKeepPage = isTransient && document.querySelector("#content form[method=post][data-edited]");
  if (responseStatus === 401 || mustKeepPage || !event.detail.ctx.text.includes('id="alerts"')) event.preventDefault();
  if (event.defaultPrevented && responseStatus !== 401) responseStatus = undefined;
});

poller.addEventListener("htmx:after:swap", ({ detail: { ctx } }) => (pageTitle = ctx.title || pageTitle));

// Morph the element `selector` from the URL that `getUrl` returns. Requests run in order. Resolve to whether it succeeded.
function loadElement(getUrl, selector, options) {
  requestQueue = requestQueue.then(async () => {
    responseStatus = undefined;
    await htmx.ajax("GET", getUrl(), { source: poller, target: selector, select: selector, swap: "outerMorph", ...options });
    const signInDialog = document.getElementById("signed-out");
    if (responseStatus === 401 && !signInDialog) openDialog("sign-in");
    else if (responseStatus && responseStatus !== 401) signInDialog?.close();
    return responseStatus !== undefined && responseStatus !== 401;
  });
  return requestQueue;
}

// A background refresh leaves the notice and a new PIN for the refresh that follows a form.
async function refreshPage(isBackground = true) {
  const isLoaded = await loadElement(() => location.pathname + location.search, "#content", {
    headers: isBackground ? { "X-Background": "1" } : {},
    selectOOB: "#alerts:outerMorph,#navigation:outerMorph,#operator:outerMorph",
  });
  if (isLoaded) pageLoadedAt = Date.now();
  // A new session has a new token, which the skipped forms and the open dialogs lack.
  for (const input of document.querySelectorAll("[name=csrf]")) input.value = document.getElementById("content").dataset.csrf;
  updateTitle();
  return isLoaded;
}

function isPageOutdated() {
  const { dataset } = document.getElementById("content");
  const isOld = Date.now() - pageLoadedAt > MAX_PAGE_AGE_MS || dataset.etag !== document.getElementById("alerts").dataset.etag;
  return isOld && !("static" in dataset);
}

// The alarms are silent, because an attacker might hear a duress alarm.
function updateTitle() {
  const isOffline = !document.getElementById("offline").hidden;
  const prefix = document.getElementById("signed-out") ? "Signed out" : isOffline ? "No contact" : document.getElementById("alerts").dataset.title;
  document.title = prefix ? `${prefix} · ${pageTitle}` : pageTitle;
}

async function pollServer() {
  const runningJob = document.querySelector("[data-running]");
  let isCurrent = runningJob || (await loadElement(() => "/pulse", "#alerts", { headers: { "X-Background": "1" } }));
  if (isCurrent && (runningJob || isPageOutdated())) isCurrent = await refreshPage();
  if (!isCurrent) pageLoadedAt = 0;
  document.getElementById("offline").hidden = Boolean(isCurrent) || responseStatus === 401;
  updateTitle();
  setTimeout(pollServer, runningJob?.id === "job" ? JOB_POLL_INTERVAL_MS : POLL_INTERVAL_MS);
}

document.addEventListener("saved", () => refreshPage(false));

// Show the current values in a stale form's unedited fields. If what it edits has been removed, the form stays stale.
document.addEventListener("htmx:after:swap", async ({ target: form, detail: { ctx } }) => {
  if (!form.matches?.("form:has([data-current-version])") || ctx.request.method !== "POST") return;
  freshForms.delete(form);
  if (!(await refreshPage())) return;
  const templateId = form.closest("dialog")?.dataset.template;
  const freshForm = templateId ? document.getElementById(templateId)?.content.getElementById(form.id) : freshForms.get(form);
  if (freshForm && form.isConnected) rebaseForm(form, document.importNode(freshForm, true));
});

let searchTimer;
function scheduleSearch(event) {
  const form = event.target.closest("[data-search]");
  if (!form || event.submitter?.formMethod === "post") return; // Such a button downloads the search's results.
  event.preventDefault();
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => {
    history.replaceState(null, "", `${form.getAttribute("action")}?${new URLSearchParams(new FormData(form))}`);
    refreshPage();
  }, SEARCH_DEBOUNCE_MS);
}

for (const type of ["input", "submit"]) document.addEventListener(type, scheduleSearch);
updateTitle();
setTimeout(pollServer, JOB_POLL_INTERVAL_MS);
