// State that follows the platform and the clock.

import { Refusal, news, read } from "./api.js";

export const { useEffect, useLayoutEffect, useMemo, useRef, useState } = preactHooks;

/**
 * Reads `path` now, after every write, and at intervals while the tab is seen.
 * @template T
 * @param {string | null} path
 * @param {number} everyMs
 * @returns {{ data?: T, error?: Error }}
 */
export function usePoll(path, everyMs = 2000) {
  const [state, setState] = useState(/** @type {{ path?: string, data?: T, error?: Error }} */ ({}));
  useEffect(() => {
    if (!path) return;
    const stop = new AbortController();
    let [timer, latest] = [0, 0];
    const load = async () => {
      const turn = ++latest;
      clearTimeout(timer);
      if (document.hidden) return;
      const answer = await read(path).then(
        (data) => ({ data }),
        (error) => ({ error }),
      );
      if (stop.signal.aborted || turn !== latest) return;
      // What was read stays while the platform is away, but not once it refuses.
      const keeps = "error" in answer && !(answer.error instanceof Refusal);
      setState((old) => ({ path, data: keeps && old.path === path ? old.data : undefined, ...answer }));
      if (everyMs < Infinity || keeps) timer = setTimeout(load, Math.min(everyMs, 5000));
    };
    news.addEventListener("changed", load, { signal: stop.signal });
    document.addEventListener("visibilitychange", load, { signal: stop.signal });
    load();
    return () => (stop.abort(), clearTimeout(timer));
  }, [path, everyMs]);
  return state.path === path ? state : {};
}

let skewMs = 0;

/** @param {string} now By the platform's clock, which is the one that deadlines go by. */
export const setClock = (now) => (skewMs = Date.parse(now) - Date.now());
export const platformNow = () => Date.now() + skewMs;

/** @param {string} deadline */
export function useTimeLeft(deadline) {
  const [, redraw] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => redraw(Date.now()), 200);
    return () => clearInterval(timer);
  }, []);
  return Math.max(0, Date.parse(deadline) - platformNow());
}

/** For a button or a form: one attempt at a time, and why the last one failed. */
export function useAction() {
  const [state, setState] = useState({ isBusy: false, error: "" });
  /** @param {() => Promise<unknown>} work */
  const attempt = async (work) => {
    if (state.isBusy) return;
    setState({ isBusy: true, error: "" });
    const error = await work().then(
      () => "",
      (error) => error.message,
    );
    setState({ isBusy: false, error });
  };
  return { ...state, attempt };
}
