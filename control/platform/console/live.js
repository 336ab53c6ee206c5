// Components that show the live faults, and the button that stops them all.

import { ActionButton } from "./actions.js";
import { apiWrite, stopEverything } from "./api.js";
import { useEffect, useState, useTimeLeft } from "./hooks.js";
import { Countdown, badge, href, html, pluralize, runLink } from "./ui.js";

/** @import { LiveStatus } from "./types" */

/** @param {string | undefined} state */
export function objectiveBadge(state) {
  if (state === "breached") return badge("bad", "objective breached");
  if (state === "unmet") return badge("warn", "objective not met");
  if (state === "holds") return badge("good", "objective holds");
  if (state === "untested") return badge("", "objective not yet tested");
  return badge("", "no objective");
}

/** It is never busy, so that a click always sends a new request. */
export function StopButton() {
  const [outcome, setOutcome] = useState({ text: "", isLasting: false });
  useEffect(() => {
    if (outcome.isLasting || !outcome.text) return;
    const timer = setTimeout(() => setOutcome({ text: "", isLasting: false }), 5000);
    return () => clearTimeout(timer);
  }, [outcome]);
  const stop = async () => {
    setOutcome({ text: "Stopping…", isLasting: true });
    await stopEverything().then(
      ({ items }) =>
        setOutcome({
          text: items.length ? `Stopped ${pluralize(items.length, "run")}.` : "Nothing is running.",
          isLasting: false,
        }),
      (error) =>
        setOutcome({
          text: `Not stopped: ${error.message}. Try again, or run \`brownout faults stop\`.`,
          isLasting: true,
        }),
    );
  };
  return html`<button type="button" class="danger" onClick=${stop}>Stop everything</button
    ><span class="toast" role="status">${outcome.text}</span>`;
}

/** @param {{ now: LiveStatus }} props */
export function LiveBanner({ now: { faults, running, queued, hold_by } }) {
  if (!faults.length)
    return (
      hold_by &&
      html`<p class="strip"><a href=${href("agents")}>Faults are on hold</a>, as ${hold_by} asked.</p>`
    );
  const [first] = faults;
  const worstObjectiveState = ["breached", "unmet", "untested", "holds"].find((state) =>
    running.some((run) => run.objective === state),
  );
  return html`<p class="strip">
    <a href=${href("agents")}><b>${pluralize(faults.length, "fault")} live</b></a>
    <span
      >${first.description} on ${first.proxy},
      <${Countdown} until=${first.ends_at} /> left${faults.length > 1 && ", and more"}</span
    >
    ${objectiveBadge(worstObjectiveState)} ${queued.length > 0 && badge("warn", `${queued.length} queued`)}
  </p>`;
}

/** @param {{ fault: LiveStatus["faults"][0], endsAlone: boolean }} props */
function LiveFault({ fault, endsAlone }) {
  const msLeft = useTimeLeft(fault.ends_at);
  return html`<li>
    <span><b>${fault.description}</b> on ${fault.proxy}</span>
    <progress max=${fault.ttl_ms} value=${msLeft} aria-label="Lifetime left" />
    <span><${Countdown} until=${fault.ends_at} /> left</span>
    ${endsAlone && html`<${ActionButton} action=${() => apiWrite("DELETE", `runs/${fault.run}/faults/${fault.index}`)}>End<//>`}
  </li>`;
}

/** @param {LiveStatus["queued"][0]} queued */
const queuedRun = ({ run, scenario, agent, faults }) =>
  html`<p class="row queued" key=${run}>
    ${badge("warn", "queued")}
    <span class="grow"
      >${runLink(run, scenario)}
      <span class="faint">waits for its turn on ${agent}</span> ${faults.join("; ")}</span
    >
    <${ActionButton} action=${() => apiWrite("POST", `runs/${run}/cancel`)}>Withdraw<//>
  </p>`;

/** @param {{ now: LiveStatus }} props */
export function LiveOverview({ now: { faults, running, queued, awaiting, disconnected, hold_by } }) {
  /** @param {LiveStatus["running"][0]} run */
  const renderRun = ({ run, scenario, agent, objective, is_manual }) =>
    html`<div class="running" key=${run}>
      <p class="row">
        <span class="grow">${runLink(run, scenario)} <span class="faint">on ${agent}</span></span>
        ${objectiveBadge(objective)}
        <${ActionButton} action=${() => apiWrite("POST", `runs/${run}/cancel`)}>Cancel<//>
      </p>
      <ul class="faults">
        ${faults.filter((fault) => fault.run === run).map((fault) => html`<${LiveFault} key=${fault.index} fault=${fault} endsAlone=${is_manual} />`)}
      </ul>
    </div>`;
  return html`<section class="card board ${faults.length ? "live" : ""}">
    <h1>${faults.length ? `${pluralize(faults.length, "fault")} live` : "Nothing is being broken"}</h1>
    ${running.length ? running.map(renderRun) : html`<p class="faint">No run is going, and traffic passes unchanged.</p>`}
    ${queued.map(queuedRun)}
    ${disconnected.length > 0 && html`<p>${badge("warn", "not connected")} ${disconnected.join(", ")}</p>`}
    ${awaiting.length > 0 && html`<p><a href=${href("confirmations")}>${pluralize(awaiting.length, "production run")} to confirm or decline</a></p>`}
    ${
      hold_by &&
      html`<p class="row">
        <span>New faults are on hold, as ${hold_by} asked.</span>
        <${ActionButton} action=${() => apiWrite("POST", "faults/release")}>Release<//>
      </p>`
    }
  </section>`;
}
