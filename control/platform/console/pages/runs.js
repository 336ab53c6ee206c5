// Runs, live and past.

import { search } from "../api.js";
import { usePoll } from "../hooks.js";
import {
  Form,
  empty,
  go,
  html,
  input,
  loaded,
  pager,
  runLink,
  select,
  span,
  statusOf,
  table,
  when,
} from "../ui.js";

/** @import { Fields, Page, PageProps, Run } from "../types" */

const STATUSES = ["queued", "running", "passed", "failed", "error", "cancelled", "refused"];
const KINDS = ["faults", "scenario", "load", "checks", "capacity", "replay"];

/** @param {PageProps} props */
export function Runs({ query }) {
  /** @type {{ data?: Page<Run> }} */
  const runs = usePoll(`runs${search(query)}`);
  /** @param {Page<Run>} page */
  const show = (page) => {
    if (!page.items.length && search(query)) return empty("No run matches", "Clear a filter to see more.");
    if (!page.items.length)
      return empty(
        "No runs yet",
        "Start a fault on the Agents page, or run a scenario.",
        "brownout run slow.toml",
      );
    return html`<section class="card">
        ${table(
          page.items,
          {
            Status: statusOf,
            Scenario: (run) => runLink(run.id, run.scenario.id),
            Kind: (run) => run.kind,
            Agent: (run) => html`${run.executor} <span class="faint">in ${run.environment}</span>`,
            "Started by": ({ started_by: by }) =>
              html`${by.name ?? by.kind} <span class="faint">${by.change}</span>`,
            Took: (run) => run.result && span(run.result.duration_ms),
            Created: (run) => when(run.created_at),
          },
          (run) => run.id,
        )}
      </section>
      ${pager("runs", query, page)}`;
  };
  return html`<h1>Runs</h1>
    <${Form}
      key=${search(query)}
      button="Filter"
      send=${async (/** @type {Fields} */ fields) => go("runs", fields)}
    >
      ${select("Status", [["", "any"], ...STATUSES], { name: "status", chosen: query.status })}
      ${select("Kind", [["", "any"], ...KINDS], { name: "kind", chosen: query.kind })}
      ${["Scenario", "Agent", "Environment", "Change"].map((label) => input(label, { name: label.toLowerCase(), defaultValue: query[label.toLowerCase()] }))}
    <//>
    ${loaded(runs, show)}`;
}
