// Buttons and forms that make one call to the API. They are described by their attributes:
//
// - `data-call` holds the method and the path, and a button's `data-body` the body.
// - `data-confirm` holds a question to ask first, and `data-done` what to say afterwards.
// - `data-then` says what follows. "job", "queue", "user" and "schedule" open what was made, "token"
//   shows it, and anything else is a path to go to. Without it, the page is refreshed.

import { call, describe, randomKey } from "./api.js";
import { bodyOf, clearErrors, showErrors } from "./forms.js";
import { refresh } from "./live.js";
import { around, countOf, find, findAll, notify } from "./page.js";
import { showSelection, tickedBoxes } from "./selection.js";

const MOST_NAMED = 20;

/** @type {WeakSet<HTMLElement>} */
const busy = new WeakSet();
/** @type {WeakSet<HTMLFormElement>} */
const editedMeanwhile = new WeakSet();
/**
 * A call keeps its idempotency key until it has succeeded, so a try after a lost answer makes no
 * second job.
 * @type {Map<string, string>}
 */
const keys = new Map();

/**
 * Does `work` unless the source is at it already. One that leaves the page stays busy.
 * @param {HTMLElement} source
 * @param {() => Promise<"left" | "stayed">} work
 */
export async function once(source, work) {
  if (busy.has(source)) return;
  busy.add(source);
  source.ariaBusy = "true";
  if ((await work()) === "left") return;
  busy.delete(source);
  source.ariaBusy = null;
}

/**
 * @param {HTMLElement} source
 * @param {string} [body]
 * @returns {Promise<"left" | "stayed">}
 */
async function perform(source, body) {
  const { call: request = "", confirm: question, done, then } = source.dataset;
  if (question && !confirm(question)) return "stayed";
  const [method = "", path = ""] = request.split(" ");
  const key = keys.get(request) ?? randomKey();
  keys.set(request, key);
  const answer = await call(method, path, body, { "idempotency-key": key });
  keys.delete(request);
  if (then && then !== "token") {
    source.dataset.sent = "";
    location.assign(pathAfter(then, answer));
    return "left";
  }
  if (then === "token") {
    find("#new-token pre", HTMLElement).textContent = answer.token;
    find("#new-token", HTMLElement).hidden = false;
  }
  await refresh();
  if (answer?.warning) {
    notify(`${done} But ${answer.warning}.`, "bad");
  } else if (done) {
    notify(done, "good");
  }
  if (source instanceof HTMLFormElement && !editedMeanwhile.has(source)) source.reset();
  return "stayed";
}

/**
 * @param {string} then
 * @param {{ id: string, name: string }} made
 */
function pathAfter(then, made) {
  if (then.startsWith("/")) return then;
  return `/${then}s/${encodeURIComponent(then === "job" ? made.id : made.name)}`;
}

/** @param {HTMLButtonElement} button */
async function pressButton(button) {
  try {
    return await perform(button, button.dataset.body);
  } catch (error) {
    notify(describe(error), "bad");
    await refresh();
    return "stayed";
  }
}

/** @param {HTMLFormElement} form */
async function submitForm(form) {
  clearErrors(form);
  editedMeanwhile.delete(form);
  try {
    return await perform(form, bodyOf(form, form.dataset.call?.startsWith("PATCH") ? "patch" : "whole"));
  } catch (error) {
    showErrors(form, error);
    return "stayed";
  }
}

/** @returns {Promise<"stayed">} */
async function cancelSelectedJobs() {
  const boxes = tickedBoxes();
  const names = boxes.slice(0, MOST_NAMED).map((box) => box.dataset.name);
  if (boxes.length > MOST_NAMED) names.push(`and ${boxes.length - MOST_NAMED} more`);
  if (!confirm(`Cancel ${countOf(boxes.length, "job")}?\n\n${names.join("\n")}`)) return "stayed";
  const cancel = async (/** @type {HTMLInputElement} */ box) => {
    await call("POST", `/api/v1/jobs/${box.value}/cancel`);
    box.checked = false;
  };
  const results = await Promise.allSettled(boxes.map(cancel));
  const failures = results.filter((result) => result.status === "rejected");
  if (failures[0]) {
    notify(`${failures.length} of ${boxes.length} were not cancelled. ${describe(failures[0].reason)}`, "bad");
  }
  showSelection();
  await refresh();
  return "stayed";
}

/** @param {MouseEvent} event */
function onClick(event) {
  const button = around(event.target, "button");
  if (!(button instanceof HTMLButtonElement)) return;
  // By the second click of a double click, the button may have turned into its opposite.
  if (event.detail > 1 || button.ariaDisabled === "true") {
    event.preventDefault();
  } else if (button.id === "cancel-selected") {
    void once(button, cancelSelectedJobs);
  } else if (button.dataset.call) {
    void once(button, () => pressButton(button));
  }
}

export function enableActions() {
  document.addEventListener("click", onClick);
  for (const form of findAll("form[data-call]", HTMLFormElement)) {
    form.addEventListener("input", () => editedMeanwhile.add(form));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      void once(form, () => submitForm(form));
    });
  }
}
