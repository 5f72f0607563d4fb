// Makes a part of the page equal to a fresh copy, by changing only what differs. Elements stay, and
// with them whatever the reader is doing: choices, ticks, focus, scroll positions and selected text.

import { findAll, isChanged } from "./page.js";
import { render } from "./terminal.js";

/** The reader, or a script on their behalf, has the say over these attributes and elements. */
const READERS_ATTRIBUTES = new Set(["open", "tabindex", "data-pointed", "aria-invalid", "aria-busy"]);
const READERS_ELEMENTS = "[data-field] > .error, .errors, .line-numbers";

/**
 * Shows times in the reader's own zone, and a program's output in its colours.
 * @param {ParentNode} within
 */
export function decorate(within) {
  for (const time of findAll("time.local", HTMLTimeElement, within)) {
    const date = new Date(time.dateTime);
    time.title = time.textContent;
    const isWholeMinute = date.getTime() % 60_000 === 0;
    const timeStyle = isWholeMinute ? "short" : "medium";
    time.textContent = date.toLocaleString(undefined, { dateStyle: "medium", timeStyle });
  }
  for (const block of findAll("[data-ansi]", HTMLElement, within)) {
    const lines = block.textContent.split("\n");
    block.replaceChildren(...lines.flatMap((line) => [...render(line), "\n"]));
  }
  for (const place of findAll("[data-origin]", HTMLElement, within)) {
    place.textContent = location.origin;
  }
}

/**
 * Nodes with the same key stand for each other. Where several have one key, they pair up in order.
 * @param {Node} node
 */
function keyOf(node) {
  if (node instanceof HTMLOptionElement) return `option ${node.value}`;
  if (node instanceof Element) return `${node.nodeName} ${node.id || node.classList[0]}`;
  return node.nodeName;
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !READERS_ATTRIBUTES.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (READERS_ATTRIBUTES.has(name) || old.getAttribute(name) === value) continue;
    // The content security policy forbids setting a style as an attribute.
    if (name === "style" && old instanceof HTMLElement) {
      old.style.cssText = value;
    } else {
      old.setAttribute(name, value);
    }
  }
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patchChildren(old, fresh) {
  // Each list is in reverse, so that `pop` takes its first node.
  const unpaired = Map.groupBy([...old.childNodes].reverse(), keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const partner = unpaired.get(keyOf(child))?.pop();
    if (partner) patchNode(partner, child);
    return partner ?? child;
  });
  for (const child of [...unpaired.values()].flat()) {
    child.remove();
  }
  let next = old.firstChild;
  for (const child of wanted) {
    // Where one node has moved down, it is left to be moved later, and those that it passes stay.
    if (child === next || child === next?.nextSibling) {
      next = child.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches(READERS_ELEMENTS)) return;
  // A field's attributes are only its default, which shows until the reader changes the field. A
  // browser keeps to that by itself, except in a menu whose options change.
  const ownChoice = old instanceof HTMLSelectElement && isChanged(old) ? old.selectedOptions[0] : undefined;
  patchAttributes(old, fresh);
  patchChildren(old, fresh);
  if (old instanceof HTMLSelectElement) {
    const choice = ownChoice?.isConnected ? ownChoice : [...old.options].find((option) => option.defaultSelected);
    if (choice && !choice.selected) choice.selected = true;
  }
}

/**
 * If the focused element goes, the nearest one around it takes the focus, so that Tab goes on from
 * the same place.
 * @param {Element} part
 * @param {Element} fresh
 */
export function patch(part, fresh) {
  const focusAndAround = [];
  for (let outer = document.activeElement; part.contains(outer) && outer; outer = outer.parentElement) {
    focusAndAround.push(outer);
  }
  decorate(fresh);
  patchNode(part, fresh);
  const heir = focusAndAround.find((element) => element.isConnected);
  if (heir instanceof HTMLElement && heir !== document.activeElement) {
    if (heir.tabIndex < 0) heir.tabIndex = -1;
    heir.focus({ preventScroll: true });
  }
}
