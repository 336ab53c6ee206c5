// Components and formatters that pages share. All text goes through Preact, which escapes it.

import { queryString } from "./api.js";
import { platformNow, useTimeLeft } from "./hooks.js";

/** @import { Agent, Child, FormFields, Page, Run, Section } from "./types" */

const renderTemplate = htm.bind(preact.h);
/** @type {WeakMap<TemplateStringsArray, any>} */
const singleLineTemplates = new WeakMap();

/**
 * Treats a line break as a space, as HTML and Prettier do. On its own, htm would drop the break.
 * @param {TemplateStringsArray} parts
 * @param {any[]} values
 */
export function html(parts, ...values) {
  if (!singleLineTemplates.has(parts))
    singleLineTemplates.set(
      parts,
      parts.map((part) => part.replace(/\s*\n\s*/g, " ")),
    );
  return renderTemplate(singleLineTemplates.get(parts), ...values);
}

/** @param {{ id: string }} scenario Manual faults are stored as versions of one scenario, which nobody wrote. */
export const isWritten = ({ id }) => id !== "by-hand";

/** @type {(page: string, query?: FormFields) => string} */
export const href = (page, query = {}) => `#/${page}${queryString(query)}`;
/** @type {(page: string, query?: FormFields) => void} */
export const navigate = (page, query) => location.assign(href(page, query));
/** @type {(count: number, noun: string) => string} */
export const pluralize = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
/** @param {HTMLFormElement} form */
export const formFields = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, `${value}`]));

/** @param {number} ms */
export function formatDuration(ms) {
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
  const secondsLeft = Math.ceil(useTimeLeft(until) / 1000);
  return html`<span role="timer"
    >${Math.floor(secondsLeft / 60)}:${`${secondsLeft % 60}`.padStart(2, "0")}</span
  >`;
}

/** @param {string} time */
export function relativeTime(time) {
  const ms = Date.parse(time) - platformNow();
  const rounded = formatDuration(Math.abs(ms)).replace(/\.\d+/, "");
  let text = ms < 0 ? `${rounded} ago` : `in ${rounded}`;
  if (Math.abs(ms) < 5000) text = "just now";
  return html`<time datetime=${time} title=${new Date(time).toLocaleString()}>${text}</time>`;
}

/** @param {string} time To the minute, in UTC, by which schedules fire. */
export const utcMinute = (time) =>
  html`<time datetime=${time} title=${new Date(time).toLocaleString()}
    >${time.slice(0, 16).replace("T", " ")} UTC</time
  >`;

/** @type {(tone: string, text?: string) => Child} */
export const badge = (tone, text = tone) => html`<span class="badge ${tone}">${text}</span>`;
/** @param {Run} run */
export const statusBadge = ({ status, result }) =>
  badge(status, status === "error" && result?.verdict === "inconclusive" ? "inconclusive" : status);
/** @type {(id: string, text?: Child) => Child} */
export const runLink = (id, text = html`<code>${id}</code>`) =>
  html`<a href=${href(`runs/${id}`)}>${text}</a>`;
/** @param {string | undefined} text */
export const errorMessage = (text) => (text ? html`<p class="problem" role="alert">${text}</p>` : null);
/** @type {(title: string, advice: string, command?: string) => Child} */
export const emptyState = (title, advice, command) =>
  html`<section class="card empty">
    <h2>${title}</h2>
    <p class="faint">${advice}</p>
    ${command && html`<pre>${command}</pre>`}
  </section>`;

/**
 * @template T
 * @param {{ data?: T, error?: Error }} state
 * @param {(data: T) => Child} render
 */
export function renderWhenLoaded({ data, error }, render) {
  if (data) return render(data);
  if (error) return errorMessage(error.message);
  return html`<p class="faint" aria-busy="true">Loading…</p>`;
}

/**
 * At phone width each row becomes a list, in which each cell shows its `data-label`.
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
export const keyValueTable = (rows) =>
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
export function reportSection({ title, is_alarm, heading, rows }) {
  const columns = Object.fromEntries(
    heading.map((name, index) => [name, /** @param {string[]} row */ (row) => row[index]]),
  );
  return html`<section class="card ${is_alarm ? "alarm" : ""}">
    <h2>${title}</h2>
    ${heading.length ? table(rows, columns) : keyValueTable(rows)}
  </section>`;
}

/** @type {(page: string, query: FormFields, list: Page<unknown>) => Child} */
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
 * @param {(string | string[])[]} options Each is a value, or a value and its text.
 * @param {Record<string, unknown> & { selected?: string }} attributes
 */
export const select = (label, options, { selected, ...attributes }) =>
  html`<label
    ><span>${label}</span
    ><select aria-label=${label} ...${attributes}>
      ${options.map((option) => [option].flat()).map(([value, text = value]) => html`<option key=${value} value=${value} defaultSelected=${value === selected}>${text}</option>`)}
    </select></label
  >`;

/**
 * The options for choosing an agent. One that is `chosen` stays among them, so that the choice never changes by itself.
 * @type {(agents: Agent[], chosen?: string) => string[][]}
 */
export function agentOptions(agents, chosen) {
  const options = agents.map(({ name, connected }) => [name, connected ? name : `${name} (not connected)`]);
  return chosen && !agents.some(({ name }) => name === chosen)
    ? [...options, [chosen, `${chosen} (gone)`]]
    : options;
}
