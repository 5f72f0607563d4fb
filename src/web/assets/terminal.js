// Shows a program's output as a terminal would, with colours and with lines that are drawn over.

import { element } from "./page.js";

/**
 * @typedef {object} Style
 * @property {string} [color]
 * @property {string} [backgroundColor]
 * @property {string} [fontWeight]
 * @property {string} [fontStyle]
 * @property {string} [textDecoration]
 * @property {string} [opacity]
 */

/** @typedef {{ text: string, style: Style }} StyledText */

const ESCAPE = "\u001b";
const BELL = "\u0007";

/** A control sequence, such as `ESC[31m`. The groups are its parameters and its command. */
const CONTROL_SEQUENCE = `${ESCAPE}\\[([0-9;:?]*)([@-~])`;
/** A command to the operating system, such as one that sets the window's title. */
const SYSTEM_COMMAND = `${ESCAPE}\\][^${BELL}${ESCAPE}]*(?:${BELL}|${ESCAPE}\\\\)`;
const CHARACTER_SET = `${ESCAPE}\\(.`;
/** One escape sequence, or else one character. */
const TOKEN = new RegExp(`${CONTROL_SEQUENCE}|${SYSTEM_COMMAND}|${CHARACTER_SET}|[^]`, "gu");
const STYLE_CHANGE = new RegExp(`${ESCAPE}\\[([0-9;:]*)m`, "g");
/** A new line, or a move of the cursor upwards. */
const LINE_CHANGE = new RegExp(`(\n|${ESCAPE}\\[\\d*[AF])`);
/** The start of a control sequence whose rest has not arrived yet. */
const UNFINISHED = new RegExp(`${ESCAPE}(\\[[0-9;:?]{0,40})?$`);
const TASK_PREFIX = /^\[[\w./-]+\] /;
const LONGEST_LINE = 20_000;

/** The eight basic colours, and then their bright forms. */
const PALETTE = [
  "#5c6370", "#ff7b72", "#6fdd8b", "#e8c15f", "#79b8ff", "#d2a8ff", "#66d4de", "#d7dde6",
  "#8b949e", "#ffa198", "#8ff0a4", "#ffe08a", "#a5d0ff", "#e2c5ff", "#9aeef5", "#ffffff",
];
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
 * Returns one of the 256 numbered colours: the palette, a cube of 6 × 6 × 6, and then 24 greys.
 * @param {number} number
 * @returns {string}
 */
function numberedColour(number) {
  if (number < 16) return PALETTE[number] ?? "";
  if (number < 232) {
    const channels = [36, 6, 1].map((step) => {
      const level = Math.floor((number - 16) / step) % 6;
      return level === 0 ? 0 : 55 + 40 * level;
    });
    return `rgb(${channels.join(",")})`;
  }
  const grey = 8 + 10 * (number - 232);
  return `rgb(${grey},${grey},${grey})`;
}

/**
 * Takes a colour off the front of `codes`: either 5 and its number, or 2 and its three channels.
 * @param {number[]} codes
 * @returns {string}
 */
function takeColour(codes) {
  const form = codes.shift();
  if (form === 5) return numberedColour(codes.shift() ?? 0);
  return `rgb(${codes.splice(0, 3).join(",")})`;
}

/**
 * Returns what one code changes in a style.
 * @param {number} code
 * @param {number[]} following the codes after it, from which it takes its arguments
 * @returns {Style}
 */
function effectOf(code, following) {
  if (code === 38) return { color: takeColour(following) };
  if (code === 48) return { backgroundColor: takeColour(following) };
  if (code >= 30 && code <= 37) return { color: numberedColour(code - 30) };
  if (code >= 40 && code <= 47) return { backgroundColor: numberedColour(code - 40) };
  if (code >= 90 && code <= 97) return { color: numberedColour(code - 90 + 8) };
  if (code >= 100 && code <= 107) return { backgroundColor: numberedColour(code - 100 + 8) };
  return EFFECTS[code] ?? {};
}

/**
 * Applies the parameters of an `ESC[…m` sequence to a style. Code 0 resets the style.
 * @param {Style} style
 * @param {string} parameters
 * @returns {Style}
 */
function restyle(style, parameters) {
  const codes = parameters.split(/[;:]/).map(Number);
  for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
    style = code === 0 ? {} : { ...style, ...effectOf(code, codes) };
  }
  return style;
}

/**
 * Prints a line, and returns the character that is left in each column.
 * @param {string} line
 * @param {Style} style the style at its start
 * @param {number} home the leftmost column that the cursor may go back to
 * @returns {StyledText[]}
 */
function printCells(line, style, home) {
  /** @type {StyledText[]} */
  const cells = [];
  let column = 0;
  for (const [text, parameters = "", command] of line.matchAll(TOKEN)) {
    if (command === "m") {
      style = restyle(style, parameters);
    } else if (command === "K") {
      // With a parameter this erases the whole line, and without one the rest of it.
      cells.length = Number(parameters) ? home : Math.min(column, cells.length);
    } else if (command === "G") {
      // This moves the cursor to a column, which is counted from 1.
      const offset = Math.max((Number(parameters) || 1) - 1, 0);
      column = Math.min(home + offset, cells.length);
    } else if (text === "\r") {
      column = home;
    } else if (text === "\b") {
      column = Math.max(column - 1, home);
    } else if (text >= " " || text === "\t") {
      cells[column] = { text, style };
      column += 1;
    }
  }
  // Erasing can leave holes before the cursor.
  return Array.from(cells, (cell) => cell ?? { text: " ", style: {} });
}

/**
 * Joins neighbouring cells that have the same style.
 * @param {StyledText[]} cells
 * @returns {StyledText[]}
 */
function joinCells(cells) {
  /** @type {StyledText[]} */
  const joined = [];
  for (const cell of cells) {
    const last = joined.at(-1);
    if (last?.style === cell.style) {
      last.text += cell.text;
    } else {
      joined.push({ ...cell });
    }
  }
  return joined;
}

/**
 * @param {StyledText} styled
 * @param {string} search the text to mark
 * @returns {HTMLElement}
 */
function toSpan({ text, style }, search) {
  const span = element("span", "");
  const parts = search ? text.split(search) : [text];
  for (const [index, part] of parts.entries()) {
    if (index > 0) span.append(element("mark", search));
    span.append(part);
  }
  Object.assign(span.style, style);
  return span;
}

/**
 * Renders a line as it stands once all of it has been printed.
 * @param {string} line
 * @param {Style} style the style at its start
 * @param {string} search the text to mark
 * @param {boolean} isShared whether it begins with its task's name, which is never drawn over
 * @returns {HTMLElement[]}
 */
export function render(line, style = {}, search = "", isShared = false) {
  const prefix = isShared ? TASK_PREFIX.exec(line) : null;
  const cells = printCells(line, style, prefix ? prefix[0].length : 0);
  return joinCells(cells).map((styled) => toSpan(styled, search));
}

/** Holds output that arrives in pieces as plain strings, which are rendered only when in view. */
export class Screen {
  /** @type {string[]} */
  lines = [""];
  /**
   * The style at the start of those lines that have one.
   * @type {Map<number, Style>}
   */
  styles = new Map();
  /** Whether several tasks write here. The cursor then never moves up, into another's lines. */
  isShared = false;
  /** @type {Style} */
  #style = {};
  #row = 0;
  #heldBack = "";

  /** The number of lines, not counting an empty one at the end. */
  get length() {
    return this.lines.at(-1) ? this.lines.length : this.lines.length - 1;
  }

  /** @param {string} piece */
  write(piece) {
    const text = this.#heldBack + piece;
    this.#heldBack = UNFINISHED.exec(text.slice(-50))?.[0] ?? "";
    const complete = text.slice(0, text.length - this.#heldBack.length);
    // The pattern has a group, so the parts alternate between text and changes of line.
    for (const [index, part] of complete.split(LINE_CHANGE).entries()) {
      if (index % 2 === 0) {
        this.#print(part);
      } else if (part === "\n") {
        this.#move(1);
      } else if (!this.isShared) {
        const rowsUp = Number(part.slice(2, -1)) || 1;
        this.#move(-rowsUp);
      }
    }
  }

  /**
   * Moves the cursor to the start of another line.
   * @param {number} rowsDown
   */
  #move(rowsDown) {
    this.#row = Math.max(this.#row + rowsDown, 0);
    if (this.#row < this.lines.length) {
      this.#print("\r");
      return;
    }
    this.lines.push("");
    const isStyled = Object.values(this.#style).some(Boolean);
    if (isStyled) this.styles.set(this.#row, this.#style);
  }

  /** @param {string} text */
  #print(text) {
    let line = (this.lines[this.#row] ?? "") + text;
    if (line.length > LONGEST_LINE) {
      // A progress bar's earlier frames have been drawn over, so they can be dropped.
      const recentFrames = line.lastIndexOf("\r", line.length - LONGEST_LINE / 4);
      line = line.slice(Math.max(recentFrames, 0));
    }
    // A line that is still too long goes on in the next.
    while (line.length > LONGEST_LINE) {
      this.lines[this.#row] = line.slice(0, LONGEST_LINE);
      this.#move(1);
      line = line.slice(LONGEST_LINE);
    }
    this.lines[this.#row] = line;
    if (!text.includes(ESCAPE)) return;
    for (const [, parameters = ""] of text.matchAll(STYLE_CHANGE)) {
      this.#style = restyle(this.#style, parameters);
    }
  }
}
