// Helpers for finding and making elements. Text only ever enters the page as text, never as HTML.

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
 * Returns the element that an event came from, or the nearest one around it, of the given kind.
 * @param {EventTarget | null | undefined} target
 * @param {string} selector
 * @returns {HTMLElement | SVGElement | null}
 */
export function around(target, selector) {
  const start = target instanceof Text ? target.parentElement : target;
  return start instanceof Element ? start.closest(selector) : null;
}

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */

/**
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {Control[]}
 */
export function findControls(selector, within = document) {
  return findAll(selector, HTMLElement, within).filter(
    (control) =>
      control instanceof HTMLInputElement ||
      control instanceof HTMLTextAreaElement ||
      control instanceof HTMLSelectElement,
  );
}

/**
 * Says whether a control differs from what the server has last sent for it.
 * @param {Control} control
 */
export function isChanged(control) {
  if (control instanceof HTMLSelectElement) return !control.selectedOptions[0]?.defaultSelected;
  if (control instanceof HTMLInputElement && ["checkbox", "radio"].includes(control.type)) {
    return control.checked !== control.defaultChecked;
  }
  return control.value !== control.defaultValue;
}

/**
 * Returns a query of the fields that are filled in.
 * @param {HTMLFormElement} form
 */
export function filledIn(form) {
  const query = new URLSearchParams();
  for (const [name, value] of new FormData(form)) {
    if (value !== "") query.append(name, String(value));
  }
  return query;
}

/**
 * Changes the query in the address bar, without loading a page.
 * @param {URLSearchParams} query
 */
export function showQuery(query) {
  history.replaceState(null, "", query.size > 0 ? `?${query}` : location.pathname);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function countOf(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

let noticeTimer = 0;

/**
 * Shows a message for a few seconds.
 * @param {string} text
 * @param {"good" | "bad"} news
 */
export function notify(text, news) {
  const notice = find("#notice", HTMLElement);
  notice.textContent = text;
  notice.dataset.news = news;
  notice.hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => {
    notice.hidden = true;
  }, NOTICE_MS);
}
