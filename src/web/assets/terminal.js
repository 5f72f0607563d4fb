// Shows one line of a program's output as a terminal would, with colours and with text drawn over.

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

/** @typedef {{ text: string, style: Style, isMarked?: boolean }} StyledText */

export const ESCAPE = "\u001b";
const BELL = "\u0007";

/** A control sequence, such as `ESC[31m`. The groups are its parameters and its command. */
const CONTROL_SEQUENCE = `${ESCAPE}\\[([0-9;:?]*)([@-~])`;
/** A command to the operating system, such as one that sets the window's title. */
const SYSTEM_COMMAND = `${ESCAPE}\\][^${BELL}${ESCAPE}]*(?:${BELL}|${ESCAPE}\\\\)`;
const CHARACTER_SET = `${ESCAPE}\\(.`;
/** One escape sequence, or else one character. */
const TOKEN = new RegExp(`${CONTROL_SEQUENCE}|${SYSTEM_COMMAND}|${CHARACTER_SET}|[^]`, "gu");
const STYLE_CHANGE = new RegExp(`${ESCAPE}\\[([0-9;:]*)m`, "g");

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
 * Returns the style that a text leaves behind.
 * @param {Style} style the style at its start
 * @param {string} text
 * @returns {Style}
 */
export function styleAfter(style, text) {
  if (!text.includes(ESCAPE)) return style;
  for (const [, parameters = ""] of text.matchAll(STYLE_CHANGE)) {
    style = restyle(style, parameters);
  }
  return style;
}

/**
 * Prints a line, and returns the character that is left in each column.
 * @param {string} line
 * @param {Style} style the style at its start
 * @returns {StyledText[]}
 */
function printCells(line, style) {
  /** @type {StyledText[]} */
  const cells = [];
  let column = 0;
  for (const [text, parameters = "", command] of line.matchAll(TOKEN)) {
    if (command === "m") {
      style = restyle(style, parameters);
    } else if (command === "K") {
      // With a parameter this erases the whole line, and without one the rest of it.
      cells.length = Number(parameters) ? 0 : Math.min(column, cells.length);
    } else if (command === "G") {
      // This moves the cursor to a column, which is counted from 1.
      const offset = Math.max((Number(parameters) || 1) - 1, 0);
      column = Math.min(offset, cells.length);
    } else if (text === "\r") {
      column = 0;
    } else if (text === "\b") {
      column = Math.max(column - 1, 0);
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
    if (last?.style === cell.style && last.isMarked === cell.isMarked) {
      last.text += cell.text;
    } else {
      joined.push({ ...cell });
    }
  }
  return joined;
}

/**
 * Marks the cells that show a match, whatever colours they have.
 * @param {StyledText[]} cells
 * @param {RegExp} search
 */
function markCells(cells, search) {
  // A character may take two of a string's units.
  const cellOfUnit = cells.flatMap((cell) => Array.from({ length: cell.text.length }, () => cell));
  for (const match of cells.map((cell) => cell.text).join("").matchAll(search)) {
    for (const cell of cellOfUnit.slice(match.index, match.index + match[0].length)) {
      cell.isMarked = true;
    }
  }
}

/**
 * @param {StyledText} styled
 * @returns {HTMLElement}
 */
function toSpan({ text, style, isMarked }) {
  if (isMarked) return element("mark", text);
  const span = element("span", text);
  Object.assign(span.style, style);
  // The default colour is light, so on a background it becomes black or white, whichever shows.
  if (style.backgroundColor && !style.color) {
    span.style.color = `lab(from ${style.backgroundColor} calc((55 - l) * 1000) 0 0)`;
  }
  return span;
}

/**
 * Renders a line as it stands once all of it has been printed.
 * @param {string} line
 * @param {Style} style the style at its start
 * @param {RegExp | null} search what to mark
 * @returns {HTMLElement[]}
 */
export function render(line, style = {}, search = null) {
  const cells = printCells(line, style);
  if (search) markCells(cells, search);
  return joinCells(cells).map(toSpan);
}
