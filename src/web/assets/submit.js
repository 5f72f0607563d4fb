// The form and the editor of the page for submitting.

import { Refusal, call, describe, element, filledIn, find, findAll } from "./page.js";

/**
 * Every value goes as text, which the API reads by its field's rules.
 * @param {HTMLFormElement} form
 * @returns {Record<string, any>}
 */
function jobOf(form) {
  /** @type {Record<string, any>} */
  const job = {};
  for (const [name, value] of filledIn(form).filter(([name]) => name !== "mode")) {
    const [field = "", key] = name.split(".");
    if (field === "env") {
      const lines = value.split("\n").filter((line) => line.trim());
      job.env = Object.fromEntries(lines.map((line) => /^([^=]*)=?(.*)$/.exec(line)?.slice(1) ?? []));
    } else {
      job[field] = key ? { ...job[field], [key]: value } : value;
    }
  }
  return job;
}

/**
 * Puts each error beside its field, and those that have none in the list below.
 * @param {unknown} error
 * @param {HTMLElement[]} fields
 */
function showErrors(error, fields) {
  const faults = error instanceof Refusal && error.errors.length ? error.errors : [{ field: "", message: describe(error) }];
  for (const { field, message } of faults) {
    const place = fields.find(({ dataset }) => `${field}.`.startsWith(`${dataset.field}.`));
    const text = field && field !== place?.dataset.field ? `${field}: ${message}` : message;
    if (place) {
      find(".error", HTMLElement, place).append(`${text} `);
      find("[name]", HTMLElement, place).ariaInvalid = "true";
    } else {
      find("#errors", HTMLElement).append(element("li", text));
    }
  }
  findAll('[aria-invalid="true"]', HTMLElement)[0]?.focus();
}

export function enableSubmit() {
  const form = find("#submit", HTMLFormElement);
  const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
  // Sending the same job again after a lost answer makes no second one.
  let key = newKey();
  form.addEventListener("input", () => (key = newKey()));

  /** @param {boolean} isPreview */
  const send = async (isPreview) => {
    const isYaml = find("#as-yaml", HTMLInputElement).checked;
    const body = isYaml ? find("#yaml", HTMLTextAreaElement).value : JSON.stringify(jobOf(form));
    findAll(".error", HTMLElement, form).forEach((place) => place.replaceChildren());
    findAll("[aria-invalid]", HTMLElement, form).forEach((control) => (control.ariaInvalid = null));
    try {
      const answer = await call("POST", `/api/v1/jobs/batch?dryRun=${isPreview}`, body, { "idempotency-key": key });
      if (!isPreview) return location.assign(answer.items.length === 1 ? `/jobs/${answer.items[0].id}` : "/");
      /** @type {{ warnings: string[], objects: { kind: string }[] }} */
      const { warnings, objects } = answer;
      const shown = objects.flatMap((object) => [element("h3", object.kind), element("pre", JSON.stringify(object, null, 2))]);
      find("#preview", HTMLElement).replaceChildren(...warnings.map((warning) => element("p", warning)), ...shown);
    } catch (error) {
      showErrors(error, isYaml ? [] : findAll("[data-field]", HTMLElement, form));
    }
  };
  find("#preview-button", HTMLButtonElement).addEventListener("click", () => void send(true));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    void send(false);
  });
}
