// Choosing jobs in the list. While someone is at it, the list keeps its rows where they are.

import { around, findAll } from "./page.js";

/** A pointer that has rested this long is no longer aiming at a row, unless it is on a box. */
const AIMING_MS = 3000;

let aimedAt = -Infinity;

export function tickedBoxes() {
  return findAll('input[name="job"]:checked', HTMLInputElement);
}

/** Returns the ids of the rows that must not move now. There are none if all may. */
export function heldRows() {
  const selection = getSelection();
  const isChoosing =
    tickedBoxes().length > 0 ||
    performance.now() - aimedAt < AIMING_MS ||
    (matchMedia("(hover: hover)").matches && document.querySelector(".jobs .tick:hover")) ||
    (!selection?.isCollapsed && around(selection?.anchorNode, ".jobs"));
  return isChoosing ? findAll(".jobs tbody tr", HTMLElement).map((row) => row.id) : [];
}

/** Keeps the box that ticks all rows, and the button that cancels them, in step with the rows. */
export function showSelection() {
  const count = tickedBoxes().length;
  const offered = document.querySelectorAll('input[name="job"]').length;
  for (const all of findAll("#select-all", HTMLInputElement)) {
    all.checked = count === offered;
    all.indeterminate = count > 0 && count < offered;
  }
  for (const button of findAll("#cancel-selected", HTMLButtonElement)) {
    if (offered > 0) button.hidden = false;
    button.ariaDisabled = String(count === 0);
    button.textContent = count === 0 ? "Cancel selected" : `Cancel ${count} selected`;
  }
}

export function enableSelection() {
  for (const type of ["pointermove", "pointerdown"]) {
    document.addEventListener(type, ({ target }) => {
      aimedAt = around(target, ".jobs") ? performance.now() : -Infinity;
    });
  }
  document.addEventListener("change", ({ target }) => {
    if (target instanceof HTMLInputElement && target.id === "select-all") {
      for (const box of findAll('input[name="job"]', HTMLInputElement)) {
        box.checked = target.checked;
      }
    }
    showSelection();
  });
}
