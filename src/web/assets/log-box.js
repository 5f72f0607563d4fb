// The box in which a log scrolls. It has elements only for the rows that are in view or selected,
// so the number of rows hardly matters.

import { around, element, find } from "./page.js";
import { Screen } from "./screen.js";
import { render } from "./terminal.js";

/**
 * @typedef {import("./screen.js").Row} Row
 * @typedef {{ first: number, last: number }} RowRange
 */

const LINE_HEIGHT = 18;
/** Browsers cut an element off at some 17 million pixels, so past this the scroll bar is scaled. */
const LONGEST_SCROLL = 8_000_000;
/** A selection is let go once it is this many rows from the far edge of the view. */
const MOST_DRAWN = 5000;

export class LogBox {
  screen = new Screen(Infinity, false);
  /** @type {RegExp | null} */
  search = null;
  #box = find("#log", HTMLElement);
  #spacer = find("#log-height", HTMLElement);
  #lines = find("#log-lines", HTMLElement);
  #follow = find("#follow", HTMLInputElement);
  /** @type {Map<Row, { line: HTMLElement, text: string }>} */
  #drawn = new Map();
  /** The row that should be at the top. It cannot be until there are enough rows below it. */
  #wantedTop = 0;
  #top = 0;
  #lastTop = 0;
  #isPressed = false;
  #isDrawDue = false;
  #linkTo;

  /**
   * @param {(number: number) => string} linkTo gives the address of a line
   * @param {() => boolean} reachesEnd says whether the last row is the log's latest
   */
  constructor(linkTo, reachesEnd) {
    this.#linkTo = linkTo;
    this.#box.addEventListener("scroll", () => {
      const top = this.#scrolledTop();
      if (top === this.#top) return;
      // Scrolling up stops following the log, and scrolling to the end starts it again.
      this.#follow.checked = top >= this.#lastTop && reachesEnd();
      this.#wantedTop = top;
      this.drawSoon();
    });
    this.#box.addEventListener("pointerdown", () => {
      this.#isPressed = true;
    });
    for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
      document.addEventListener(type, () => {
        this.#isPressed = false;
        this.drawSoon();
      });
    }
    document.addEventListener("selectionchange", () => this.drawSoon());
    addEventListener("resize", () => this.drawSoon());
  }

  /**
   * Shows another screen, at the line that is at the top now if it has that.
   * @param {Screen} screen
   */
  show(screen) {
    const number = this.screen.rows[this.#top]?.number ?? 0;
    this.#wantedTop = Math.max(screen.rows.findIndex((row) => row.number >= number), 0);
    this.screen = screen;
    this.#drawn.clear();
    this.#lines.replaceChildren();
    this.#draw();
  }

  /** @param {Row} row */
  reveal(row) {
    this.#wantedTop = Math.max(this.screen.rows.lastIndexOf(row) - Math.floor(this.#rowsInView() / 3), 0);
    this.drawSoon();
  }

  /** Draws at the next frame, however often it is called before then. */
  drawSoon() {
    if (this.#isDrawDue) return;
    this.#isDrawDue = true;
    requestAnimationFrame(() => {
      this.#isDrawDue = false;
      this.#draw();
    });
  }

  #rowsInView() {
    return Math.floor(this.#box.clientHeight / LINE_HEIGHT);
  }

  #scrollRange() {
    return Math.min(this.#lastTop * LINE_HEIGHT, LONGEST_SCROLL);
  }

  #scrolledTop() {
    return Math.round(Math.min(this.#box.scrollTop / (this.#scrollRange() || 1), 1) * this.#lastTop);
  }

  /** @returns {RowRange | null} */
  #selectedRows() {
    const selection = getSelection();
    if (!selection || (selection.isCollapsed && !this.#isPressed)) return null;
    const ends = [selection.anchorNode, selection.focusNode].map((node) => around(node, "#log-lines > div"));
    const indexes = ends.filter((line) => line !== null).map((line) => Number(line.dataset.index));
    return indexes.length > 0 ? { first: Math.min(...indexes), last: Math.max(...indexes) } : null;
  }

  #draw() {
    const box = this.#box;
    const rowsInView = this.#rowsInView();
    const selected = this.#selectedRows();
    this.#lastTop = Math.max(this.screen.rows.length - rowsInView, 0);
    if (this.#follow.checked && !selected && !this.#isPressed) this.#wantedTop = this.#lastTop;
    this.#top = Math.min(this.#wantedTop, this.#lastTop);
    this.#spacer.style.height = `${box.clientHeight + this.#scrollRange()}px`;
    // Without this, the box would scroll back to the left when its long lines leave the view.
    this.#spacer.style.minWidth = box.scrollLeft > 0 ? `${box.scrollLeft + box.clientWidth}px` : "";
    if (this.#scrolledTop() !== this.#top) box.scrollTop = (this.#top / this.#lastTop) * this.#scrollRange();

    const inView = { first: this.#top, last: this.#top + rowsInView - 1 };
    const both = {
      first: Math.min(inView.first, selected?.first ?? Infinity),
      last: Math.max(inView.last, selected?.last ?? 0),
    };
    const range = both.last - both.first < MOST_DRAWN ? both : inView;
    this.#drawRows(range, selected);
    this.#lines.style.translate = `0 ${(range.first - this.#top) * LINE_HEIGHT}px`;
    this.#lines.style.setProperty("--digits", String(String(this.screen.lastNumber).length));
  }

  /**
   * Rows that have an element keep it, and a selected row also keeps its text.
   * @param {RowRange} range
   * @param {RowRange | null} selected
   */
  #drawRows(range, selected) {
    const rows = this.screen.rows.slice(range.first, range.last + 1);
    const wanted = new Set(rows);
    for (const [row, { line }] of this.#drawn) {
      if (wanted.has(row)) continue;
      line.remove();
      this.#drawn.delete(row);
    }
    let next = this.#lines.firstChild;
    for (const [offset, row] of rows.entries()) {
      const index = range.first + offset;
      const drawn = this.#drawn.get(row);
      const line = drawn?.line ?? this.#lines.insertBefore(element("div", ""), next);
      const isSelected = selected !== null && index >= selected.first && index <= selected.last;
      if (!drawn || (drawn.text !== row.text && !isSelected)) {
        line.className = row.kind;
        line.dataset.index = String(index);
        line.replaceChildren(...this.#contentOf(row));
        this.#drawn.set(row, { line, text: row.text });
      }
      line.classList.toggle("linked", row === this.screen.linkedRow);
      next = line.nextSibling;
    }
  }

  /** @param {Row} row */
  #contentOf(row) {
    if (row.kind === "divider") return [row.text];
    // The style sheet writes the number, which keeps it out of what is copied.
    const number = document.createElement("a");
    number.href = this.#linkTo(row.number);
    number.dataset.number = String(row.number);
    number.ariaLabel = `Line ${row.number}`;
    number.title = this.search ? "Show it among the lines around it" : "A link to this line";
    number.tabIndex = this.search ? 0 : -1;
    const content = render(row.text, row.style, this.search);
    if (row.prefix) content.unshift(Object.assign(element("span", row.prefix), { className: "prefix" }));
    return [number, ...content];
  }
}
