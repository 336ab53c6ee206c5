// Calls to the platform.

/** @import { Fields, Frame } from "./types" */

// A cookie goes to every port of its host. This half of a session stays with our own origin.
const PROOF = "brownout-proof";
const RECONNECT_MS = 1000;
// The platform speaks at least every five seconds.
const SILENCE_MS = 15000;

/** `changed` follows every write, and `signed-out` an answer of 401. */
export const news = new EventTarget();

export class Refusal extends Error {}

/** @param {string | null} proof */
export const keepProof = (proof) =>
  proof ? localStorage.setItem(PROOF, proof) : localStorage.removeItem(PROOF);
export const hasProof = () => localStorage.getItem(PROOF) !== null;

/** @param {Fields} fields */
export function search(fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/**
 * @param {string} path Under /v1/reliability, unless it starts with a slash.
 * @param {RequestInit} options
 */
export async function request(path, options = {}) {
  const headers = { "content-type": "application/json", "x-csrf-token": localStorage.getItem(PROOF) ?? "" };
  const url = path.startsWith("/") ? `..${path}` : `../v1/reliability/${path}`;
  const answer = await fetch(url, { ...options, headers }).catch(() => {
    throw new Error("the platform cannot be reached");
  });
  if (answer.ok) return answer;
  if (answer.status === 401) news.dispatchEvent(new Event("signed-out"));
  const problem = await answer.json().catch(() => ({}));
  throw new (answer.status < 500 ? Refusal : Error)(problem.detail ?? `the answer was ${answer.status}`);
}

/**
 * @template T
 * @param {string} path
 * @param {object} [body] With one, it is a POST that changes nothing.
 * @returns {Promise<T>}
 */
export async function read(path, body) {
  const signal = AbortSignal.timeout(SILENCE_MS);
  return (
    await request(path, body ? { signal, method: "POST", body: JSON.stringify(body) } : { signal })
  ).json();
}

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function write(method, path, body = {}) {
  try {
    const answer = await request(path, { method, body: JSON.stringify(body) });
    return JSON.parse((await answer.text()) || "null");
  } finally {
    news.dispatchEvent(new Event("changed"));
  }
}

/**
 * Hands over each of a run's frames once and in order, however often the stream is lost.
 * EventSource would do, if it could send a header.
 * @param {string} run
 * @param {(frames: Frame[]) => void} take
 * @param {AbortSignal} stop
 */
export async function follow(run, take, stop) {
  let after = 0;
  while (!stop.aborted) {
    const attempt = new AbortController();
    const abort = () => attempt.abort();
    let watchdog = setTimeout(abort, SILENCE_MS);
    // A browser has six connections for all its tabs, and stopping everything needs one.
    document.addEventListener("visibilitychange", abort, { signal: attempt.signal });
    try {
      if (document.hidden) continue;
      const signal = AbortSignal.any([stop, attempt.signal]);
      const { body, status } = await request(`runs/${run}/events?after=${after}`, { signal });
      if (!body || status === 204) return;
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", piece; (piece = (await reader.read()).value);) {
        clearTimeout(watchdog);
        watchdog = setTimeout(abort, SILENCE_MS);
        const events = (rest + piece).split("\n\n");
        rest = events.pop() ?? "";
        /** @type {Frame[]} */
        const frames = events.flatMap((event) => {
          const [id, data] = [/(?:^|\n)id: ?(\d+)/, /(?:^|\n)data: ?([^\n]*)/].map(
            (field) => field.exec(event)?.[1],
          );
          if (!id || !data) return [];
          after = Number(id);
          return [JSON.parse(data)];
        });
        if (frames.length) take(frames);
      }
    } catch {
      // The banner tells of a lost platform, and the next attempt resumes.
    } finally {
      clearTimeout(watchdog);
      abort();
      await new Promise((resume) => setTimeout(resume, RECONNECT_MS));
    }
  }
}
