// The form and the YAML editor of the page for submitting a job.

import { ApiError, call, describe, element, filledIn, find, findAll } from "./page.js";

/**
 * Reads lines of the form NAME=VALUE.
 * @param {string} text
 * @returns {Record<string, string>}
 */
function parseVariables(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line) => /^([^=]*)=?(.*)$/.exec(line)?.slice(1) ?? []);
  return Object.fromEntries(pairs);
}

/**
 * Builds a job from the form. Every value goes as text, which the API reads by its field's rules.
 * @param {HTMLFormElement} form
 * @returns {Record<string, any>}
 */
function jobOf(form) {
  /** @type {Record<string, any>} */
  const job = {};
  for (const [name, value] of filledIn(form)) {
    if (name === "mode") continue;
    const [field = "", subfield] = name.split(".");
    if (field === "env") {
      job.env = parseVariables(value);
    } else if (subfield) {
      job[field] = { ...job[field], [subfield]: value };
    } else {
      job[field] = value;
    }
  }
  return job;
}

/**
 * @param {unknown} error
 * @returns {import("./page.js").FieldError[]}
 */
function fieldErrors(error) {
  if (error instanceof ApiError && error.errors.length > 0) return error.errors;
  return [{ field: "", message: describe(error) }];
}

/**
 * Puts each error beside its field, and those that have none in the list below the form.
 * @param {unknown} error
 * @param {HTMLElement[]} fields
 */
function showErrors(error, fields) {
  for (const { field: path, message } of fieldErrors(error)) {
    // An error in `env.LR` belongs to the field `env`.
    const field = fields.find(({ dataset }) => `${path}.`.startsWith(`${dataset.field}.`));
    const needsPath = path && path !== field?.dataset.field;
    const text = needsPath ? `${path}: ${message}` : message;
    if (field) {
      find(".error", HTMLElement, field).append(`${text} `);
      find("[name]", HTMLElement, field).ariaInvalid = "true";
    } else {
      find("#errors", HTMLElement).append(element("li", text));
    }
  }
  findAll('[aria-invalid="true"]', HTMLElement)[0]?.focus();
}

/** @param {HTMLFormElement} form */
function clearErrors(form) {
  for (const message of findAll(".error", HTMLElement, form)) {
    message.replaceChildren();
  }
  for (const control of findAll("[aria-invalid]", HTMLElement, form)) {
    control.ariaInvalid = null;
  }
}

/** @param {{ warnings: string[], objects: { kind: string }[] }} dryRun */
function showPreview({ warnings, objects }) {
  const children = warnings.map((warning) => element("p", warning));
  for (const object of objects) {
    children.push(element("h3", object.kind), element("pre", JSON.stringify(object, null, 2)));
  }
  find("#preview", HTMLElement).replaceChildren(...children);
}

/**
 * @param {HTMLFormElement} form
 * @param {{ dryRun: boolean, idempotencyKey: string }} options
 */
async function send(form, { dryRun, idempotencyKey }) {
  const isYaml = find("#as-yaml", HTMLInputElement).checked;
  const body = isYaml ? find("#yaml", HTMLTextAreaElement).value : JSON.stringify(jobOf(form));
  clearErrors(form);
  try {
    const headers = { "idempotency-key": idempotencyKey };
    const answer = await call("POST", `/api/v1/jobs/batch?dryRun=${dryRun}`, body, headers);
    if (dryRun) {
      showPreview(answer);
    } else {
      location.assign(answer.items.length === 1 ? `/jobs/${answer.items[0].id}` : "/");
    }
  } catch (error) {
    showErrors(error, isYaml ? [] : findAll("[data-field]", HTMLElement, form));
  }
}

function randomKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

export function enableSubmit() {
  const form = find("#submit", HTMLFormElement);
  // The key changes only with the job, so sending it again after a lost answer makes no second job.
  let idempotencyKey = randomKey();
  form.addEventListener("input", () => {
    idempotencyKey = randomKey();
  });
  find("#preview-button", HTMLButtonElement).addEventListener("click", () => {
    void send(form, { dryRun: true, idempotencyKey });
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    void send(form, { dryRun: false, idempotencyKey });
  });
}
