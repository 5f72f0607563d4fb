// The form and the YAML editor of the page for submitting a job.

import { once } from "./actions.js";
import { call, randomKey } from "./api.js";
import { bodyOf, clearErrors, showErrors } from "./forms.js";
import { countOf, element, find } from "./page.js";

/**
 * @typedef {object} DryRun
 * @property {number} jobs
 * @property {string[]} warnings
 * @property {{ kind: string }[]} objects
 * @property {{ earliest: string }} [expectedStart]
 * @property {string} [startUnknown]
 */

/** @param {DryRun} dryRun */
function previewOf({ jobs, warnings, objects, expectedStart, startUnknown }) {
  const count = `It would make ${countOf(jobs, "job")}.`;
  const children = [element("p", jobs > 1 ? `${count} Of an array, only the first is shown.` : count)];
  if (expectedStart) {
    children.push(element("p", `It could start at about ${new Date(expectedStart.earliest).toLocaleString()}.`));
  } else if (startUnknown) {
    children.push(element("p", `Its start cannot be told. ${startUnknown}`));
  }
  children.push(...warnings.map((warning) => element("p", warning)));
  for (const object of objects) {
    children.push(element("h3", object.kind), element("pre", JSON.stringify(object, null, 2)));
  }
  return children;
}

/** @param {{ id: string, owner: string, jobSet: string | null }[]} jobs */
function pageOf(jobs) {
  const [first] = jobs;
  if (jobs.length === 1) return `/jobs/${first?.id}`;
  if (!first?.jobSet || jobs.some((job) => job.jobSet !== first.jobSet)) return "/";
  return `/set?${new URLSearchParams({ owner: first.owner, name: first.jobSet })}`;
}

/**
 * @param {HTMLFormElement} form
 * @param {{ dryRun: boolean, idempotencyKey: string }} options
 * @returns {Promise<"left" | "stayed">}
 */
async function send(form, { dryRun, idempotencyKey }) {
  const preview = find("#preview", HTMLElement);
  const isYaml = find("#as-yaml", HTMLInputElement).checked;
  clearErrors(form);
  preview.classList.remove("outdated");
  try {
    const body = bodyOf(find(isYaml ? "#editor" : "#fields", HTMLElement), "whole");
    const headers = { "idempotency-key": idempotencyKey };
    const answer = await call("POST", `/api/v1/jobs/batch?dryRun=${dryRun}`, body, headers);
    if (!dryRun) {
      location.assign(pageOf(answer.items));
      return "left";
    }
    preview.replaceChildren(...previewOf(answer));
  } catch (error) {
    preview.replaceChildren(element("p", "There is nothing to show until the job is accepted."));
    showErrors(form, error);
  }
  return "stayed";
}

export function enableSubmit() {
  const form = find("#submit", HTMLFormElement);
  // The key changes only with the job, so sending it again after a lost answer makes no second job.
  let idempotencyKey = randomKey();
  form.addEventListener("input", () => {
    idempotencyKey = randomKey();
    find("#preview", HTMLElement).classList.add("outdated");
  });
  const previewButton = find("#preview-button", HTMLButtonElement);
  previewButton.addEventListener("click", () => {
    void once(previewButton, () => send(form, { dryRun: true, idempotencyKey }));
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    void once(form, () => send(form, { dryRun: false, idempotencyKey }));
  });
  // People press Enter after a field, long before the job is complete.
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    const isWanted = event.ctrlKey || event.metaKey;
    if (isWanted || event.target instanceof HTMLInputElement) event.preventDefault();
    if (isWanted) form.requestSubmit();
  });
}
