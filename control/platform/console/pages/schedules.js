// The page that lists schedules.

import { apiWrite, queryString } from "../api.js";
import { usePoll } from "../hooks.js";
import {
  ActionButton,
  emptyState,
  href,
  html,
  pager,
  relativeTime,
  renderWhenLoaded,
  runLink,
  table,
} from "../ui.js";

/** @import { Page, PageProps, Schedule } from "../types" */

/** @param {PageProps} props */
export function Schedules({ query }) {
  /** @type {{ data?: Page<Schedule> }} */
  const schedules = usePoll(`schedules${queryString({ cursor: query.cursor })}`);
  /** @param {Page<Schedule>} page */
  const render = (page) => {
    if (!page.items.length)
      return emptyState(
        "No schedules yet",
        "A schedule runs one version of a scenario at cron times, in UTC.",
        "brownout schedules add slow.toml --cron '30 4 * * mon-fri'",
      );
    return html`<section class="card">
        ${table(
          page.items,
          {
            Scenario: ({ scenario }) =>
              html`<a href=${href("runs", { scenario: scenario.id })}>${scenario.id}</a>`,
            "Cron, in UTC": ({ cron }) => html`<code>${cron}</code>`,
            Agent: ({ agent }) => agent,
            "Next fire": ({ next_at }) => (next_at ? relativeTime(next_at) : "never"),
            Fired: ({ fired, last_run }) => html`${fired} ${last_run && runLink(last_run, "(last run)")}`,
            Skipped: ({ skipped, note }) => html`${skipped} <span class="faint">${note}</span>`,
            Missed: ({ missed }) => missed,
            "": ({ id, scenario }) =>
              html`<${ActionButton}
                confirmText=${`Delete the schedule of ${scenario.id}?`}
                action=${() => apiWrite("DELETE", `schedules/${id}`)}
                >Delete<//
              >`,
          },
          ({ id }) => id,
        )}
        <p class="faint">
          A fire is skipped while the last run is still going, and missed while the platform is down.
        </p>
      </section>
      ${pager("schedules", query, page)}`;
  };
  return html`<h1>Schedules</h1>
    ${renderWhenLoaded(schedules, render)}`;
}
