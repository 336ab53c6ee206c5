// The page that lists and changes schedules.

import { ActionButton } from "../actions.js";
import { apiWrite } from "../api.js";
import { usePoll, useState } from "../hooks.js";
import {
  badge,
  emptyState,
  href,
  html,
  relativeTime,
  renderWhenLoaded,
  runLink,
  table,
  utcMinute,
} from "../ui.js";
import { ScheduleForm, parseCron } from "./schedule-form.js";

/** @import { Page, PageProps, Schedule } from "../types" */

/** @param {Schedule} schedule */
function nextFire({ paused, next_at }) {
  if (paused) return badge("warn", "paused");
  return next_at ? html`${utcMinute(next_at)} <span class="faint">${relativeTime(next_at)}</span>` : "never";
}

/** @param {PageProps} props */
export function Schedules({ query, now }) {
  /** @type {{ data?: Page<Schedule> }} */
  const schedules = usePoll("schedules");
  const [editedId, setEditedId] = useState("");
  const edited = schedules.data?.items.find(({ id }) => id === editedId);
  /** @param {Schedule} schedule */
  const actions = ({ id, scenario, paused }) =>
    html`<span class="row">
      <button type="button" onClick=${() => setEditedId(id)}>Edit</button>
      <${ActionButton} action=${() => apiWrite("PATCH", `schedules/${id}`, { paused: !paused })}
        >${paused ? "Resume" : "Pause"}<//
      >
      <${ActionButton}
        confirmText=${`Delete the schedule of ${scenario.id}?`}
        action=${() => apiWrite("DELETE", `schedules/${id}`)}
        >Delete<//
      >
    </span>`;
  /** @param {Page<Schedule>} page */
  const render = ({ items }) => {
    if (!items.length)
      return emptyState("No schedules yet", "A schedule runs one version of a scenario at set times.");
    return html`<section class="card">
      ${table(
        items,
        {
          Scenario: ({ scenario }) =>
            html`<a href=${href("runs", { scenario: scenario.id })}>${scenario.id}</a>`,
          "When, in UTC": ({ cron }) => parseCron(cron).words ?? html`<code>${cron}</code>`,
          Agent: ({ agent }) =>
            html`${agent} ${now?.disconnected.includes(agent) && badge("warn", "not connected")}`,
          "Next fire": nextFire,
          Fired: ({ fired, last_run }) => html`${fired} ${last_run && runLink(last_run, "(last run)")}`,
          Skipped: ({ skipped, note }) => html`${skipped} <span class="faint">${note}</span>`,
          Missed: ({ missed }) => missed,
          "": actions,
        },
        ({ id }) => id,
      )}
      <p class="faint">
        A fire is skipped while the last run is still going, and missed while the platform is down.
      </p>
    </section>`;
  };
  return html`<h1>Schedules</h1>
    <div>${renderWhenLoaded(schedules, render)}</div>
    <section class="card">
      <h2 class="row">
        ${edited ? html`<span class="grow">Edit the schedule of ${edited.scenario.id}</span><button type="button" onClick=${() => setEditedId("")}>Leave as it is</button>` : "Add a schedule"}
      </h2>
      <${ScheduleForm}
        key=${edited?.id ?? "new"}
        schedule=${edited}
        scenarioId=${query.scenario}
        onSaved=${() => setEditedId("")}
      />
      <p class="faint">
        It keeps to the version that is chosen here. In production, a person still has to confirm each run
        with a fault, within 15 minutes.
      </p>
    </section>`;
}
