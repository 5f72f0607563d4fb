// Helpers for finding and making elements, and for calling the API. Text only ever enters the page
// as text, never as HTML.

/**
 * @typedef {{ field: string, message: string }} FieldError
 * @typedef {{ detail: string, errors?: FieldError[] }} Problem
 */

const NOTICE_MS = 8000;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} within
 * @returns {T[]}
 */
export function findAll(selector, kind, within = document) {
  const elements = [];
  for (const found of within.querySelectorAll(selector)) {
    if (found instanceof kind) elements.push(found);
  }
  return elements;
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} within
 * @returns {T}
 */
export function find(selector, kind, within = document) {
  const [found] = findAll(selector, kind, within);
  if (!found) throw new Error(`The page lacks ${selector}.`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} text
 * @returns {HTMLElement}
 */
export function element(tag, text) {
  const created = document.createElement(tag);
  created.textContent = text;
  return created;
}

/**
 * Returns the name and the value of each field that is filled in.
 * @param {HTMLFormElement} form
 * @returns {[string, string][]}
 */
export function filledIn(form) {
  /** @type {[string, string][]} */
  const fields = [];
  for (const [name, value] of new FormData(form)) {
    if (value !== "") fields.push([name, String(value)]);
  }
  return fields;
}

/** An error that the API answered with, as opposed to a failure to reach it. */
export class ApiError extends Error {
  /** @param {Problem} problem */
  constructor(problem) {
    super(problem.detail);
    this.errors = problem.errors ?? [];
  }
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function describe(error) {
  return error instanceof ApiError ? error.message : "The server cannot be reached. Try again.";
}

/**
 * Calls the API and returns its JSON. The `x-regatta-page` header shows that the call comes from
 * one of our pages, since a form on another site cannot send it.
 * @param {string} method
 * @param {string} path
 * @param {string} [body]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<any>}
 */
export async function call(method, path, body, headers = {}) {
  const response = await fetch(path, {
    method,
    body: body ?? null,
    headers: { "x-regatta-page": "1", ...headers },
  });
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new ApiError(answer);
  return answer;
}

let noticeTimer = 0;

/**
 * Shows a message for a few seconds.
 * @param {string} text
 */
export function notify(text) {
  const notice = find("#notice", HTMLElement);
  notice.textContent = text;
  notice.hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => {
    notice.hidden = true;
  }, NOTICE_MS);
}
