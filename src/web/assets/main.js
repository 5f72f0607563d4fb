// Starts what the page has a use for.

import { enableActions } from "./actions.js";
import { keepLive } from "./live.js";
import { find, findAll } from "./page.js";
import { enableSubmit } from "./submit.js";
import { showLog } from "./viewer.js";

function enableTheme() {
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("theme") ?? "";
  find("#theme", HTMLButtonElement).addEventListener("click", () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  });
}

/**
 * `/` goes to the search, and `j` and `k` move through a list of jobs.
 * @param {KeyboardEvent} event
 */
function onKey(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input:not([type=checkbox]), textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const links = findAll(".jobs .name a", HTMLAnchorElement);
  const place = links.findIndex((link) => link.closest("tr")?.contains(document.activeElement));
  const targets = new Map([["/", document.getElementById("search")], ["j", links[place + 1]], ["k", links[place - 1]]]);
  const target = targets.get(event.key);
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
