// Requests to the platform's API, and the stream of a run's frames.

/** @import { FormFields, Frame, Page, Run } from "./types" */

// A browser sends a cookie to every port of its host, so this half of a session is kept in local storage.
const CSRF_TOKEN_KEY = "brownout-proof";
const RECONNECT_DELAY_MS = 1000;
// The platform sends something on a stream at least every five seconds.
const IDLE_TIMEOUT_MS = 15000;
// Adding a fault waits for its agent for up to 20 seconds.
const WRITE_TIMEOUT_MS = 30000;
const STOP_ATTEMPTS = 5;
const STOP_TIMEOUT_MS = 2000;

// A browser opens only six connections to a host, so requests that hang can keep any other from being sent.
let openRequests = new AbortController();

/** Dispatches `changed` after every write, and `signed-out` after a response of 401. */
export const apiEvents = new EventTarget();

/** The platform responded with a 4xx status, so repeating the request will not help. */
export class ClientError extends Error {
  /** @param {string} message @param {{ agents?: string[] }} problem */
  constructor(message, problem = {}) {
    super(message);
    this.problem = problem;
  }
}

/** @param {string} token */
export const saveCsrfToken = (token) => localStorage.setItem(CSRF_TOKEN_KEY, token);
export const clearCsrfToken = () => localStorage.removeItem(CSRF_TOKEN_KEY);
export const hasCsrfToken = () => localStorage.getItem(CSRF_TOKEN_KEY) !== null;

/** @param {FormFields} fields Those that are empty are left out. */
export function queryString(fields) {
  const entries = Object.entries(fields).filter(([, value]) => value);
  return entries.length ? `?${new URLSearchParams(entries)}` : "";
}

/**
 * @param {string} path Under /v1/reliability, unless it starts with a slash.
 * @param {RequestInit} options
 */
export async function apiRequest(path, options = {}) {
  const headers = {
    "content-type": "application/json",
    "x-csrf-token": localStorage.getItem(CSRF_TOKEN_KEY) ?? "",
  };
  const url = path.startsWith("/") ? `..${path}` : `../v1/reliability/${path}`;
  // A write has no signal of its own, and is not aborted for a stop, because it may have been carried out.
  const signal = options.signal
    ? AbortSignal.any([openRequests.signal, options.signal])
    : AbortSignal.timeout(WRITE_TIMEOUT_MS);
  const response = await fetch(url, { ...options, signal, headers }).catch(() => {
    throw new Error(signal.aborted ? "the platform did not answer" : "the platform cannot be reached");
  });
  if (response.ok) return response;
  if (response.status === 401) apiEvents.dispatchEvent(new Event("signed-out"));
  const problem = await response.json().catch(() => ({}));
  const message = problem.detail ?? `the answer was ${response.status}`;
  throw response.status < 500 ? new ClientError(message, problem) : new Error(message);
}

/**
 * @template T
 * @param {string} path
 * @param {object} [body] With a body the request is a POST, but it does not dispatch `changed`.
 * @returns {Promise<T>}
 */
export async function apiRead(path, body) {
  const signal = AbortSignal.timeout(IDLE_TIMEOUT_MS);
  const options = body ? { signal, method: "POST", body: JSON.stringify(body) } : { signal };
  const response = await apiRequest(path, options);
  return response.json();
}

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function apiWrite(method, path, body = {}) {
  try {
    const response = await apiRequest(path, { method, body: JSON.stringify(body) });
    return JSON.parse((await response.text()) || "null");
  } finally {
    apiEvents.dispatchEvent(new Event("changed"));
  }
}

/**
 * Stopping twice does no harm, so an attempt that fails or hangs is simply repeated.
 * @returns {Promise<Page<Run>>}
 */
export async function stopEverything() {
  for (let attempt = 1; ; attempt++) {
    try {
      const signal = AbortSignal.timeout(STOP_TIMEOUT_MS * attempt);
      const stopped = await (await apiRequest("faults/stop", { method: "POST", signal })).json();
      apiEvents.dispatchEvent(new Event("changed"));
      return stopped;
    } catch (error) {
      if (error instanceof ClientError || attempt === STOP_ATTEMPTS) throw error;
      openRequests.abort();
      openRequests = new AbortController();
      await new Promise((resolve) => setTimeout(resolve, 100 * attempt));
    }
  }
}

/**
 * Delivers each of a run's frames once and in order, reconnecting whenever the stream is lost.
 * EventSource cannot be used, because it cannot send the CSRF header.
 * @param {string} runId
 * @param {(frames: Frame[]) => void} onFrames
 * @param {AbortSignal} stop
 */
export async function streamFrames(runId, onFrames, stop) {
  let lastId = 0;
  while (!stop.aborted) {
    const attempt = new AbortController();
    const abort = () => attempt.abort();
    let idleTimer = setTimeout(abort, IDLE_TIMEOUT_MS);
    // A hidden tab closes its stream. All tabs share six connections, and "Stop everything" needs one.
    document.addEventListener("visibilitychange", abort, { signal: attempt.signal });
    try {
      if (document.hidden) continue;
      const signal = AbortSignal.any([stop, attempt.signal]);
      const { body, status } = await apiRequest(`runs/${runId}/events?after=${lastId}`, { signal });
      if (!body || status === 204) return;
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      let unparsed = "";
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        clearTimeout(idleTimer);
        idleTimer = setTimeout(abort, IDLE_TIMEOUT_MS);
        const blocks = (unparsed + chunk.value).split("\n\n");
        unparsed = blocks.pop() ?? "";
        const events = blocks.map(parseServerSentEvent).filter((event) => event !== null);
        if (!events.length) continue;
        lastId = events[events.length - 1].id;
        onFrames(events.map((event) => event.frame));
      }
    } catch {
      // The banner shows that the platform cannot be reached, and the next attempt resumes the stream.
    } finally {
      clearTimeout(idleTimer);
      abort();
      await new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS));
    }
  }
}

/**
 * @param {string} block
 * @returns {{ id: number, frame: Frame } | null} Null for a keep-alive or a problem, which have no id.
 */
function parseServerSentEvent(block) {
  const id = /(?:^|\n)id: ?(\d+)/.exec(block)?.[1];
  const data = /(?:^|\n)data: ?([^\n]*)/.exec(block)?.[1];
  return id && data ? { id: Number(id), frame: JSON.parse(data) } : null;
}
