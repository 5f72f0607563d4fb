// Submits a job, waits for it, and prints its log and its state. See docs/guide/clients.md.

import { setTimeout as sleep } from "node:timers/promises";
import { getJob, getLogs, submitJob } from "../../sdks/typescript";
import { createClient } from "../../sdks/typescript/client";

const client = createClient({ baseUrl: process.env.REGATTA_URL, auth: process.env.REGATTA_TOKEN });
const options = { client, throwOnError: true } as const;

async function main() {
  const submitted = await submitJob({ ...options, body: { image: "busybox", command: "echo Hello from TypeScript" } });
  if (!("id" in submitted.data)) throw new Error("Only a dry run gives no job.");
  let job = submitted.data;
  const path = { id: job.id };
  while (!job.finishedAt) {
    await sleep(500);
    job = (await getJob({ ...options, path })).data;
  }

  const headers = { Accept: "application/json" }; // otherwise a log comes as plain text
  let cursor: string | undefined;
  do {
    const { data: page } = await getLogs({ ...options, path, headers, query: { cursor } });
    for (const record of page.items) if (record.type === "text") process.stdout.write(record.text);
    cursor = page.nextCursor ?? undefined;
  } while (cursor);
  console.log(job.state);
}

main().catch((error: unknown) => {
  console.error(error);
  process.exitCode = 1;
});
