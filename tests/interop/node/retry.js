import { setTimeout as sleep } from "node:timers/promises";

/** Calls `work` up to three times, with a growing wait between the attempts. */
export async function retry(work) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await work();
    } catch (error) {
      if (attempt === 3) throw error;
      await sleep(100 * attempt);
    }
  }
}
