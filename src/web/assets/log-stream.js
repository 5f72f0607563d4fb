// Reads a log's server-sent events, and goes on from the cursor whenever the connection is lost.
//
// `EventSource` would hide the heartbeats, without which a connection that has gone silent looks
// like a program that prints nothing.

import { ApiError, check } from "./api.js";

/**
 * @typedef {object} LogRecord
 * @property {"text" | "gap" | "end"} type
 * @property {number} number
 * @property {number} run
 * @property {string} text
 * @property {string} [task]
 * @property {string} [container]
 * @property {string} [prefix]
 * @property {boolean} [continuation]
 */

/**
 * @typedef {object} Listener
 * @property {(records: LogRecord[]) => void} onRecords a heartbeat gives none
 * @property {(message: string) => void} onTrouble
 */

/** By default, the server sends a heartbeat every 15 seconds. */
const LONGEST_SILENCE_MS = 20_000;
const RETRY_MS = 2000;

export class LogStream {
  #url;
  #listener;
  #cursor = "";
  #hasEnded = false;
  /** A search may have to go through the whole log before the server answers, so this grows. */
  #firstWordMs = LONGEST_SILENCE_MS;
  /** @type {AbortController | null} */
  #reading = null;

  /**
   * @param {string} url
   * @param {Listener} listener
   */
  constructor(url, listener) {
    this.#url = url;
    this.#listener = listener;
  }

  start() {
    if (this.#reading || this.#hasEnded) return;
    this.#reading = new AbortController();
    void this.#keepReading(this.#reading.signal);
  }

  stop() {
    this.#reading?.abort();
    this.#reading = null;
  }

  /** @param {AbortSignal} stopped */
  async #keepReading(stopped) {
    while (!stopped.aborted && !this.#hasEnded) {
      const cursorBefore = this.#cursor;
      const attempt = { hasHeard: false };
      try {
        await this.#read(stopped, attempt);
      } catch (error) {
        if (error instanceof ApiError) {
          this.#hasEnded = true;
          this.#listener.onTrouble(error.message);
        }
      }
      if (stopped.aborted || this.#hasEnded) return;
      // One lost connection is not worth a word, since proxies cut long ones as a matter of course.
      if (!attempt.hasHeard) this.#listener.onTrouble("The connection was lost. Trying again.");
      if (this.#cursor === cursorBefore) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  /**
   * Reads one connection until it ends or goes silent. An `ApiError` means that trying again would
   * not help.
   * @param {AbortSignal} stopped
   * @param {{ hasHeard: boolean }} attempt
   */
  async #read(stopped, attempt) {
    const silence = new AbortController();
    let timer = setTimeout(() => {
      if (!this.#cursor) this.#firstWordMs *= 2;
      silence.abort();
    }, this.#firstWordMs);
    try {
      const headers = { accept: "text/event-stream", "last-event-id": this.#cursor };
      const response = await fetch(this.#url, { headers, signal: AbortSignal.any([stopped, silence.signal]) });
      if (response.status >= 500 || response.status === 429 || !response.body) return;
      await check(response);
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let unfinished = "";
      for (let piece = await reader.read(); !piece.done && !stopped.aborted; piece = await reader.read()) {
        attempt.hasHeard = true;
        this.#firstWordMs = LONGEST_SILENCE_MS;
        clearTimeout(timer);
        timer = setTimeout(() => silence.abort(), LONGEST_SILENCE_MS);
        const events = (unfinished + piece.value).split("\n\n");
        unfinished = events.pop() ?? "";
        this.#take(events);
      }
    } finally {
      clearTimeout(timer);
    }
  }

  /** @param {string[]} events */
  #take(events) {
    /** @type {LogRecord[]} */
    const records = [];
    for (const line of events.flatMap((event) => event.split("\n"))) {
      if (line.startsWith("id: ")) this.#cursor = line.slice("id: ".length);
      if (line.startsWith("data: ")) records.push(JSON.parse(line.slice("data: ".length)));
    }
    this.#hasEnded ||= records.at(-1)?.type === "end";
    this.#listener.onRecords(records);
  }
}
