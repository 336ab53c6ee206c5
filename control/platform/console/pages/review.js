// All that a production run will do, and the buttons that confirm or decline it.

import { ActionButton } from "../actions.js";
import { apiWrite } from "../api.js";
import { usePoll } from "../hooks.js";
import { Countdown, badge, html, pluralize, renderWhenLoaded } from "../ui.js";

/** @import { Review, Session } from "../types" */

const RISK_TONES = { low: "", medium: "warn", high: "bad" };

/** @param {Review} review */
export const riskBadge = ({ risk }) => badge(RISK_TONES[risk.level], `${risk.level} risk`);

/** @param {Review} review */
export const reviewSummary = ({ run, asked_by, risk }) =>
  html`<p>On ${run.executor} ${badge("bad", run.environment)}, asked for by <b>${asked_by}</b>.</p>
    ${run.confirmation?.faults.map((fault) => html`<p><b>${fault}</b></p>`)}
    <ul class="reasons">
      ${risk.factors.map(({ name, why, points }) => html`<li><span class="faint">${name}:</span> ${why} <span class="faint">(+${points})</span></li>`)}
    </ul>`;

/** @param {Review["timeline"][0]} step */
const timelineStep = ({ when, what, details }) =>
  html`<li>
    <b>${when}</b>
    <div>${what}${details.length > 0 && html`<pre>${details.join("\n")}</pre>`}</div>
  </li>`;

/** @param {{ id: string, session: Session }} props */
export function ReviewCard({ id, session }) {
  /** @type {{ data?: Review }} */
  const state = usePoll(`runs/${id}/review`, Infinity);
  return renderWhenLoaded(state, (review) => {
    const { run, hypothesis, timeline } = review;
    if (!run.confirmation) return null;
    const confirm = () =>
      apiWrite("POST", `runs/${id}/confirm`, { version: run.scenario.version, agent: run.executor });
    return html`<section class="card alarm review">
      <h2 class="row">
        ${riskBadge(review)}<span class="grow">It waits for a person</span>
        <span><${Countdown} until=${run.confirmation.lapses_at} /> left to decide</span>
      </h2>
      ${reviewSummary(review)} ${hypothesis && html`<p>It is meant to show: ${hypothesis}</p>`}
      <h3>
        What will
        happen${run.parts && `, on each of ${pluralize(run.parts.length, "agent")}, which share any load`}
      </h3>
      <ol class="timeline">
        ${timeline.map(timelineStep)}
      </ol>
      <p class="faint">
        Times count from the start of the run. The scenario's version is <code>${run.scenario.version}</code>.
      </p>
      <p class="row">
        ${session.can_confirm && html`<${ActionButton} action=${confirm} tone="danger">Confirm and start in ${run.environment}<//>`}
        <${ActionButton} action=${() => apiWrite("POST", `runs/${id}/cancel`)}>Decline<//>
        ${!session.can_confirm && html`<span class="faint">Only an owner or an admin, signed in with a password, can confirm it.</span>`}
      </p>
    </section>`;
  });
}
