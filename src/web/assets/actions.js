// Buttons and forms that make one call to the API. They are described by their attributes:
//
// - `data-call` holds the method and the path.
// - `data-confirm` holds a question to ask first.
// - `data-then` says what follows: "token" shows the new token, "job" opens the new job, and
//   anything else is a path to go to. Without it, the page is refreshed.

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
    await refresh();
  } else if (then === "job") {
    location.assign(`/jobs/${answer.id}`);
  } else if (then) {
    location.assign(then);
  } else {
    await refresh();
  }
}

/** @param {HTMLButtonElement} button */
async function pressButton(button) {
  button.disabled = true;
  try {
    await perform(button);
  } catch (error) {
    notify(describe(error));
  } finally {
    button.disabled = false;
  }
}

/** @param {HTMLFormElement} form */
async function submitForm(form) {
  const message = find(".error", HTMLElement, form);
  message.textContent = "";
  const body = JSON.stringify(Object.fromEntries(filledIn(form)));
  try {
    await perform(form, body);
  } catch (error) {
    message.textContent = describe(error);
  }
}

/** @returns {string[]} */
function selectedJobs() {
  return findAll('input[name="job"]:checked', HTMLInputElement).map((box) => box.value);
}

async function cancelSelectedJobs() {
  const ids = selectedJobs();
  const question = ids.length === 1 ? "Cancel this job?" : `Cancel these ${ids.length} jobs?`;
  if (!confirm(question)) return;
  const calls = ids.map((id) => call("POST", `/api/v1/jobs/${id}/cancel`));
  const results = await Promise.allSettled(calls);
  const failures = results.filter((result) => result.status === "rejected");
  if (failures[0]) {
    const reason = describe(failures[0].reason);
    notify(`${failures.length} of ${ids.length} were not cancelled. ${reason}`);
  }
  for (const box of findAll("input:checked", HTMLInputElement)) {
    box.checked = false;
  }
  await refresh();
}

/**
 * Keeps the boxes of the job list and the button that cancels the selected jobs in step.
 * @param {Event} event
 */
function updateSelection({ target }) {
  if (target instanceof HTMLInputElement && target.id === "select-all") {
    for (const box of findAll('input[name="job"]', HTMLInputElement)) {
      box.checked = target.checked;
    }
  }
  const count = selectedJobs().length;
  for (const button of findAll("#cancel-selected", HTMLButtonElement)) {
    button.disabled = count === 0;
    button.textContent = count === 0 ? "Cancel selected" : `Cancel ${count} selected`;
  }
}

export function enableActions() {
  // The listeners are on the document, because a refresh replaces the buttons and the boxes.
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLButtonElement)) return;
    if (target.id === "cancel-selected") void cancelSelectedJobs();
    if (target.dataset.call) void pressButton(target);
  });
  document.addEventListener("change", updateSelection);
  for (const form of findAll("form[data-call]", HTMLFormElement)) {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      void submitForm(form);
    });
  }
}
