// The queue of production runs that wait for a person. A run is confirmed only on its own page, below all
// that it will do, so no click on this changing list can start one.

import { usePoll } from "../hooks.js";
import {
  Countdown,
  emptyState,
  html,
  relativeTime,
  renderWhenLoaded,
  runLink,
  statusBadge,
  table,
} from "../ui.js";
import { reviewSummary, riskBadge } from "./review.js";

/** @import { Page, Review, Run } from "../types" */

/** @param {Review} review */
const queueEntry = (review) =>
  html`<section class="card alarm" key=${review.run.id}>
    <h2 class="row">
      ${riskBadge(review)}<span class="grow">${review.run.scenario.id}</span>
      <span><${Countdown} until=${review.run.confirmation?.lapses_at} /> left to decide</span>
    </h2>
    ${reviewSummary(review)}
    <p>${runLink(review.run.id, `Review ${review.run.scenario.id}`)}</p>
  </section>`;

export function Confirmations() {
  /** @type {{ data?: Review[] }} */
  const queue = usePoll("/console/api/confirmations", 1000);
  /** @type {{ data?: Page<Run> }} */
  const { data: recent } = usePoll("runs");
  const decided =
    recent?.items.filter(
      (run) => run.confirmation && (run.confirmation.confirmed_by || run.status !== "queued"),
    ) ?? [];
  return html`<h1>Confirmations</h1>
    ${renderWhenLoaded(queue, (reviews) =>
      reviews.length
        ? reviews.map(queueEntry)
        : emptyState(
            "Nothing waits for a person",
            "A run with a fault on a production agent appears here, and starts only if an owner or an admin confirms it in time.",
          ),
    )}
    ${
      decided.length > 0 &&
      html`<section class="card">
        <h2>Lately</h2>
        ${table(
          decided,
          {
            Status: statusBadge,
            Scenario: (run) => runLink(run.id, run.scenario.id),
            Decision: (run) =>
              run.confirmation?.confirmed_by ? `confirmed by ${run.confirmation.confirmed_by}` : run.reason,
            Asked: (run) => relativeTime(run.created_at),
          },
          (run) => run.id,
        )}
      </section>`
    }`;
}
