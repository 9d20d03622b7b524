// Dialogs, and the handling of input around htmx, which submits the forms and inserts their feedback.

import htmx from "./vendor/htmx-4.0.2.min.js";

// Open a copy of the dialog in the template `templateId`. The page's refreshes do not reach the copy.
export function openDialog(templateId) {
  const dialog = document.importNode(document.getElementById(templateId).content.querySelector("dialog"), true);
  dialog.dataset.template = templateId;
  document.body.append(dialog);
  htmx.process(dialog);
  showDialog(dialog);
}

function showDialog(dialog) {
  if (!dialog.open) dialog.showModal();
  moveAlerts();
}

// Keep the alarms in the topmost dialog, because a modal dialog makes the rest of the page inert.
function moveAlerts() {
  const [alerts, dialogs] = [document.querySelector(".alerts"), document.querySelectorAll("dialog[open]:not(#signed-out)")];
  const parent = document.querySelector("#message[open]") ?? dialogs[dialogs.length - 1] ?? document.getElementById("main");
  if (alerts && alerts.parentElement !== parent) parent.prepend(alerts);
}

// Replace `form` with `freshForm`, which takes over its feedback and each control that the operator has edited.
export function rebaseForm(form, freshForm) {
  for (const control of form.elements) {
    const isChoice = control.matches("[type=checkbox], [type=radio]");
    const isSameField = (other) => other.name === control.name && (!isChoice || other.value === control.value);
    const index = [...form.elements].filter(isSameField).indexOf(control);
    const freshControl = [...freshForm.elements].filter(isSameField)[index];
    if (!freshControl || !("edited" in control.dataset)) continue;
    Object.assign(freshControl, isChoice ? { checked: control.checked } : { value: control.value });
    // A select with no option chosen submits nothing, and the server would apply the field's default.
    if (freshControl.selectedIndex === -1) freshControl.add(new Option(control.selectedOptions[0].text, control.value, true, true));
    freshControl.dataset.edited = "";
  }
  const feedback = form.querySelector(".feedback");
  freshForm.querySelector(".feedback").replaceWith(feedback);
  // A still newer change has not been displayed, so it must make the form stale again.
  freshForm.elements.version.value = feedback.querySelector("[data-current-version]")?.dataset.currentVersion ?? "";
  freshForm.dataset.edited = "";
  form.replaceWith(freshForm);
  htmx.process(freshForm);
  Object.assign(feedback, { tabIndex: -1 }).focus();
}

function showFeedback(feedback) {
  if (feedback.closest("#message:not([open])")) {
    document.getElementById("signed-out")?.remove(); // The next poll opens it again, on top.
    showDialog(feedback.closest("dialog"));
  }
  feedback.scrollIntoView({ block: "nearest" });
}

document.addEventListener("htmx:after:swap", ({ detail: { ctx } }) => {
  if (ctx.request.method === "POST" && !ctx.response.raw.ok) showFeedback(ctx.target);
});

// A form that is only a button is retried from the message, because a refresh then gives it a new submission id.
function showNoAnswer({ target: feedback, sourceElement: form }) {
  feedback.replaceChildren(document.getElementById("no-answer").content.cloneNode(true));
  if (form.contains(feedback)) feedback.querySelector(".row").remove();
  else feedback.querySelector("button").setAttribute("form", form.id);
  showFeedback(feedback);
}

document.addEventListener("htmx:error", ({ detail: { ctx } }) => {
  if (ctx?.request.method === "POST") showNoAnswer(ctx);
});

// A reverse proxy sends its own error page if the console does not answer.
document.addEventListener("htmx:after:request", (event) => {
  const { ctx } = event.detail;
  if (ctx.request.method !== "POST" || ![502, 503, 504].includes(ctx.response.status)) return;
  event.preventDefault();
  showNoAnswer(ctx);
});

// The server triggers this event on a form that succeeded without leading to another page.
document.addEventListener("saved", ({ target: form }) => {
  if (form === document || form.matches(".inline")) document.getElementById("message").close();
  if (form === document) return; // A refresh has removed the form meanwhile.
  form.querySelector(".feedback")?.replaceChildren();
  if (form.dataset.mode === "repeatable") return (form.elements.submission.value = crypto.randomUUID());
  form.reset();
  for (const element of [form, ...form.elements]) delete element.dataset.edited;
  form.closest("dialog > form")?.parentElement.close();
});

document.addEventListener("close", ({ target: dialog }) => {
  moveAlerts();
  if (dialog.dataset.template) dialog.remove();
  else dialog.querySelector(":scope > .stack > .feedback").replaceChildren();
}, { capture: true });

document.addEventListener("click", (event) => {
  const { target } = event;
  const opener = target.closest("[data-open]");
  if (opener) openDialog(opener.dataset.open);
  const isOrphan = target.matches("#message .feedback button") && !target.form; // A refresh has removed its form.
  if (isOrphan || target.closest("[data-close]")) target.closest("dialog").close();
  // The second click of a double click must not reach a button that the first one has just revealed.
  if (event.detail > 1 && target.closest("button")?.form) event.preventDefault();
});

// In a field, Enter activates the form's first button, so a repeated key press would confirm unread consequences.
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && target.form?.elements.confirmation && !target.matches("button")) event.preventDefault();
});

document.addEventListener("input", ({ target }) => {
  const { form } = target;
  if (!form) return;
  target.dataset.edited = form.dataset.edited = "";
  if (form.querySelector("[name=confirmation]")) form.querySelector(".feedback").replaceChildren();
  if (target.dataset.instead && target.checked) {
    for (const checkbox of form.querySelectorAll(`[name=${target.dataset.instead}]`)) {
      checkbox.checked = false;
      checkbox.dataset.edited = "";
    }
  }
  if (target.dataset.maxBytes) {
    // Check the size here, so that the operator does not wait for an upload that the server rejects.
    const isTooLarge = target.files[0]?.size > target.dataset.maxBytes;
    target.setCustomValidity(isTooLarge ? `This file is larger than ${target.dataset.maxBytes / 1e6} MB.` : "");
  }
});

addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
