// What is being broken right now, and the way to stop it.

import { write } from "./api.js";
import { useEffect, useState, useTimeLeft } from "./hooks.js";
import { Action, Countdown, badge, counted, href, html, runLink } from "./ui.js";

/** @import { Now, Page, Run } from "./types" */

/** @param {string | undefined} state */
export const objectiveBadge = (state) =>
  state === "breached"
    ? badge("bad", "objective breached")
    : state === "holds"
      ? badge("good", "objective holds")
      : badge("", state === "untested" ? "objective not yet tested" : "no objective");

export function StopButton() {
  const [outcome, setOutcome] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setOutcome(""), 5000);
    return () => clearTimeout(timer);
  }, [outcome]);
  const stop = async () => {
    /** @type {Page<Run>} */
    const { items } = await write("POST", "faults/stop");
    setOutcome(items.length ? `Stopped ${counted(items.length, "run")}.` : "Nothing was running.");
  };
  return html`<${Action} run=${stop} tone="danger">Stop everything<//
    ><span class="toast" role="status">${outcome}</span>`;
}

/** @param {{ now: Now }} props */
export function LiveStrip({ now: { faults, running, hold_by } }) {
  if (!faults.length)
    return (
      hold_by &&
      html`<p class="strip"><a href=${href("agents")}>Faults are on hold</a>, as ${hold_by} asked.</p>`
    );
  const [first] = faults;
  const states = running.map((run) => run.objective);
  return html`<p class="strip">
    <a href=${href("agents")}><b>${counted(faults.length, "fault")} live</b></a>
    <span
      >${first.description} on ${first.proxy},
      <${Countdown} until=${first.ends_at} /> left${faults.length > 1 && ", and more"}</span
    >
    ${objectiveBadge(["breached", "untested", "holds"].find((state) => states.some((found) => found === state)))}
  </p>`;
}

/** @param {{ fault: Now["faults"][0] }} props */
function LiveFault({ fault }) {
  const left = useTimeLeft(fault.ends_at);
  return html`<li>
    <span><b>${fault.description}</b> on ${fault.proxy}</span>
    <progress max=${fault.ttl_ms} value=${left} aria-label="Lifetime left" />
    <span><${Countdown} until=${fault.ends_at} /> left</span>
  </li>`;
}

/** @param {{ now: Now }} props */
export function LiveBoard({ now: { faults, running, awaiting, hold_by } }) {
  /** @param {Now["running"][0]} run */
  const board = ({ run, scenario, agent, objective }) =>
    html`<div class="running" key=${run}>
      <p class="row">
        <span class="grow">${runLink(run, scenario)} <span class="faint">on ${agent}</span></span>
        ${objectiveBadge(objective)}
        <${Action} run=${() => write("POST", `runs/${run}/cancel`)}>Cancel<//>
      </p>
      <ul class="faults">
        ${faults.filter((fault) => fault.run === run).map((fault) => html`<${LiveFault} fault=${fault} />`)}
      </ul>
    </div>`;
  return html`<section class="card board ${faults.length ? "live" : ""}">
    <h1>${faults.length ? `${counted(faults.length, "fault")} live` : "Nothing is being broken"}</h1>
    ${running.length ? running.map(board) : html`<p class="faint">No run is going, and traffic passes unchanged.</p>`}
    ${awaiting.length > 0 && html`<p><a href=${href("confirmations")}>${counted(awaiting.length, "production run")} to confirm or decline</a></p>`}
    ${
      hold_by &&
      html`<p class="row">
        <span>New faults are on hold, as ${hold_by} asked.</span>
        <${Action} run=${() => write("POST", "faults/release")}>Release<//>
      </p>`
    }
  </section>`;
}
