// What a terminal would make of a program's output: colours, and lines that are drawn over.

import { element } from "./page.js";

/**
 * @typedef {{ color?: string, backgroundColor?: string, fontWeight?: string, fontStyle?: string, textDecoration?: string, opacity?: string }} Style
 */

const ESCAPE = "\u001b";
const PALETTE = "5c6370 ff7b72 6fdd8b e8c15f 79b8ff d2a8ff 66d4de d7dde6 8b949e ffa198 8ff0a4 ffe08a a5d0ff e2c5ff 9aeef5 ffffff".split(" ");
const CONTROL = new RegExp(`${ESCAPE}\\[([0-9;:?]*)([@-~])|${ESCAPE}\\][^\u0007${ESCAPE}]*(?:\u0007|${ESCAPE}\\\\)|${ESCAPE}\\(.|[^]`, "gu");
const STYLE_CHANGE = new RegExp(`${ESCAPE}\\[([0-9;:]*)m`, "g");
const LINE_CHANGE = new RegExp(`(\n|${ESCAPE}\\[\\d*[AF])`);
const UNFINISHED = new RegExp(`${ESCAPE}(\\[[0-9;:?]{0,40})?$`);
const TASK_PREFIX = /^\[[\w./-]+\] /;
const LONGEST_LINE = 20_000;
/** @type {Record<number, Style>} */
const EFFECTS = {
  1: { fontWeight: "bold" },
  2: { opacity: "0.7" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};

/**
 * One of the 256 numbered colours.
 * @param {number} number
 * @returns {string}
 */
function colour(number) {
  if (number < 16) return `#${PALETTE[number]}`;
  const cube = [36, 6, 1].map((step) => Math.floor((number - 16) / step) % 6).map((level) => level && 55 + 40 * level);
  return `rgb(${number < 232 ? cube : Array(3).fill(8 + 10 * (number - 232))})`;
}

/**
 * @param {Style} style
 * @param {string} parameters
 * @returns {Style}
 */
function restyle(style, parameters) {
  const codes = parameters.split(/[;:]/).map(Number);
  for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
    const [tens, last] = [Math.floor(code / 10), code % 10];
    const layer = tens === 3 || tens === 9 ? "color" : "backgroundColor";
    if (code === 38 || code === 48) {
      style = { ...style, [layer]: codes.shift() === 5 ? colour(codes.shift() ?? 0) : `rgb(${codes.splice(0, 3)})` };
    } else if ([3, 4, 9, 10].includes(tens) && last < 8) {
      style = { ...style, [layer]: colour(last + (tens > 4 ? 8 : 0)) };
    } else {
      style = code === 0 ? {} : { ...style, ...EFFECTS[code] };
    }
  }
  return style;
}

/**
 * A line as it stands once all of it has been printed.
 * @param {string} line
 * @param {Style} style at its start
 * @param {string} wanted text to mark
 * @param {boolean} isShared whether it begins with its task's name, which is never drawn over
 * @returns {HTMLElement[]}
 */
export function render(line, style = {}, wanted = "", isShared = false) {
  /** @type {{ text: string, style: Style }[]} */
  const cells = [];
  const home = isShared ? (TASK_PREFIX.exec(line)?.[0].length ?? 0) : 0;
  let column = 0;
  for (const [text, parameters = "", command] of line.matchAll(CONTROL)) {
    if (command === "m") style = restyle(style, parameters);
    else if (command === "K") cells.length = Number(parameters) ? home : Math.min(column, cells.length);
    else if (command === "G") column = Math.min(home + Math.max(Number(parameters) - 1 || 0, 0), cells.length);
    else if (text === "\r") column = home;
    else if (text === "\b") column = Math.max(column - 1, home);
    else if (text >= " " || text === "\t") cells[column++] = { text, style };
  }
  /** @type {typeof cells} */
  const runs = [];
  for (const cell of Array.from(cells, (cell) => cell ?? { text: " ", style: {} })) {
    const last = runs.at(-1);
    if (last?.style === cell.style) last.text += cell.text;
    else runs.push({ ...cell });
  }
  return runs.map((run) => {
    const span = element("span", "");
    const parts = wanted ? run.text.split(wanted) : [run.text];
    span.append(...parts.flatMap((part, index) => (index ? [element("mark", wanted), part] : [part])));
    Object.assign(span.style, run.style);
    return span;
  });
}

/** Output that arrives in pieces, kept as plain strings. Only the lines in view are ever rendered. */
export class Screen {
  /** @type {string[]} */
  lines = [""];
  /**
   * The style at the start of those lines that have one.
   * @type {Map<number, Style>}
   */
  styles = new Map();
  /** The lines above the cursor may be another task's, so it never moves up. */
  isShared = false;
  /** @type {Style} */
  #style = {};
  #row = 0;
  #heldBack = "";

  get length() {
    return this.lines.length - (this.lines.at(-1) ? 0 : 1);
  }

  /** @param {string} piece */
  write(piece) {
    const text = this.#heldBack + piece;
    this.#heldBack = UNFINISHED.exec(text.slice(-50))?.[0] ?? "";
    for (const [index, part] of text.slice(0, text.length - this.#heldBack.length).split(LINE_CHANGE).entries()) {
      if (index % 2 === 0) this.#print(part);
      else if (part === "\n" || !this.isShared) this.#move(part === "\n" ? 1 : -(Number(part.slice(2, -1)) || 1));
    }
  }

  /** @param {number} rows */
  #move(rows) {
    this.#row = Math.max(this.#row + rows, 0);
    if (this.#row < this.lines.length) return this.#print("\r");
    this.lines.push("");
    if (Object.values(this.#style).some(Boolean)) this.styles.set(this.#row, this.#style);
  }

  /** @param {string} text */
  #print(text) {
    let line = (this.lines[this.#row] ?? "") + text;
    if (line.length > LONGEST_LINE) {
      // A progress bar's earlier frames have been drawn over. Any other long line goes on in the next.
      line = line.slice(Math.max(line.lastIndexOf("\r", line.length - LONGEST_LINE / 4), 0));
      for (; line.length > LONGEST_LINE; line = line.slice(LONGEST_LINE)) {
        this.lines[this.#row] = line.slice(0, LONGEST_LINE);
        this.#move(1);
      }
    }
    this.lines[this.#row] = line;
    if (!text.includes(ESCAPE)) return;
    for (const [, parameters = ""] of text.matchAll(STYLE_CHANGE)) this.#style = restyle(this.#style, parameters);
  }
}
