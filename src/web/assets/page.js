// Finding and making elements, and calling the API. Text only ever enters the page as text.

/**
 * @typedef {{ detail: string, errors?: { field: string, message: string }[] }} Problem
 */

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} within
 * @returns {T[]}
 */
export function findAll(selector, kind, within = document) {
  return [...within.querySelectorAll(selector)].flatMap((found) => (found instanceof kind ? [found] : []));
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
  return Object.assign(document.createElement(tag), { textContent: text });
}

/**
 * The fields that are filled in.
 * @param {HTMLFormElement} form
 * @returns {[string, string][]}
 */
export function filledIn(form) {
  return [...new FormData(form)].flatMap(([name, value]) => (value === "" ? [] : [[name, String(value)]]));
}

export class Refusal extends Error {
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
  return error instanceof Refusal ? error.message : "The server cannot be reached. Try again.";
}

/**
 * @param {string} method
 * @param {string} path
 * @param {string} [body]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<any>}
 */
export async function call(method, path, body, headers = {}) {
  const response = await fetch(path, { method, body: body ?? null, headers: { "x-regatta-page": "1", ...headers } });
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new Refusal(answer);
  return answer;
}

let noticeTimer = 0;

/** @param {string} text */
export function notify(text) {
  const notice = Object.assign(find("#notice", HTMLElement), { textContent: text, hidden: false });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), 8000);
}
