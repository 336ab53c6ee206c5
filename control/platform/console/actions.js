// The buttons and forms by which a person acts.

import { useAction, useLayoutEffect, useRef, useState } from "./hooks.js";
import { errorMessage, formFields, html } from "./ui.js";

/** @import { Child, FormFields } from "./types" */

// A click that comes sooner than this after a button appeared, moved or changed was meant for something else.
const SETTLE_MS = 800;
const WATCH_INTERVAL_MS = 100;

// Scrolling can shift a measured position by a fraction of a pixel.
const TOLERANCE_PX = 6;

/** @param {boolean} isImmediate */
function useSettledButton(isImmediate) {
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  const seen = useRef({ x: 0, y: 0, text: "", since: 0 });
  const [isSettled, setSettled] = useState(isImmediate);
  const checkSettled = () => {
    if (isImmediate || !ref.current) return isImmediate;
    const { left, top } = ref.current.getBoundingClientRect();
    const now = {
      x: left + scrollX,
      y: top + scrollY,
      text: `${ref.current.textContent}`,
      since: performance.now(),
    };
    const hasMoved = Math.hypot(now.x - seen.current.x, now.y - seen.current.y) > TOLERANCE_PX;
    if (hasMoved || now.text !== seen.current.text) seen.current = now;
    const hasSettled = performance.now() - seen.current.since >= SETTLE_MS;
    setSettled(hasSettled);
    return hasSettled;
  };
  useLayoutEffect(() => {
    if (isImmediate) return;
    const timer = setInterval(checkSettled, WATCH_INTERVAL_MS);
    // The timer alone would leave a changed button looking usable for a moment, while it ignored clicks.
    const observer = new MutationObserver(checkSettled);
    observer.observe(document.body, { childList: true, characterData: true, subtree: true });
    return () => {
      clearInterval(timer);
      observer.disconnect();
    };
  }, []);
  return { ref, isSettled, checkSettled };
}

/**
 * Unless it `isImmediate`, it ignores the second half of a double click, and any click until it has settled.
 * @param {{ action: () => Promise<unknown>, tone?: string, confirmText?: string, isImmediate?: boolean, children: Child }} props
 */
export function ActionButton({ action, tone, confirmText, isImmediate = false, children }) {
  const { isBusy, error, attempt } = useAction();
  const { ref, isSettled, checkSettled } = useSettledButton(isImmediate);
  /** @param {MouseEvent} event */
  const click = (event) => {
    if (!checkSettled() || (event.detail > 1 && !isImmediate)) return;
    if (!confirmText || confirm(confirmText)) attempt(action);
  };
  return html`<button
      type="button"
      ref=${ref}
      class=${tone}
      aria-disabled=${!isSettled}
      title=${isSettled ? null : "It has just appeared or moved, and works in a moment"}
      aria-busy=${isBusy}
      onClick=${click}
    >
      ${children}</button
    >${errorMessage(error)}`;
}

/** @param {{ onSubmit: (fields: FormFields, form: HTMLFormElement) => Promise<unknown>, button: string, children: Child }} props */
export function Form({ onSubmit, button, children }) {
  const { isBusy, error, attempt, clearError } = useAction();
  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  const submit = (event) => {
    const form = event.currentTarget;
    event.preventDefault();
    attempt(() => onSubmit(formFields(form), form));
  };
  return html`<form class="fields" onSubmit=${submit} onInput=${clearError}>
    ${children}<button class="primary" aria-busy=${isBusy}>${button}</button>${errorMessage(error)}
  </form>`;
}

/** @param {{ label: string, secret: string }} props */
export function CopyableSecret({ label, secret }) {
  const field = useRef(/** @type {HTMLInputElement | null} */ (null));
  const [copied, setCopied] = useState("");
  const copy = () => {
    field.current?.select();
    // The Clipboard API is missing from pages that are served over plain HTTP.
    if (document.execCommand("copy")) setCopied(secret);
  };
  return html`<div class="fields wide">
    <label
      ><span>${label}. Copy it now, because it is not shown again.</span
      ><input ref=${field} readonly value=${secret}
    /></label>
    <button type="button" onClick=${copy}>${copied === secret ? "Copied" : "Copy"}</button>
  </div>`;
}
