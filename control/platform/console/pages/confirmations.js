// The page for production runs that wait for a person to confirm them.

import { apiWrite } from "../api.js";
import { usePoll } from "../hooks.js";
import {
  ActionButton,
  Countdown,
  badge,
  emptyState,
  html,
  keyValueTable,
  navigate,
  relativeTime,
  renderWhenLoaded,
  runLink,
  statusBadge,
  table,
} from "../ui.js";

/** @import { Outline, Page, PageProps, Run, Session } from "../types" */

/** @param {{ id: string, session: Session }} props */
export function ConfirmationCard({ id, session }) {
  /** @type {{ data?: Run }} */
  const { data: run } = usePoll(`runs/${id}`, Infinity);
  /** @type {{ data?: Outline }} */
  const { data: outline } = usePoll(`/console/api/runs/${id}/outline`, Infinity);
  if (!run?.confirmation || !outline) return null;
  const confirm = async () => {
    await apiWrite("POST", `runs/${id}/confirm`, { version: run.scenario.version, agent: run.executor });
    navigate(`runs/${id}`);
  };
  const details = outline.sections.flatMap(({ rows }) => rows).filter(([label]) => label !== "needs");
  return html`<section class="card alarm">
    <h2 class="row">
      <span class="grow">${runLink(id, run.scenario.id)}</span>
      <span><${Countdown} until=${run.confirmation.lapses_at} /> left to decide</span>
    </h2>
    ${keyValueTable([["agent", html`${run.executor} ${badge("bad", run.environment)}`], ...details])}
    <p class="row">
      ${session.can_confirm && html`<${ActionButton} action=${confirm} tone="danger">Confirm and start in ${run.environment}<//>`}
      <${ActionButton} action=${() => apiWrite("POST", `runs/${id}/cancel`)}>Decline<//>
      ${!session.can_confirm && html`<span class="faint">Only an owner or an admin, signed in with a password, can confirm it.</span>`}
    </p>
  </section>`;
}

/** @param {PageProps} props */
export function Confirmations({ session, now }) {
  /** @type {{ data?: Page<Run> }} */
  const { data: recent } = usePoll("runs");
  const decided =
    recent?.items.filter(
      (run) => run.confirmation && (run.confirmation.confirmed_by || run.status !== "queued"),
    ) ?? [];
  return html`<h1>Confirmations</h1>
    ${renderWhenLoaded({ data: now }, ({ awaiting }) =>
      awaiting.length
        ? awaiting.map((id) => html`<${ConfirmationCard} key=${id} id=${id} session=${session} />`)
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
