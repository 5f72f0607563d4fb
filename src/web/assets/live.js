// Keeps the parts of a page that are marked `data-live` up to date, by asking the server for the
// page again. That happens on a timer, and whenever the event stream that `data-feed` names reports
// a change. If it fails, the page says that it is out of date.

import { logInAgain } from "./api.js";
import { around, filledIn, find, findAll, showQuery } from "./page.js";
import { decorate, patch } from "./patch.js";
import { heldRows, showSelection } from "./selection.js";

/** The shortest time between two refreshes, however many events arrive. */
const TICK_MS = 700;
const TIMER_MS = 5000;
/** A page that is slow to make waits this many times as long as that took, before it asks again. */
const PACE = 4;
const LEAST_PATIENCE_MS = 10_000;
const TYPING_PAUSE_MS = 200;

let latestRequest = 0;
let lastTookMs = 0;
let shownAt = new Date();
let shownQuery = location.search;

/** @param {string | null} why */
function markOutOfDate(why) {
  const notice = find("#stale", HTMLElement);
  const text = `This page is out of date, and shows how things stood at ${shownAt.toLocaleTimeString()}. ${why}`;
  if (why !== null && notice.textContent !== text) notice.textContent = text;
  notice.hidden = why === null;
}

/** Rows that were found by another filter are not worth holding. */
function rowsToHold() {
  return location.search === shownQuery ? heldRows() : [];
}

/** @param {string[]} held */
async function fetchPage(held) {
  const headers = new Headers({ "x-regatta-refresh": "1" });
  if (held.length > 0) headers.set("x-regatta-held-rows", held.join(","));
  const began = performance.now();
  const signal = AbortSignal.timeout(Math.max(LEAST_PATIENCE_MS, Math.ceil(2 * lastTookMs)));
  try {
    const response = await fetch(location.href, { headers, signal });
    return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
  } catch {
    return null;
  } finally {
    lastTookMs = Math.min(performance.now() - began, LEAST_PATIENCE_MS * 2);
  }
}

/** Fetches the page again, and updates its live parts. */
export async function refresh() {
  latestRequest += 1;
  const request = latestRequest;
  const query = location.search;
  const held = rowsToHold();
  const answer = await fetchPage(held);
  if (request !== latestRequest || query !== location.search) return;
  if (answer?.response.redirected) {
    // The server redirects to the login page once the session has ended.
    logInAgain();
  } else if (!answer?.response.ok) {
    const trouble = answer?.page.getElementById("trouble")?.textContent;
    markOutOfDate(trouble ?? "The server cannot be reached. Trying again.");
  } else if (held.length === 0 && rowsToHold().length > 0) {
    await refresh();
  } else {
    for (const part of findAll("[data-live]", HTMLElement)) {
      const fresh = answer.page.getElementById(part.id);
      if (fresh) patch(part, fresh);
    }
    showSelection();
    shownAt = new Date();
    shownQuery = query;
    markOutOfDate(null);
  }
}

/** @param {HTMLFormElement} form */
function filterAsTyped(form) {
  let timer = 0;
  const apply = () => {
    showQuery(filledIn(form));
    void refresh();
  };
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_PAUSE_MS);
  });
}

/**
 * A link that is marked `data-in-place` changes only the query, so the reader keeps their place.
 * @param {MouseEvent} event
 */
function followInPlace(event) {
  const link = around(event.target, "a[data-in-place]");
  if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  showQuery(new URLSearchParams(link.search));
  void refresh();
}

/** Refreshes the page when the event feed reports a change, or when the timer runs out. */
class Refresher {
  #feedUrl = document.querySelector("[data-feed]")?.getAttribute("data-feed");
  /** @type {EventSource | null} */
  #feed = null;
  #hasChanges = false;
  #refreshedAt = performance.now();

  start() {
    document.addEventListener("visibilitychange", () => this.#maintainFeed());
    void this.#tick();
  }

  async #tick() {
    this.#maintainFeed();
    if (this.#isDue()) {
      this.#hasChanges = false;
      await refresh();
      this.#refreshedAt = performance.now();
    }
    setTimeout(() => this.#tick(), TICK_MS);
  }

  #maintainFeed() {
    // A browser allows few connections to one host, so a hidden tab gives its own up.
    if (document.hidden || this.#feed?.readyState === EventSource.CLOSED) {
      this.#feed?.close();
      this.#feed = null;
    } else if (!this.#feed && this.#feedUrl) {
      this.#feed = new EventSource(this.#feedUrl);
      // Events may have been missed before it opened, and an error may mean that the server is gone.
      for (const type of ["message", "open", "error"]) {
        this.#feed.addEventListener(type, () => {
          this.#hasChanges = true;
        });
      }
    }
  }

  #isDue() {
    const isHurried = this.#hasChanges || document.getElementById("unseen") !== null;
    const pause = Math.max(isHurried ? 0 : TIMER_MS, Math.min(lastTookMs * PACE, TIMER_MS * PACE));
    return !document.hidden && performance.now() - this.#refreshedAt > pause;
  }
}

export function keepLive() {
  decorate(document);
  for (const form of findAll("form[data-instant]", HTMLFormElement)) {
    filterAsTyped(form);
  }
  document.addEventListener("click", followInPlace);
  if (document.querySelector("[data-live]")) new Refresher().start();
}
