// The log viewer. It holds the lines as strings and draws only those in view, so their number hardly matters.

import { Refusal, describe, element, filledIn, find } from "./page.js";
import { Screen, render } from "./terminal.js";

const LINE_HEIGHT = 18;
/** Browsers cut an element off at some 17 million pixels, so past this the scroll bar is scaled. */
const TALLEST = 8_000_000;
const FIRST_LINES = 10_000;

class Viewer {
  form = find("#log-choice", HTMLFormElement);
  box = find("#log", HTMLElement);
  follow = find("#follow", HTMLInputElement);
  loadAll = find("#load-all", HTMLButtonElement);
  screen = new Screen();
  reading = new AbortController();
  state = "";
  search = "";
  wantsAll = false;
  isDrawDue = false;

  draw() {
    const { box, screen } = this;
    const inView = Math.floor(box.clientHeight / LINE_HEIGHT);
    find("#log-height", HTMLElement).style.height = `${Math.min(screen.length * LINE_HEIGHT, TALLEST)}px`;
    if (this.follow.checked) box.scrollTop = box.scrollHeight;
    const part = box.scrollTop / Math.max(box.scrollHeight - box.clientHeight, 1);
    const first = Math.round(Math.min(part, 1) * Math.max(screen.length - inView, 0));
    const rows = screen.lines.slice(first, first + inView).map((line, offset) => {
      const row = element("div", "");
      row.append(...render(line, screen.styles.get(first + offset), this.search, screen.isShared));
      row.classList.toggle("gap", line.includes("[regatta: "));
      return row;
    });
    find("#log-lines", HTMLElement).replaceChildren(...rows);
    this.loadAll.hidden = this.wantsAll || screen.length < FIRST_LINES / 2;
    const count = screen.length === 1 ? "1 line" : `${screen.length.toLocaleString("en")} lines`;
    find("#log-status", HTMLElement).textContent = `${count}. ${this.state}`;
  }

  drawSoon() {
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    requestAnimationFrame(() => {
      this.isDrawDue = false;
      this.draw();
    });
  }

  /** @param {string} state */
  say(state) {
    this.state = state;
    this.drawSoon();
  }

  async load() {
    this.reading.abort();
    const { signal } = (this.reading = new AbortController());
    const choice = new URLSearchParams(filledIn(this.form));
    const url = `/api/v1/jobs/${this.box.dataset.job}/logs?${choice}`;
    this.search = choice.get("search") ?? "";
    history.replaceState(null, "", `?${choice}`);
    find("#download", HTMLAnchorElement).href = `${url}&download`;
    try {
      this.say("Waiting for output.");
      const response = await fetch(`${url}&follow${this.wantsAll ? "" : `&tail=${FIRST_LINES}`}`, { signal });
      if (!response.ok || !response.body) throw response.status < 500 ? new Refusal(await response.json()) : new Error();
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      this.screen = new Screen();
      this.drawSoon();
      for (let piece = await reader.read(); !piece.done && !signal.aborted; piece = await reader.read()) {
        this.screen.isShared = !choice.has("task") && find("#tasks", HTMLSelectElement).length > 2;
        this.screen.write(piece.value);
        this.say("More may come.");
      }
      if (!signal.aborted) this.say("The log has ended.");
    } catch (error) {
      if (signal.aborted) return;
      this.say(error instanceof Refusal ? describe(error) : "The connection was lost. Trying again.");
      if (!(error instanceof Refusal)) setTimeout(() => signal.aborted || this.load(), 2000);
    }
  }
}

export function showLog() {
  const viewer = new Viewer();
  const { form, box, follow, loadAll } = viewer;
  let [timer, lastTop] = [0, 0];
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target === follow) return viewer.drawSoon();
    clearTimeout(timer);
    timer = setTimeout(() => viewer.load(), 250);
  });
  loadAll.addEventListener("click", () => {
    viewer.wantsAll = true;
    void viewer.load();
  });
  box.addEventListener("scroll", () => {
    const isAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - LINE_HEIGHT;
    if (isAtEnd || box.scrollTop < lastTop) follow.checked = isAtEnd;
    lastTop = box.scrollTop;
    viewer.drawSoon();
  });
  addEventListener("resize", () => viewer.drawSoon());
  void viewer.load();
}
