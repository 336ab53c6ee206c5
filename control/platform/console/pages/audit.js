// Who did what.

import { search } from "../api.js";
import { usePoll } from "../hooks.js";
import { Form, empty, go, html, input, loaded, pager, runLink, table } from "../ui.js";

/** @import { AuditLine, Fields, Page, PageProps } from "../types" */

/** @param {PageProps} props */
export function Audit({ query }) {
  /** @type {{ data?: Page<AuditLine> }} */
  const lines = usePoll(`audit${search(query)}`);
  /** @param {Page<AuditLine>} page */
  const show = (page) => {
    if (!page.items.length)
      return empty(
        "Nothing to show",
        search(query)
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
      key=${search(query)}
      button="Filter"
      send=${async (/** @type {Fields} */ fields) => go("audit", fields)}
    >
      ${input("Action", { name: "action", placeholder: "run.confirm", defaultValue: query.action })}
      ${input("Run", { name: "run", placeholder: "run_…", defaultValue: query.run })}
    <//>
    ${loaded(lines, show)}`;
}
