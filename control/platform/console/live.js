// Components that show the live faults, and the button that stops them all.

import { apiWrite } from "./api.js";
import { useEffect, useState, useTimeLeft } from "./hooks.js";
import { ActionButton, Countdown, badge, href, html, pluralize, runLink } from "./ui.js";

/** @import { LiveStatus, Page, Run } from "./types" */

/** @param {string | undefined} state */
export function objectiveBadge(state) {
  if (state === "breached") return badge("bad", "objective breached");
  if (state === "holds") return badge("good", "objective holds");
  if (state === "untested") return badge("", "objective not yet tested");
  return badge("", "no objective");
}

export function StopButton() {
  const [outcome, setOutcome] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setOutcome(""), 5000);
    return () => clearTimeout(timer);
  }, [outcome]);
  const stop = async () => {
    /** @type {Page<Run>} */
    const { items } = await apiWrite("POST", "faults/stop");
    setOutcome(items.length ? `Stopped ${pluralize(items.length, "run")}.` : "Nothing was running.");
  };
  return html`<${ActionButton} action=${stop} tone="danger">Stop everything<//
    ><span class="toast" role="status">${outcome}</span>`;
}

/** @param {{ now: LiveStatus }} props */
export function LiveBanner({ now: { faults, running, hold_by } }) {
  if (!faults.length)
    return (
      hold_by &&
      html`<p class="strip"><a href=${href("agents")}>Faults are on hold</a>, as ${hold_by} asked.</p>`
    );
  const [first] = faults;
  const worstObjectiveState = ["breached", "untested", "holds"].find((state) =>
    running.some((run) => run.objective === state),
  );
  return html`<p class="strip">
    <a href=${href("agents")}><b>${pluralize(faults.length, "fault")} live</b></a>
    <span
      >${first.description} on ${first.proxy},
      <${Countdown} until=${first.ends_at} /> left${faults.length > 1 && ", and more"}</span
    >
    ${objectiveBadge(worstObjectiveState)}
  </p>`;
}

/** @param {{ fault: LiveStatus["faults"][0] }} props */
function LiveFault({ fault }) {
  const msLeft = useTimeLeft(fault.ends_at);
  return html`<li>
    <span><b>${fault.description}</b> on ${fault.proxy}</span>
    <progress max=${fault.ttl_ms} value=${msLeft} aria-label="Lifetime left" />
    <span><${Countdown} until=${fault.ends_at} /> left</span>
  </li>`;
}

/** @param {{ now: LiveStatus }} props */
export function LiveOverview({ now: { faults, running, awaiting, hold_by } }) {
  /** @param {LiveStatus["running"][0]} run */
  const renderRun = ({ run, scenario, agent, objective }) =>
    html`<div class="running" key=${run}>
      <p class="row">
        <span class="grow">${runLink(run, scenario)} <span class="faint">on ${agent}</span></span>
        ${objectiveBadge(objective)}
        <${ActionButton} action=${() => apiWrite("POST", `runs/${run}/cancel`)}>Cancel<//>
      </p>
      <ul class="faults">
        ${faults.filter((fault) => fault.run === run).map((fault) => html`<${LiveFault} fault=${fault} />`)}
      </ul>
    </div>`;
  return html`<section class="card board ${faults.length ? "live" : ""}">
    <h1>${faults.length ? `${pluralize(faults.length, "fault")} live` : "Nothing is being broken"}</h1>
    ${running.length ? running.map(renderRun) : html`<p class="faint">No run is going, and traffic passes unchanged.</p>`}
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
