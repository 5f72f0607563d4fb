// Keeps what has been typed into a page's forms while its user logs in again. A draft stays in the
// tab, comes back only for the same user, and never holds a password or a secret.

import { findControls, isChanged } from "./page.js";

/** @typedef {{ index: number, name: string, value: string, checked: boolean }} Typed */

const KEPT = "form[id]:not(#secret, .filters) [name]:not([type=password], [type=hidden])";

function storageKey() {
  return `draft ${document.body.dataset.user} ${location.pathname}${location.search}`;
}

/** Untouched fields are left out, since someone else may change what they show in the meantime. */
export function keepDrafts() {
  /** @type {Typed[]} */
  const typed = [];
  for (const [index, control] of findControls(KEPT).entries()) {
    if (!isChanged(control) || control.closest("[data-sent]")) continue;
    typed.push({ index, name: control.name, value: control.value, checked: control.matches(":checked") });
  }
  sessionStorage.setItem(storageKey(), JSON.stringify(typed));
}

export function restoreDrafts() {
  /** @type {Typed[]} */
  const typed = JSON.parse(sessionStorage.getItem(storageKey()) ?? "[]");
  sessionStorage.removeItem(storageKey());
  const controls = findControls(KEPT);
  for (const { index, name, value, checked } of typed) {
    const control = controls[index];
    if (control?.name !== name) continue;
    control.value = value;
    if (control instanceof HTMLInputElement) control.checked = checked;
  }
}
