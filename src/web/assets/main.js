// The entry point of every page. It starts the scripts that the page needs.

import { enableActions } from "./actions.js";
import { keepDrafts, restoreDrafts } from "./drafts.js";
import { enableEditors } from "./forms.js";
import { keepLive } from "./live.js";
import { around, find, findAll } from "./page.js";
import { enableSelection } from "./selection.js";
import { enableSubmit } from "./submit.js";
import { showLog } from "./viewer.js";

function enableTheme() {
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("theme") ?? "";
  find("#theme", HTMLButtonElement).addEventListener("click", () => {
    const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark;
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  });
}

/**
 * Returns the element that a key moves the focus to. `/` goes to the search, and `j` and `k` move
 * through a list of jobs.
 * @param {string} key
 * @returns {HTMLElement | null | undefined}
 */
function shortcutTarget(key) {
  if (key === "/") return document.getElementById("search");
  const links = findAll(".jobs .name a", HTMLAnchorElement);
  const focused = links.findIndex((link) => link.closest("tr")?.contains(document.activeElement));
  if (key === "j") return links[focused + 1];
  if (key === "k") return links[focused - 1];
  return null;
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const textControls = "input:not([type=checkbox]), textarea, select";
  const isTyping = event.target instanceof Element && event.target.matches(textControls);
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = shortcutTarget(event.key);
  if (target) {
    event.preventDefault();
    target.focus();
  }
}

/**
 * Brings forward all curves and rows of the job or task that is pointed at.
 * @param {Event} event
 */
function pointAtCurve({ target }) {
  const key = around(target, "[data-curve]")?.dataset.curve;
  for (const other of document.querySelectorAll("[data-curve]")) {
    other.toggleAttribute("data-pointed", other.getAttribute("data-curve") === key);
  }
}

/**
 * The browser may keep a page whole for the Back button, though its user logs out meanwhile. So it
 * is put away empty, and loaded afresh when it comes back.
 */
function distrustKeptPages() {
  addEventListener("pagehide", ({ persisted }) => {
    if (!persisted) return;
    keepDrafts();
    find("main", HTMLElement).replaceChildren();
  });
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) location.reload();
  });
}

restoreDrafts();
distrustKeptPages();
enableTheme();
enableActions();
enableEditors();
enableSelection();
keepLive();
document.addEventListener("keydown", onKey);
document.addEventListener("pointerover", pointAtCurve);
document.addEventListener("focusin", pointAtCurve);
if (document.getElementById("submit")) enableSubmit();
if (document.getElementById("log")) showLog();
