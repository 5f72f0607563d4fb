// Calling the API.

import { keepDrafts } from "./drafts.js";

/**
 * @typedef {{ field: string, message: string }} FieldError
 * @typedef {{ detail: string, errors?: FieldError[] }} Problem
 */

const PATIENCE_MS = 60_000;

/** A refusal, as opposed to a failure that leaves open whether the call was carried out. */
export class ApiError extends Error {
  /** @param {Problem} problem */
  constructor(problem) {
    super(problem.detail);
    this.errors = problem.errors ?? [];
  }
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function describe(error) {
  return error instanceof ApiError ? error.message : "The server did not answer. Try again.";
}

/** Goes to the login page, and from there back to this one. */
export function logInAgain() {
  keepDrafts();
  location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`);
}

/**
 * Throws unless the response is a success.
 * @param {Response} response
 */
export async function check(response) {
  if (response.ok) return;
  if (response.status === 401 && location.pathname !== "/login") {
    logInAgain();
    throw new ApiError({ detail: "Your login has ended." });
  }
  // A proxy's error is no JSON, and fails here as a lost connection would.
  throw new ApiError(await response.json());
}

/**
 * Calls the API and returns its JSON. The `x-regatta-page` header shows that the call comes from
 * one of our pages, since a form on another site cannot send it.
 * @param {string} method
 * @param {string} path
 * @param {string} [body]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<any>}
 */
export async function call(method, path, body, headers = {}) {
  const response = await fetch(path, {
    method,
    body: body ?? null,
    headers: { accept: "application/json", "x-regatta-page": "1", ...headers },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  await check(response);
  return response.status === 204 ? null : response.json();
}

/** Makes an idempotency key. `crypto.randomUUID` is missing where pages come over plain HTTP. */
export function randomKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
