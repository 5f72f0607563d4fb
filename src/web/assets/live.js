// Keeps the parts of a page that are marked `data-live` up to date, by asking the server for the
// page again. The attribute's value says when that happens:
//
// - "events": when the event feed reports a change, and on a timer.
// - "timer": on the timer alone.
// - "never": only after an action, or when a filter changes.

import { filledIn, findAll, notify } from "./page.js";
import { render } from "./terminal.js";

/** The shortest time between two refreshes, however many events arrive. */
const TICK_MS = 700;
const TIMER_MS = 5000;
const TYPING_PAUSE_MS = 200;

/**
 * The HTML that the server last sent for each part, by the part's id. The page's own HTML will not
 * do for comparing, since `decorate` changes it.
 */
const lastSent = new Map(liveParts().map((part) => [part.id, part.innerHTML]));
let latestRequest = 0;

function liveParts() {
  return findAll("[data-live]", HTMLElement);
}

/**
 * Shows times in the reader's own zone, and a program's output in its colours.
 * @param {ParentNode} within
 */
function decorate(within) {
  for (const time of findAll("time.local", HTMLTimeElement, within)) {
    const date = new Date(time.dateTime);
    time.textContent = date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  }
  for (const block of findAll("[data-ansi]", HTMLElement, within)) {
    const lines = block.textContent.split("\n");
    block.replaceChildren(...lines.flatMap((line) => [...render(line), "\n"]));
  }
}

/**
 * Returns a key by which a control can be found again once it has been replaced.
 * @param {Element} control
 */
function keyOf(control) {
  return control.id || control.getAttribute("href");
}

/**
 * Replaces the content of a part, keeping the focus and the ticked boxes.
 * @param {HTMLElement} part
 * @param {HTMLElement} fresh
 */
function replace(part, fresh) {
  const ticked = new Set(findAll("input:checked", HTMLInputElement, part).map((box) => box.id));
  const focused = document.activeElement;
  const focusedKey = focused && part.contains(focused) ? keyOf(focused) : null;
  lastSent.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  decorate(part);
  for (const control of findAll("a, button, input", HTMLElement, part)) {
    if (control instanceof HTMLInputElement) control.checked = ticked.has(control.id);
    if (focusedKey && keyOf(control) === focusedKey) control.focus({ preventScroll: true });
  }
  part.dispatchEvent(new Event("change", { bubbles: true }));
}

/** Fetches the page again, and replaces the parts that have changed. A failure changes nothing. */
export async function refresh() {
  latestRequest += 1;
  const request = latestRequest;
  const response = await fetch(location.href).catch(() => null);
  if (!response) return;
  // The server redirects to the login page once the session has ended.
  if (response.redirected) location.reload();
  const text = await response.text().catch(() => "");
  if (request !== latestRequest) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.status === 422) notify(page.getElementById("trouble")?.textContent ?? "");
  for (const part of liveParts()) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.innerHTML !== lastSent.get(part.id)) replace(part, fresh);
  }
}

/** @param {HTMLFormElement} form */
function filterAsTyped(form) {
  let timer = 0;
  const apply = () => {
    const query = new URLSearchParams(filledIn(form)).toString();
    history.replaceState(null, "", query ? `${location.pathname}?${query}` : location.pathname);
    void refresh();
  };
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_PAUSE_MS);
  });
}

/** Refreshes the page when the event feed reports a change, or when the timer runs out. */
class Refresher {
  /** @type {EventSource | null} */
  #feed = null;
  #hasChanges = false;
  #refreshedAt = Date.now();

  scheduleTick() {
    setTimeout(() => this.#tick(), TICK_MS);
  }

  async #tick() {
    this.#maintainFeed();
    if (this.#isDue()) {
      this.#hasChanges = false;
      this.#refreshedAt = Date.now();
      await refresh();
    }
    this.scheduleTick();
  }

  #maintainFeed() {
    // A browser allows few connections to one host, so a hidden tab gives its own up.
    if (document.hidden || this.#feed?.readyState === EventSource.CLOSED) {
      this.#feed?.close();
      this.#feed = null;
    } else if (!this.#feed && document.querySelector('[data-live="events"]')) {
      const noteChange = () => {
        this.#hasChanges = true;
      };
      this.#feed = new EventSource("/api/v1/events");
      this.#feed.onmessage = noteChange;
      // Events may have been missed while the feed was closed.
      this.#feed.onopen = noteChange;
    }
  }

  #isDue() {
    // A refresh would take away the text that the reader has selected.
    const hasSelection = !getSelection()?.isCollapsed;
    if (document.hidden || hasSelection) return false;
    return this.#hasChanges || Date.now() - this.#refreshedAt > TIMER_MS;
  }
}

export function keepLive() {
  decorate(document);
  for (const form of findAll("form[data-instant]", HTMLFormElement)) {
    filterAsTyped(form);
  }
  if (document.querySelector('[data-live="events"], [data-live="timer"]')) {
    new Refresher().scheduleTick();
  }
}
