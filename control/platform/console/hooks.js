// Preact hooks for polling the platform, for its clock, and for the state of a user's action.

import { ClientError, apiEvents, apiRead } from "./api.js";

export const { useEffect, useLayoutEffect, useMemo, useRef, useState } = preactHooks;

/**
 * Reads `path` now, after every write, and at intervals while the tab is visible.
 * @template T
 * @param {string | null} path
 * @param {number} intervalMs
 * @returns {{ data?: T, error?: Error }}
 */
export function usePoll(path, intervalMs = 2000) {
  const [state, setState] = useState(/** @type {{ path?: string, data?: T, error?: Error }} */ ({}));
  useEffect(() => {
    if (!path) return;
    const stop = new AbortController();
    let timer = 0;
    let latestRequest = 0;
    const load = async () => {
      const thisRequest = ++latestRequest;
      clearTimeout(timer);
      if (document.hidden) return;
      const result = await apiRead(path).then(
        (data) => ({ data }),
        (error) => ({ error }),
      );
      if (stop.signal.aborted || thisRequest !== latestRequest) return;
      // The old data stays while the platform cannot be reached, but not once it refuses the request.
      const isTransient = "error" in result && !(result.error instanceof ClientError);
      setState((old) => ({ path, data: isTransient && old.path === path ? old.data : undefined, ...result }));
      if (intervalMs < Infinity || isTransient) timer = setTimeout(load, Math.min(intervalMs, 5000));
    };
    apiEvents.addEventListener("changed", load, { signal: stop.signal });
    document.addEventListener("visibilitychange", load, { signal: stop.signal });
    load();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [path, intervalMs]);
  return state.path === path ? state : {};
}

let clockSkewMs = 0;

/** @param {string} now The time on the platform's clock, by which all deadlines are set. */
export const setPlatformClock = (now) => (clockSkewMs = Date.parse(now) - Date.now());
export const platformNow = () => Date.now() + clockSkewMs;

/** @param {string} deadline */
export function useTimeLeft(deadline) {
  const [, redraw] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => redraw(Date.now()), 200);
    return () => clearInterval(timer);
  }, []);
  return Math.max(0, Date.parse(deadline) - platformNow());
}

const ERROR_SHOWN_MS = 12000;

/** Runs a button's or a form's action one at a time, and shows the error of the latest attempt for a while. */
export function useAction() {
  const [state, setState] = useState({ isBusy: false, error: "" });
  // State changes only with the next render, and a second submit can come before that.
  const isRunning = useRef(false);
  const clearError = () => setState((old) => (old.error ? { ...old, error: "" } : old));
  useEffect(() => {
    const timer = setTimeout(clearError, ERROR_SHOWN_MS);
    return () => clearTimeout(timer);
  }, [state]);
  /** @param {() => Promise<unknown>} action */
  const attempt = async (action) => {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true, error: "" });
    const error = await action().then(
      () => "",
      (error) => error.message,
    );
    isRunning.current = false;
    setState({ isBusy: false, error });
  };
  return { ...state, attempt, clearError };
}

/**
 * Keeps each item where it was first shown, even once it has left `items`, and adds new ones at the end.
 * @template {{ id: string }} T
 * @param {T[]} items
 */
export function useStableList(items) {
  const shown = useRef(/** @type {Map<string, T>} */ (new Map()));
  for (const item of items) shown.current.set(item.id, item);
  return [...shown.current.values()];
}
