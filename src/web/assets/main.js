// The entry point of every page. It starts the scripts that the page needs.

import { enableActions } from "./actions.js";
import { keepLive } from "./live.js";
import { find, findAll } from "./page.js";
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

enableTheme();
enableActions();
keepLive();
document.addEventListener("keydown", onKey);
if (document.getElementById("submit")) enableSubmit();
if (document.getElementById("log")) showLog();
