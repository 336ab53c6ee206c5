// One version of a scenario, and how it differs from another.

import { usePoll, useState } from "../hooks.js";
import { html, renderWhenLoaded, select, table } from "../ui.js";

/**
 * @param {unknown} value
 * @returns {[string, string][]} Each key's path, and its value as JSON.
 */
function flatten(value, path = "") {
  if (Array.isArray(value)) return value.flatMap((item, index) => flatten(item, `${path}[${index + 1}]`));
  if (value === null) return [];
  if (typeof value !== "object") return [[path, JSON.stringify(value)]];
  return Object.entries(value).flatMap(([key, inner]) => flatten(inner, path ? `${path}.${key}` : key));
}

/** @type {(before: object, after: object) => import("../types").Child} */
function changes(before, after) {
  const [old, current] = [new Map(flatten(before)), new Map(flatten(after))];
  const keys = [...new Set([...old.keys(), ...current.keys()])].filter(
    (key) => old.get(key) !== current.get(key),
  );
  return table(keys, {
    Key: (key) => html`<code>${key}</code>`,
    Was: (key) => html`<span class="before">${old.get(key) ?? "not set"}</span>`,
    Is: (key) => html`<span class="after">${current.get(key) ?? "not set"}</span>`,
  });
}

/** @type {(id: string, version?: string) => { data?: { scenario: object } }} */
const useVersion = (id, version) =>
  usePoll(version ? `scenarios/${encodeURIComponent(`${id}@${version}`)}` : null, Infinity);

/** @param {{ id: string, version: string, others: string[] }} props The nearest older version comes first. */
export function VersionDetails({ id, version, others }) {
  const [chosen, setChosen] = useState(others[0]);
  const [own, other] = [useVersion(id, version), useVersion(id, chosen)];
  /** @param {Event & { currentTarget: HTMLSelectElement }} event */
  const choose = (event) => setChosen(event.currentTarget.value);
  return renderWhenLoaded(
    own,
    ({ scenario }) =>
      html`${
          chosen &&
          html`<div class="fields">${select("Changes from version", others, { onChange: choose })}</div>
            ${renderWhenLoaded(other, (other) => changes(other.scenario, scenario))}`
        }
        <pre>
${flatten(scenario)
            .map(([key, value]) => `${key} = ${value}`)
            .join("\n")}</pre>`,
  );
}
