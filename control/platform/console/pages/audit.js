// The page for the audit log.

import { Form } from "../actions.js";
import { queryString } from "../api.js";
import { usePoll } from "../hooks.js";
import { emptyState, html, input, navigate, pager, renderWhenLoaded, runLink, table } from "../ui.js";

/** @import { AuditEntry, FormFields, Page, PageProps } from "../types" */

/** @param {PageProps} props */
export function Audit({ query }) {
  /** @type {{ data?: Page<AuditEntry> }} */
  const entries = usePoll(`audit${queryString({ ...query, partial: "true" })}`);
  /** @param {Page<AuditEntry>} page */
  const render = (page) => {
    if (!page.items.length)
      return emptyState(
        "Nothing to show",
        queryString(query)
          ? "Clear a filter to see more."
          : "Start a fault or a run. Every start, stop, confirmation and change is written here.",
      );
    return html`<section class="card">
        ${table(page.items, {
          When: ({ at }) => html`<time datetime=${at}>${new Date(at).toLocaleString()}</time>`,
          Who: ({ who }) => who,
          Action: ({ action, run }) => (run ? runLink(run, action) : action),
          What: ({ subject, faults }) =>
            html`${subject}${faults.map((fault) => html`<div class="faint">${fault}</div>`)}`,
          Outcome: ({ outcome }) => outcome,
        })}
      </section>
      ${pager("audit", query, page)}`;
  };
  return html`<h1>Audit</h1>
    <${Form}
      key=${queryString(query)}
      button="Filter"
      onSubmit=${async (/** @type {FormFields} */ fields) => navigate("audit", fields)}
    >
      ${input("Action", { name: "action", placeholder: "run.confirm", defaultValue: query.action })}
      ${input("Run", { name: "run", placeholder: "run_…", defaultValue: query.run })}
    <//>
    ${renderWhenLoaded(entries, render)}`;
}
