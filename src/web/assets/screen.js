// Turns a log's records into rows, which are plain strings until they come into view.
//
// Each container writes as if it had a terminal of its own, with its own cursor and colours. The
// rows of all containers are in the order in which they were begun.

import { ESCAPE, styleAfter } from "./terminal.js";

/**
 * @typedef {import("./terminal.js").Style} Style
 * @typedef {import("./log-stream.js").LogRecord} LogRecord
 */

/**
 * @typedef {object} Row
 * @property {"text" | "gap" | "divider"} kind
 * @property {number} number that of the record which began it
 * @property {string} prefix
 * @property {string} text
 * @property {Style} style the style at its start
 */

/** A new line, or a move of the cursor upwards. */
const LINE_CHANGE = new RegExp(`(\n|${ESCAPE}\\[\\d*[AF])`);
/** The start of a control sequence whose rest has not arrived yet. */
const UNFINISHED = new RegExp(`${ESCAPE}(\\[[0-9;:?]{0,40})?$`);
const LONGEST_LINE = 20_000;

/** One container's terminal. */
class Writer {
  /** @type {Row[]} */
  #rows = [];
  /** The cursor's row. It is one past the last until something is printed there. */
  #at = 0;
  /** @type {Style} */
  #style = {};
  #heldBack = "";
  #isLineOpen = false;
  #shared;

  /** @param {Row[]} shared the rows of all containers */
  constructor(shared) {
    this.#shared = shared;
  }

  /** Leaves the rows so far as they are, whatever comes next. */
  startAfresh() {
    this.#rows = [];
    this.#at = 0;
    this.#heldBack = "";
  }

  /**
   * @param {LogRecord} record
   * @returns {Row | undefined} the first row that it has printed on
   */
  write(record) {
    // A container that starts again does not go on with its last line.
    if (this.#isLineOpen && !record.continuation) this.startAfresh();
    this.#isLineOpen = !record.text.endsWith("\n");
    const text = this.#heldBack + record.text;
    this.#heldBack = UNFINISHED.exec(text.slice(-50))?.[0] ?? "";
    const complete = text.slice(0, text.length - this.#heldBack.length);
    const first = this.#currentRow(record);
    // The pattern has a group, so the parts alternate between text and changes of line.
    for (const [index, part] of complete.split(LINE_CHANGE).entries()) {
      if (index % 2 === 0) {
        if (part) this.#print(part, record);
      } else if (part === "\n") {
        this.#currentRow(record);
        this.#move(1);
      } else {
        this.#move(-(Number(part.slice(2, -1)) || 1));
      }
    }
    return first;
  }

  /** @param {LogRecord} record */
  #currentRow({ number, prefix = "" }) {
    let row = this.#rows[this.#at];
    if (!row) {
      row = { kind: "text", number, prefix, text: "", style: this.#style };
      this.#rows.push(row);
      this.#shared.push(row);
    }
    return row;
  }

  /**
   * Moves the cursor to the start of another row.
   * @param {number} rowsDown
   */
  #move(rowsDown) {
    this.#at = Math.max(this.#at + rowsDown, 0);
    const row = this.#rows[this.#at];
    if (row) row.text += "\r";
  }

  /**
   * @param {string} text
   * @param {LogRecord} record
   */
  #print(text, record) {
    let line = this.#currentRow(record).text + text;
    if (line.length > LONGEST_LINE) {
      // A progress bar's earlier frames have been drawn over, so they can be dropped.
      const recentFrames = line.lastIndexOf("\r", line.length - LONGEST_LINE / 4);
      line = line.slice(Math.max(recentFrames, 0));
    }
    // A line that is still too long goes on in the next.
    while (line.length > LONGEST_LINE) {
      this.#currentRow(record).text = line.slice(0, LONGEST_LINE);
      this.#move(1);
      line = line.slice(LONGEST_LINE);
    }
    this.#currentRow(record).text = line;
    this.#style = styleAfter(this.#style, text);
  }
}

export class Screen {
  /** @type {Row[]} */
  rows = [];
  recordCount = 0;
  firstNumber = 0;
  lastNumber = 0;
  /**
   * The row that the reader's link leads to.
   * @type {Row | undefined}
   */
  linkedRow;
  #dividers = 0;
  #run = 1;
  /** @type {Map<string, Writer>} */
  #writers = new Map();
  #linkedNumber;
  #holdsOnlyHits;

  /**
   * @param {number} linkedNumber
   * @param {boolean} holdsOnlyHits the lines between are missing, so none may draw over another
   */
  constructor(linkedNumber, holdsOnlyHits) {
    this.#linkedNumber = linkedNumber;
    this.#holdsOnlyHits = holdsOnlyHits;
  }

  get lineCount() {
    return this.rows.length - this.#dividers;
  }

  /** @param {LogRecord} record */
  write(record) {
    const { number, run, prefix = "" } = record;
    this.recordCount += 1;
    this.firstNumber ||= number;
    this.lastNumber = number;
    if (run > this.#run) {
      // A stretch of the log may begin in the middle of a run.
      const text = this.recordCount === 1 ? `In run ${run}` : `Run ${run}`;
      this.#run = run;
      this.#dividers += 1;
      this.#writers.clear();
      this.rows.push({ kind: "divider", number, prefix: "", text, style: {} });
    }
    const source = `${record.task}/${record.container}`;
    let writer = this.#writers.get(source);
    if (!writer || (this.#holdsOnlyHits && !record.continuation)) {
      writer = new Writer(this.rows);
      this.#writers.set(source, writer);
    }
    let row;
    if (record.type === "gap") {
      writer.startAfresh();
      this.rows.push({ kind: "gap", number, prefix, text: `[regatta: ${record.text}]`, style: {} });
      row = this.rows.at(-1);
    } else {
      row = writer.write(record);
    }
    if (number >= this.#linkedNumber) this.linkedRow ??= row;
  }
}
