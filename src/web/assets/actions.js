// Buttons and forms that make one call, which `data-call` names. `data-then` says what follows.

import { refresh } from "./live.js";
import { call, describe, filledIn, find, findAll, notify } from "./page.js";

/**
 * @param {HTMLElement} source
 * @param {string} [body]
 */
async function perform(source, body) {
  const { call: request = "", confirm: question, then } = source.dataset;
  if (question && !confirm(question)) return;
  const [method = "", path = ""] = request.split(" ");
  const answer = await call(method, path, body);
  if (then === "token") {
    find("#new-token pre", HTMLElement).textContent = answer.token;
    find("#new-token", HTMLElement).hidden = false;
  } else if (then) {
    return location.assign(then === "job" ? `/jobs/${answer.id}` : then);
  }
  await refresh();
}

/** @returns {string[]} */
function selection() {
  return findAll('input[name="job"]:checked', HTMLInputElement).map((box) => box.value);
}

async function cancelSelection() {
  const ids = selection();
  if (!confirm(ids.length === 1 ? "Cancel this job?" : `Cancel these ${ids.length} jobs?`)) return;
  const results = await Promise.allSettled(ids.map((id) => call("POST", `/api/v1/jobs/${id}/cancel`)));
  const refusals = results.filter((result) => result.status === "rejected");
  if (refusals[0]) notify(`${refusals.length} of ${ids.length} were not cancelled. ${describe(refusals[0].reason)}`);
  findAll("input:checked", HTMLInputElement).forEach((box) => (box.checked = false));
  await refresh();
}

export function enableActions() {
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLButtonElement)) return;
    if (target.id === "cancel-selected") void cancelSelection();
    if (!target.dataset.call) return;
    target.disabled = true;
    perform(target).catch((error) => notify(describe(error))).finally(() => (target.disabled = false));
  });
  for (const form of findAll("form[data-call]", HTMLFormElement)) {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const message = Object.assign(find(".error", HTMLElement, form), { textContent: "" });
      perform(form, JSON.stringify(Object.fromEntries(filledIn(form)))).catch((error) => (message.textContent = describe(error)));
    });
  }
  document.addEventListener("change", ({ target }) => {
    if (target instanceof HTMLInputElement && target.id === "select-all") {
      findAll('input[name="job"]', HTMLInputElement).forEach((box) => (box.checked = target.checked));
    }
    const count = selection().length;
    for (const button of findAll("#cancel-selected", HTMLButtonElement)) {
      Object.assign(button, { disabled: count === 0, textContent: count ? `Cancel ${count} selected` : "Cancel selected" });
    }
  });
}
