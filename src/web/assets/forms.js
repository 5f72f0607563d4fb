// Turns a form into the body of a request, and shows the answer's errors beside their fields.
//
// A control's name is its path in the body, and its `data-kind` says how its text is read. Values
// go as text, which the API reads by each field's rules.

import { ApiError, describe } from "./api.js";
import { element, find, findAll, findControls, isChanged } from "./page.js";

/** @typedef {import("./page.js").Control} Control */

/** The API would read this as seconds or bytes, which nobody means here. */
const BARE_NUMBER = /^(?!0$)[\d.]+$/;
const NAME = "[A-Za-z_][\\w.-]*";
const ASSIGNMENT = new RegExp(`(${NAME})=(?:"([^"]*)"|'([^']*)'|(\\S*))(?:\\s+|$)`, "gy");

/**
 * @param {Control} control
 * @param {string} message
 */
function refusal(control, message) {
  return new ApiError({ detail: message, errors: [{ field: control.name, message }] });
}

/**
 * Reads each line as a shell would, if all of its words are NAME=VALUE. In any other line, the value
 * is all that follows the first `=`.
 * @param {Control} control
 */
function readVariables(control) {
  const variables = new Map();
  for (const typed of control.value.split("\n")) {
    const line = typed.trim().replace(/^export\s+/, "");
    const words = [...line.matchAll(ASSIGNMENT)];
    if (words.map(([word]) => word).join("") === line) {
      for (const [, name, inDouble, inSingle, bare] of words) {
        variables.set(name, inDouble ?? inSingle ?? bare);
      }
    } else if (line.includes("=")) {
      const end = line.indexOf("=");
      variables.set(line.slice(0, end).trim(), line.slice(end + 1).trim());
    } else {
      throw refusal(control, `Write ${line} as NAME=VALUE.`);
    }
  }
  return variables.size > 0 ? Object.fromEntries(variables) : null;
}

/**
 * Returns a control's value, which is null if it is blank.
 * @param {Control} control
 * @param {Control[]} all
 * @returns {unknown}
 */
function valueOf(control, all) {
  const text = control.value.trim();
  switch (control.dataset.kind) {
    case "exact":
      return text ? control.value : null;
    case "address":
      return text;
    case "switch":
      return control.matches(":checked");
    case "member":
      return all.filter((box) => box.name === control.name && box.matches(":checked")).map((box) => box.value);
    case "list":
      return text.split(/[,\s]+/).filter(Boolean);
    case "time":
      return text ? new Date(text).toISOString() : null;
    case "variables":
      return readVariables(control);
    case "bytes":
      if (BARE_NUMBER.test(text)) throw refusal(control, `Add a unit, as in ${text}Gi.`);
      return text || null;
    case "period":
      if (BARE_NUMBER.test(text)) throw refusal(control, `Add a unit, as in ${text}m, ${text}h or ${text}d.`);
      return /^(|none|never)$/i.test(text) ? null : text;
    default:
      return text || null;
  }
}

/**
 * @param {Record<string, any>} body
 * @param {string} path
 * @param {unknown} value
 */
function setAt(body, path, value) {
  const [step = "", ...rest] = path.split(".");
  if (rest.length === 0) {
    body[step] = value;
  } else {
    body[step] ??= {};
    setAt(body[step], rest.join("."), value);
  }
}

/**
 * A patch has only what was changed, so that it undoes nobody else's change, and null for what was
 * emptied. Any other body has all that is filled in.
 * @param {ParentNode} fields
 * @param {"whole" | "patch"} extent
 * @returns {string}
 */
export function bodyOf(fields, extent) {
  const controls = findControls("[name]:not([data-kind=ignored])", fields);
  const editor = controls.find((control) => control.dataset.kind === "body");
  if (editor) return editor.value;
  /** @type {Record<string, any>} */
  const body = {};
  for (const control of controls) {
    if (control.dataset.kind === "repeated") {
      const first = controls.find((other) => other.name === "password");
      if (control.value !== first?.value) throw refusal(control, "The two passwords differ.");
      continue;
    }
    if (extent === "patch" && !isChanged(control)) continue;
    const value = valueOf(control, controls);
    if (extent === "patch" || value !== null) setAt(body, control.name, value);
  }
  // A group such as a budget cannot exist with none of its amounts.
  for (const group of findAll("[data-optional]", HTMLElement, fields)) {
    const name = group.dataset.optional ?? "";
    const isBlank = findAll("input", HTMLInputElement, group).every((input) => !input.value.trim());
    if (isBlank && name in body) body[name] = extent === "patch" ? null : undefined;
  }
  return JSON.stringify(body);
}

/** @param {HTMLFormElement} form */
export function clearErrors(form) {
  for (const message of findAll("span.error, .errors", HTMLElement, form)) {
    message.replaceChildren();
  }
  for (const control of findAll("[aria-invalid]", HTMLElement, form)) {
    control.ariaInvalid = null;
  }
}

/**
 * Puts each error beside its field, and those that have none in view in the list below the form.
 * @param {HTMLFormElement} form
 * @param {unknown} error
 */
export function showErrors(form, error) {
  const hasFields = error instanceof ApiError && error.errors.length > 0;
  const errors = hasFields ? error.errors : [{ field: "", message: describe(error) }];
  const fields = findAll("[data-field]", HTMLElement, form).filter((field) => field.checkVisibility());
  for (const { field: path, message } of errors) {
    // An error in `env.LR` or `groups[1]` belongs to `env` or `groups`. The last match is the innermost.
    const field = fields.findLast(({ dataset }) => `${path.replace("[", ".")}.`.startsWith(`${dataset.field}.`));
    const needsPath = path && path !== field?.dataset.field;
    const text = needsPath ? `${path}: ${message}` : message;
    if (field) {
      find(":scope > .error", HTMLElement, field).append(`${text} `);
      find("[name]", HTMLElement, field).ariaInvalid = "true";
    } else {
      find(".errors", HTMLElement, form).append(element("li", text));
    }
  }
  findAll('[aria-invalid="true"]', HTMLElement, form)[0]?.focus();
}

/** Numbers the lines of each editor, since errors name them. */
export function enableEditors() {
  for (const editor of findAll(".editor", HTMLElement)) {
    const area = find("textarea", HTMLTextAreaElement, editor);
    const numbers = find(".line-numbers", HTMLElement, editor);
    const update = () => {
      numbers.textContent = area.value.split("\n").map((_, index) => index + 1).join("\n");
      numbers.scrollTop = area.scrollTop;
    };
    area.addEventListener("input", update);
    // This event comes before the fields are reset.
    area.form?.addEventListener("reset", () => setTimeout(update));
    area.addEventListener("scroll", () => {
      numbers.scrollTop = area.scrollTop;
    });
    update();
  }
}
