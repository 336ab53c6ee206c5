// The parts that pages are made of. All text goes through Preact, and so stays text.

import { search } from "./api.js";
import { platformNow, useAction, useTimeLeft } from "./hooks.js";

/** @import { Child, Fields, Page, Run, Section } from "./types" */

const draw = htm.bind(preact.h);
/** @type {WeakMap<TemplateStringsArray, any>} */
const unwrapped = new WeakMap();

/**
 * A line break is a space, as in HTML and to Prettier. By itself htm would join the words around it.
 * @param {TemplateStringsArray} parts
 * @param {any[]} values
 */
export function html(parts, ...values) {
  if (!unwrapped.has(parts))
    unwrapped.set(
      parts,
      parts.map((part) => part.replace(/\s*\n\s*/g, " ")),
    );
  return draw(unwrapped.get(parts), ...values);
}

/** @type {(page: string, query?: Fields) => string} */
export const href = (page, query = {}) => `#/${page}${search(query)}`;
/** @type {(page: string, query?: Fields) => void} */
export const go = (page, query) => location.assign(href(page, query));
/** @type {(count: number, thing: string) => string} */
export const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;
/** @param {HTMLFormElement} form */
export const fieldsOf = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, `${value}`]));

/** @param {number} ms */
export function span(ms) {
  if (ms < 1000) return `${Number(ms.toFixed(2))} ms`;
  /** @type {[number, string][]} */
  const units = [
    [864e5, "d"],
    [36e5, "h"],
    [6e4, "min"],
    [1e3, "s"],
  ];
  const [size, unit] = units.find(([size]) => ms >= size) ?? units[3];
  return `${Number((ms / size).toFixed(1))} ${unit}`;
}

/** @param {{ until: string }} props */
export function Countdown({ until }) {
  const left = Math.ceil(useTimeLeft(until) / 1000);
  return html`<span role="timer">${Math.floor(left / 60)}:${`${left % 60}`.padStart(2, "0")}</span>`;
}

/** @param {string} time */
export function when(time) {
  const ms = Date.parse(time) - platformNow();
  const rounded = span(Math.abs(ms)).replace(/\.\d+/, "");
  const words = Math.abs(ms) < 5000 ? "just now" : ms < 0 ? `${rounded} ago` : `in ${rounded}`;
  return html`<time datetime=${time} title=${new Date(time).toLocaleString()}>${words}</time>`;
}

/** @type {(tone: string, words?: string) => Child} */
export const badge = (tone, words = tone) => html`<span class="badge ${tone}">${words}</span>`;
/** @param {Run} run */
export const statusOf = ({ status, result }) =>
  badge(status, status === "error" && result?.verdict === "inconclusive" ? "inconclusive" : status);
/** @type {(id: string, words?: Child) => Child} */
export const runLink = (id, words = html`<code>${id}</code>`) =>
  html`<a href=${href(`runs/${id}`)}>${words}</a>`;
/** @param {string | undefined} words */
export const problem = (words) => (words ? html`<p class="problem" role="alert">${words}</p>` : null);
/** @type {(title: string, advice: string, command?: string) => Child} */
export const empty = (title, advice, command) =>
  html`<section class="card empty">
    <h2>${title}</h2>
    <p class="faint">${advice}</p>
    ${command && html`<pre>${command}</pre>`}
  </section>`;

/**
 * @template T
 * @param {{ data?: T, error?: Error }} state
 * @param {(data: T) => Child} show
 */
export const loaded = ({ data, error }, show) =>
  data ? show(data) : error ? problem(error.message) : html`<p class="faint" aria-busy="true">Loading…</p>`;

/**
 * At phone width each row becomes a list, which is what the labels on the cells are for.
 * @template T
 * @param {T[]} items
 * @param {Record<string, (item: T) => Child>} columns
 * @param {(item: T) => string} [key] Keeps a row's focus and state with it while rows come and go.
 */
export const table = (items, columns, key) =>
  html`<div class="scroll">
    <table class="list">
      <thead>
        <tr>
          ${Object.keys(columns).map((name) => html`<th scope="col">${name}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${items.map(
          (item) =>
            html`<tr key=${key?.(item)}>
              ${Object.entries(columns).map(([name, cell]) => html`<td data-label=${name}>${cell(item)}</td>`)}
            </tr>`,
        )}
      </tbody>
    </table>
  </div>`;

/** @param {Child[][]} rows Each starts with its label. */
export const facts = (rows) =>
  html`<div class="scroll">
    <table>
      <tbody>
        ${rows.map(
          ([label, ...cells]) =>
            html`<tr>
              <th scope="row">${label}</th>
              ${cells.map((cell) => html`<td>${cell}</td>`)}
            </tr>`,
        )}
      </tbody>
    </table>
  </div>`;

/** @param {Section} section */
export function section({ title, is_alarm, heading, rows }) {
  const columns = Object.fromEntries(
    heading.map((name, index) => [name, /** @param {string[]} row */ (row) => row[index]]),
  );
  return html`<section class="card ${is_alarm ? "alarm" : ""}">
    <h2>${title}</h2>
    ${heading.length ? table(rows, columns) : facts(rows)}
  </section>`;
}

/** @type {(page: string, query: Fields, list: Page<unknown>) => Child} */
export const pager = (page, query, { next }) =>
  html`<p class="row">
    ${query.cursor && html`<a href=${href(page, { ...query, cursor: "" })}>Newest</a>`}
    ${next !== null && html`<a href=${href(page, { ...query, cursor: `${next}` })}>Older</a>`}
  </p>`;

/** @type {(label: string, attributes: Record<string, unknown>) => Child} */
export const input = (label, attributes) =>
  html`<label><span>${label}</span><input autocomplete="off" ...${attributes} /></label>`;

/**
 * @param {string} label
 * @param {(string | string[])[]} options Each a value, or a value and its words.
 * @param {Record<string, unknown> & { chosen?: string }} attributes
 */
export const select = (label, options, { chosen, ...attributes }) =>
  html`<label
    ><span>${label}</span
    ><select aria-label=${label} ...${attributes}>
      ${options.map((option) => [option].flat()).map(([value, words = value]) => html`<option key=${value} value=${value} defaultSelected=${value === chosen}>${words}</option>`)}
    </select></label
  >`;

/** @param {{ run: () => Promise<unknown>, tone?: string, ask?: string, children: Child }} props */
export function Action({ run, tone, ask, children }) {
  const { isBusy, error, attempt } = useAction();
  const click = () => (!ask || confirm(ask)) && attempt(run);
  return html`<button type="button" class=${tone} aria-busy=${isBusy} onClick=${click}>${children}</button
    >${problem(error)}`;
}

/** @param {{ send: (fields: Fields, form: HTMLFormElement) => Promise<unknown>, button: string, children: Child }} props */
export function Form({ send, button, children }) {
  const { isBusy, error, attempt } = useAction();
  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  const submit = (event) => {
    const form = event.currentTarget;
    event.preventDefault();
    attempt(() => send(fieldsOf(form), form));
  };
  return html`<form class="fields" onSubmit=${submit}>
    ${children}<button class="primary" aria-busy=${isBusy}>${button}</button>${problem(error)}
  </form>`;
}
