// The log viewer. It holds the lines as strings and draws only those in view, so their number
// hardly matters.

import { ApiError, describe, element, filledIn, find } from "./page.js";
import { Screen, render } from "./terminal.js";

const LINE_HEIGHT = 18;
/** Browsers cut an element off at some 17 million pixels, so past this the scroll bar is scaled. */
const MAX_HEIGHT = 8_000_000;
/** How many of the log's last lines are loaded, until the reader asks for the earlier ones. */
const TAIL_LINES = 10_000;
const RETRY_MS = 2000;
const TYPING_PAUSE_MS = 250;

class Viewer {
  form = find("#log-choice", HTMLFormElement);
  box = find("#log", HTMLElement);
  follow = find("#follow", HTMLInputElement);
  loadAll = find("#load-all", HTMLButtonElement);
  screen = new Screen();
  reading = new AbortController();
  status = "";
  search = "";
  wantsAll = false;
  isDrawDue = false;

  draw() {
    const { box, screen } = this;
    const rowsInView = Math.floor(box.clientHeight / LINE_HEIGHT);
    const height = Math.min(screen.length * LINE_HEIGHT, MAX_HEIGHT);
    find("#log-height", HTMLElement).style.height = `${height}px`;
    if (this.follow.checked) box.scrollTop = box.scrollHeight;

    const scrollRange = Math.max(box.scrollHeight - box.clientHeight, 1);
    const scrolled = Math.min(box.scrollTop / scrollRange, 1);
    const first = Math.round(scrolled * Math.max(screen.length - rowsInView, 0));
    const lines = screen.lines.slice(first, first + rowsInView);
    const rows = lines.map((line, offset) => this.renderRow(line, first + offset));
    find("#log-lines", HTMLElement).replaceChildren(...rows);

    this.loadAll.hidden = this.wantsAll || screen.length < TAIL_LINES / 2;
    const count = screen.length === 1 ? "1 line" : `${screen.length.toLocaleString("en")} lines`;
    find("#log-status", HTMLElement).textContent = `${count}. ${this.status}`;
  }

  /**
   * @param {string} line
   * @param {number} index
   */
  renderRow(line, index) {
    const row = element("div", "");
    row.append(...render(line, this.screen.styles.get(index), this.search, this.screen.isShared));
    row.classList.toggle("gap", line.includes("[regatta: "));
    return row;
  }

  /** Draws at the next frame, however often it is called before then. */
  drawSoon() {
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    requestAnimationFrame(() => {
      this.isDrawDue = false;
      this.draw();
    });
  }

  /** @param {string} status */
  setStatus(status) {
    this.status = status;
    this.drawSoon();
  }

  /** Loads the log that the form has chosen, in place of the one that is shown. */
  async load() {
    this.reading.abort();
    this.reading = new AbortController();
    const { signal } = this.reading;
    const choice = new URLSearchParams(filledIn(this.form));
    const url = `/api/v1/jobs/${this.box.dataset.job}/logs?${choice}`;
    this.search = choice.get("search") ?? "";
    history.replaceState(null, "", `?${choice}`);
    find("#download", HTMLAnchorElement).href = `${url}&download`;
    try {
      this.setStatus("Waiting for output.");
      const tail = this.wantsAll ? "" : `&tail=${TAIL_LINES}`;
      const reader = await openLog(`${url}&follow${tail}`, signal);
      await this.readToEnd(reader, choice, signal);
    } catch (error) {
      if (!signal.aborted) this.handleFailure(error, signal);
    }
  }

  /**
   * @param {ReadableStreamDefaultReader<string>} reader
   * @param {URLSearchParams} choice
   * @param {AbortSignal} signal
   */
  async readToEnd(reader, choice, signal) {
    this.screen = new Screen();
    this.drawSoon();
    for (;;) {
      const piece = await reader.read();
      if (signal.aborted) return;
      if (piece.done) break;
      // The first option is "All tasks". The others may appear while the log is being read.
      const taskCount = find("#tasks", HTMLSelectElement).length - 1;
      this.screen.isShared = !choice.has("task") && taskCount > 1;
      this.screen.write(piece.value);
      this.setStatus("More may come.");
    }
    this.setStatus("The log has ended.");
  }

  /**
   * @param {unknown} error
   * @param {AbortSignal} signal
   */
  handleFailure(error, signal) {
    if (error instanceof ApiError) {
      this.setStatus(describe(error));
      return;
    }
    this.setStatus("The connection was lost. Trying again.");
    setTimeout(() => {
      if (!signal.aborted) void this.load();
    }, RETRY_MS);
  }
}

/**
 * Opens a log as a stream of text. It throws an `ApiError` if trying again would not help.
 * @param {string} url
 * @param {AbortSignal} signal
 */
async function openLog(url, signal) {
  const response = await fetch(url, { signal });
  if (response.ok && response.body) {
    return response.body.pipeThrough(new TextDecoderStream()).getReader();
  }
  if (response.status < 500) throw new ApiError(await response.json());
  throw new Error(`The server answered ${response.status}.`);
}

export function showLog() {
  const viewer = new Viewer();
  const { form, box, follow, loadAll } = viewer;
  let timer = 0;
  let lastTop = 0;
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target === follow) {
      viewer.drawSoon();
      return;
    }
    clearTimeout(timer);
    timer = setTimeout(() => viewer.load(), TYPING_PAUSE_MS);
  });
  loadAll.addEventListener("click", () => {
    viewer.wantsAll = true;
    void viewer.load();
  });
  box.addEventListener("scroll", () => {
    const isAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - LINE_HEIGHT;
    // Scrolling up stops following the log, and scrolling to the end starts it again.
    if (isAtEnd || box.scrollTop < lastTop) follow.checked = isAtEnd;
    lastTop = box.scrollTop;
    viewer.drawSoon();
  });
  addEventListener("resize", () => viewer.drawSoon());
  void viewer.load();
}
