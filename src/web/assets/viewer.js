// The log viewer. It holds one stretch of the log: at first its last lines, or those around the line
// that the address names. The reader can widen that stretch in both directions.

import { call } from "./api.js";
import { refresh } from "./live.js";
import { LogBox } from "./log-box.js";
import { LogStream } from "./log-stream.js";
import { around, countOf, filledIn, find, showQuery } from "./page.js";
import { Screen } from "./screen.js";

const TAIL_LINES = 10_000;
const LINES_BEFORE_LINKED = 1000;
/** Each widening loads this many times what is held, so that all of them together take linear time. */
const GROWTH = 3;
/** Frames of progress bars can fill a whole stretch. One with fewer rows than this widens by itself. */
const FEW_ROWS = 200;
const MOST_RECORDS_UNASKED = 200_000;
/** A log that is followed starts again from its last lines once it has this many rows. */
const MOST_ROWS_FOLLOWED = 1_000_000;
const TYPING_PAUSE_MS = 250;

class Viewer {
  #form = find("#log-choice", HTMLFormElement);
  #follow = find("#follow", HTMLInputElement);
  #loadEarlier = find("#load-earlier", HTMLButtonElement);
  #loadLater = find("#load-later", HTMLButtonElement);
  #status = find("#log-status", HTMLElement);
  #box = new LogBox(
    (number) => this.#linkTo(number),
    () => !this.#isPaused,
  );
  #path = `/api/v1/jobs/${find("#log", HTMLElement).dataset.job}/logs`;
  #choice = new URLSearchParams();
  #linkedNumber = Infinity;
  /** @type {LogStream | null} */
  #stream = null;
  /** Records go here. While earlier lines load, the box still shows the screen before it. */
  #filling = this.#box.screen;
  /** Reading pauses at the record with this number. */
  #pauseAt = Infinity;
  #isPaused = false;
  /** @type {boolean | "unknown"} */
  #hasEarlier = "unknown";
  #state = "";

  start() {
    let timer = 0;
    this.#form.addEventListener("input", ({ target }) => {
      if (target === this.#follow && (this.#pauseAt === Infinity || !this.#follow.checked)) {
        this.#box.drawSoon();
        return;
      }
      // The address changes at once, so that no refresh of the menus goes by the old choice.
      showQuery(filledIn(this.#form));
      clearTimeout(timer);
      timer = setTimeout(() => this.#open(Infinity), TYPING_PAUSE_MS);
    });
    // Either button hides while its lines load, so it hands the focus to the log.
    const log = find("#log", HTMLElement);
    this.#loadEarlier.addEventListener("click", () => {
      log.focus();
      this.#follow.checked = false;
      this.#widenBackwards();
    });
    this.#loadLater.addEventListener("click", () => {
      log.focus();
      this.#widenForwards();
    });
    log.addEventListener("click", (event) => this.#onLineNumber(event));
    // A browser allows few connections to one host, so a hidden tab gives its own up.
    document.addEventListener("visibilitychange", () => this.#maintainStream());
    const line = new URLSearchParams(location.search).get("line") ?? "";
    this.#open(/^[1-9]\d{0,8}$/.test(line) ? Number(line) : Infinity);
  }

  /** @param {Record<string, string | number>} [more] */
  #url(more = {}) {
    const query = new URLSearchParams({ run: "all", ...Object.fromEntries(this.#choice), ...more });
    return `${this.#path}?${query}`;
  }

  #choiceWithoutSearch() {
    const query = new URLSearchParams(this.#choice);
    query.delete("search");
    query.delete("ignoreCase");
    return query;
  }

  /** @param {number} number */
  #linkTo(number) {
    const query = this.#choiceWithoutSearch();
    query.set("line", String(number));
    return `?${query}`;
  }

  /**
   * A hit's number leads to a page with the lines around it. Any other line is here already.
   * @param {MouseEvent} event
   */
  #onLineNumber(event) {
    const link = around(event.target, "a[data-number]");
    if (!link || this.#choice.has("search") || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const { screen } = this.#box;
    this.#linkedNumber = Number(link.dataset.number);
    this.#follow.checked = false;
    screen.linkedRow = screen.rows[Number(link.parentElement?.dataset.index)];
    showQuery(new URLSearchParams(this.#linkTo(this.#linkedNumber)));
    this.#box.drawSoon();
  }

  /**
   * Loads the log that the form has chosen, in place of the one that is shown.
   * @param {number} linkedNumber it is infinite for the log's end
   */
  #open(linkedNumber) {
    this.#choice = filledIn(this.#form);
    this.#linkedNumber = linkedNumber;
    this.#pauseAt = linkedNumber + TAIL_LINES;
    this.#follow.checked = linkedNumber === Infinity;
    const literal = this.#choice.get("search")?.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    this.#box.search = literal ? new RegExp(literal, this.#choice.has("ignoreCase") ? "giu" : "gu") : null;
    const whole = new URLSearchParams({ run: "all", ...Object.fromEntries(this.#choiceWithoutSearch()) });
    find("#download", HTMLAnchorElement).href = `${this.#path}?${whole}&download`;
    this.#read(linkedNumber === Infinity ? { tail: TAIL_LINES } : { from: linkedNumber, tail: LINES_BEFORE_LINKED });
    this.#box.show(this.#filling);
    this.#showStatus("Waiting for output.");
  }

  #widenBackwards() {
    const shown = this.#box.screen;
    if (this.#isPaused) this.#pauseAt = shown.lastNumber;
    // What a line shows depends on those before it, so all is read again, onto a new screen.
    this.#read({ from: shown.firstNumber, tail: Math.max(TAIL_LINES, GROWTH * shown.recordCount) });
    this.#showStatus("Loading earlier lines.");
  }

  #widenForwards() {
    const { firstNumber, lastNumber } = this.#filling;
    this.#pauseAt = lastNumber + GROWTH * (lastNumber - firstNumber);
    this.#isPaused = false;
    this.#maintainStream();
    this.#showStatus("Loading later lines.");
  }

  /** @param {Record<string, number>} start */
  #read(start) {
    this.#stream?.stop();
    this.#filling = new Screen(this.#linkedNumber, this.#choice.has("search"));
    this.#hasEarlier = "unknown";
    this.#isPaused = false;
    this.#stream = new LogStream(this.#url({ ...start, follow: "true" }), {
      onRecords: (records) => this.#take(records),
      onTrouble: (message) => this.#showStatus(message),
    });
    this.#maintainStream();
  }

  #maintainStream() {
    if (document.hidden || this.#isPaused) {
      this.#stream?.stop();
    } else {
      this.#stream?.start();
    }
  }

  /** @param {import("./log-stream.js").LogRecord[]} records */
  #take(records) {
    const screen = this.#filling;
    const wasEmpty = screen.recordCount === 0;
    const hadLinkedRow = screen.linkedRow !== undefined;
    const hasEnded = records.at(-1)?.type === "end";
    for (const record of records) {
      if (record.type !== "end") screen.write(record);
    }
    if (wasEmpty && screen.recordCount > 0) void this.#lookForEarlier(screen);
    if (screen === this.#box.screen) {
      if (screen.linkedRow && !hadLinkedRow) this.#box.reveal(screen.linkedRow);
    } else if (hasEnded || screen.lastNumber >= this.#box.screen.lastNumber) {
      this.#box.show(screen);
    } else {
      return;
    }
    this.#box.drawSoon();
    if (this.#follow.checked) this.#pauseAt = Infinity;
    if (this.#follow.checked && screen.rows.length > MOST_ROWS_FOLLOWED && !hasEnded) {
      this.#open(Infinity);
      return;
    }
    this.#isPaused = !hasEnded && screen.lastNumber >= this.#pauseAt;
    this.#maintainStream();
    if (hasEnded) {
      const lacksLine = this.#linkedNumber !== Infinity && !screen.linkedRow;
      this.#showStatus(`The log has ended${lacksLine ? ` before line ${this.#linkedNumber.toLocaleString("en")}` : ""}.`);
      void refresh();
    } else if (this.#isPaused) {
      this.#showStatus("Later lines are not loaded.");
    } else {
      this.#showStatus(screen.recordCount > 0 ? "More may come." : "Waiting for output.");
    }
    this.#widenIfSparse();
  }

  /** @param {Screen} screen */
  async #lookForEarlier(screen) {
    let hasEarlier = screen.firstNumber > 1;
    if (hasEarlier) {
      const url = this.#url({ from: screen.firstNumber, tail: 1, limit: 1 });
      const before = await call("GET", url).catch(() => null);
      hasEarlier = !before || before.items[0]?.number < screen.firstNumber;
    }
    if (screen !== this.#filling) return;
    this.#hasEarlier = hasEarlier;
    this.#showStatus(this.#state);
    this.#widenIfSparse();
  }

  #widenIfSparse() {
    const { screen } = this.#box;
    const isFull = screen.recordCount >= TAIL_LINES && screen.recordCount < MOST_RECORDS_UNASKED;
    const isSparse = isFull && screen.rows.length < FEW_ROWS;
    if (isSparse && this.#hasEarlier === true && screen === this.#filling) this.#widenBackwards();
  }

  /** @param {string} state */
  #showStatus(state) {
    this.#state = state;
    const { screen } = this.#box;
    const count = countOf(screen.lineCount, this.#choice.has("search") ? "hit" : "line");
    const isWhole = this.#hasEarlier === false || screen.recordCount === 0;
    const extent = isWhole ? count : `${count}, from line ${screen.firstNumber.toLocaleString("en")} on`;
    const text = `${extent}. ${state}`;
    if (this.#status.textContent !== text) this.#status.textContent = text;
    this.#loadEarlier.hidden = this.#hasEarlier !== true || screen !== this.#filling;
    this.#loadLater.hidden = !this.#isPaused;
  }
}

export function showLog() {
  new Viewer().start();
}
