// The page that lists and filters runs.

import { Form } from "../actions.js";
import { queryString } from "../api.js";
import { usePoll } from "../hooks.js";
import {
  emptyState,
  formatDuration,
  html,
  input,
  navigate,
  pager,
  relativeTime,
  renderWhenLoaded,
  runLink,
  select,
  statusBadge,
  table,
} from "../ui.js";

/** @import { FormFields, Page, PageProps, Run } from "../types" */

const STATUSES = ["queued", "running", "passed", "failed", "error", "cancelled", "refused"];
const KINDS = ["faults", "scenario", "load", "checks", "capacity", "replay"];

/** @param {PageProps} props */
export function Runs({ query }) {
  /** @type {{ data?: Page<Run> }} */
  const runs = usePoll(`runs${queryString({ ...query, partial: "true" })}`);
  /** @param {Page<Run>} page */
  const render = (page) => {
    if (!page.items.length && queryString(query))
      return emptyState("No run matches", "Clear a filter to see more.");
    if (!page.items.length)
      return emptyState(
        "No runs yet",
        "Start a fault on the Agents page, or run one from the Scenarios page.",
      );
    return html`<section class="card">
        ${table(
          page.items,
          {
            Status: statusBadge,
            Scenario: (run) => runLink(run.id, run.scenario.id),
            Kind: (run) => run.kind,
            Agent: (run) => html`${run.executor} <span class="faint">in ${run.environment}</span>`,
            "Started by": ({ started_by: by }) =>
              html`${by.name ?? by.kind} <span class="faint">${by.change}</span>`,
            Took: (run) => run.result && formatDuration(run.result.duration_ms),
            Created: (run) => relativeTime(run.created_at),
          },
          (run) => run.id,
        )}
      </section>
      ${pager("runs", query, page)}`;
  };
  return html`<h1>Runs</h1>
    <${Form}
      key=${queryString(query)}
      button="Filter"
      onSubmit=${async (/** @type {FormFields} */ fields) => navigate("runs", fields)}
    >
      ${select("Status", [["", "any"], ...STATUSES], { name: "status", selected: query.status })}
      ${select("Kind", [["", "any"], ...KINDS], { name: "kind", selected: query.kind })}
      ${["Scenario", "Agent", "Environment", "Change"].map((label) => input(label, { name: label.toLowerCase(), defaultValue: query[label.toLowerCase()] }))}
    <//>
    ${renderWhenLoaded(runs, render)}`;
}
