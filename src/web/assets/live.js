// Keeps the parts of a page that are marked `data-live` up to date, by asking the server for the page again.

import { filledIn, findAll, notify } from "./page.js";
import { render } from "./terminal.js";

const LEAST_PAUSE = 700;
const TIMER = 5000;

/** What the server last sent for each part, by its id. */
const sent = new Map(findAll("[data-live]", HTMLElement).map((part) => [part.id, part.innerHTML]));
let latestRequest = 0;

/** @param {ParentNode} within */
function finish(within) {
  for (const time of findAll("time.local", HTMLTimeElement, within)) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  }
  for (const block of findAll("[data-ansi]", HTMLElement, within)) {
    block.replaceChildren(...block.textContent.split("\n").flatMap((line) => [...render(line), "\n"]));
  }
}

/**
 * Keeps the focus and the ticked boxes.
 * @param {HTMLElement} part
 * @param {HTMLElement} fresh
 */
function replace(part, fresh) {
  const ticked = new Set(findAll("input:checked", HTMLInputElement, part).map((box) => box.id));
  const keyOf = (/** @type {Element} */ control) => control.id || control.getAttribute("href");
  const focus = document.activeElement && part.contains(document.activeElement) && keyOf(document.activeElement);
  sent.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  finish(part);
  for (const control of findAll("a, button, input", HTMLElement, part)) {
    if (control instanceof HTMLInputElement) control.checked = ticked.has(control.id);
    if (focus && keyOf(control) === focus) control.focus({ preventScroll: true });
  }
  part.dispatchEvent(new Event("change", { bubbles: true }));
}

export async function refresh() {
  const request = ++latestRequest;
  const response = await fetch(location.href).catch(() => null);
  if (response?.redirected) location.reload();
  const text = (await response?.text().catch(() => "")) ?? "";
  if (request !== latestRequest) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response?.status === 422) notify(page.getElementById("trouble")?.textContent ?? "");
  for (const part of findAll("[data-live]", HTMLElement)) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.innerHTML !== sent.get(part.id)) replace(part, fresh);
  }
}

/** @param {HTMLFormElement} form */
function filterAsTyped(form) {
  let timer = 0;
  const apply = () => {
    history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(filledIn(form))}`.replace(/\?$/, ""));
    void refresh();
  };
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(apply, 200);
  });
}

export function keepLive() {
  finish(document);
  findAll("form[data-instant]", HTMLFormElement).forEach(filterAsTyped);
  if (!document.querySelector('[data-live="events"], [data-live="timer"]')) return;
  let hasNews = false;
  let refreshedAt = Date.now();
  /** @type {EventSource | null} */
  let events = null;
  const tick = async () => {
    // A browser allows one host few connections, so a hidden tab gives its own up.
    if (document.hidden || events?.readyState === EventSource.CLOSED) {
      events?.close();
      events = null;
    } else if (!events && document.querySelector('[data-live="events"]')) {
      events = new EventSource("/api/v1/events");
      events.onmessage = events.onopen = () => (hasNews = true);
    }
    const isReading = !getSelection()?.isCollapsed;
    if (!document.hidden && !isReading && (hasNews || Date.now() - refreshedAt > TIMER)) {
      [hasNews, refreshedAt] = [false, Date.now()];
      await refresh();
    }
    setTimeout(tick, LEAST_PAUSE);
  };
  setTimeout(tick, LEAST_PAUSE);
}
