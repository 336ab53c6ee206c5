// The first page: what is live, and each agent with its bounds and its budget.

import { ActionButton } from "../actions.js";
import { apiWrite } from "../api.js";
import { usePoll } from "../hooks.js";
import { LiveOverview } from "../live.js";
import {
  badge,
  emptyState,
  formatDuration,
  html,
  pluralize,
  relativeTime,
  renderWhenLoaded,
  table,
} from "../ui.js";
import { Enrolment } from "./enrolment.js";
import { FaultForm } from "./fault-form.js";

/** @import { Agent, Budget, Child, Page, PageProps, Policy } from "../types" */

/** @type {(label: string, tokens: number, capacity: number, refillMs: number) => Child} */
const budgetMeter = (label, tokens, capacity, refillMs) =>
  html`<p class="row bucket">
    <span class="faint">${label}</span>
    <progress max=${capacity} value=${tokens} aria-label=${label} />
    <span
      ><b>${tokens.toLocaleString("en")}</b> of ${pluralize(capacity, "token")}<span class="faint"
        >, one more every ${formatDuration(refillMs)}</span
      ></span
    >
  </p>`;

/** @param {Policy} policy */
function describeAllowedWork({ faults, load, max_rate }) {
  const work = [faults && "faults", load && `load up to ${max_rate.toLocaleString("en")} a second`];
  return work.some(Boolean) ? `Allows ${work.filter(Boolean).join(" and ")}` : "Only passes traffic";
}

/** @type {(agent: Agent, isRemovable: boolean) => Child} */
const agentCard = ({ name, connected, since, shared, tokens, policy }, isRemovable) =>
  html`<section class="card ${connected ? "" : "absent"}" key=${name}>
    <h2 class="row">
      ${name} ${policy && badge(policy.production ? "bad" : "", policy.environment)}
      ${connected ? badge("good", "connected") : badge("warn", "not connected")}
      ${shared && badge("", "shared by all accounts")}
      ${isRemovable && !shared && html`<${ActionButton} tone="quiet" confirmText=${`Remove ${name}? Its token stops working, and its runs end.`} action=${() => apiWrite("DELETE", `agents/${name}`)}>Remove<//>`}
    </h2>
    ${
      policy
        ? html`<p class="faint">
            ${describeAllowedWork(policy)}${policy.production && policy.faults && "; a person confirms every fault"}.
            Version ${policy.version} on ${policy.driver}; ${connected ? "connected" : "its link was lost"}
            ${relativeTime(since)}.
          </p>`
        : html`<p class="faint">
            It is enrolled, and has yet to connect. Start it with <code>brownout agent --policy FILE</code>.
          </p>`
    }
    ${policy?.faults && connected && tokens !== null && budgetMeter("Its budget", tokens, policy.budget_capacity, policy.budget_refill_every_ms)}
    ${
      policy &&
      policy.proxies.length > 0 &&
      table(policy.proxies, {
        Proxy: (proxy) => html`<b>${proxy.name}</b>`,
        Protocol: (proxy) => proxy.protocol,
        Address: (proxy) => html`<code>${proxy.url}</code>`,
        "Most delay": (proxy) => formatDuration(proxy.max_latency_ms),
        "Most errors": (proxy) => `${Number((proxy.max_error_share * 100).toFixed(4))}%`,
        "Longest fault": (proxy) => formatDuration(proxy.max_fault_ttl_ms),
        Restart: (proxy) => (proxy.allow_restart ? "allowed" : "no"),
      })
    }
  </section>`;

/** @param {PageProps} props */
export function Agents({ session, now }) {
  /** @type {{ data?: Page<Agent> }} */
  const agents = usePoll("agents", 1000);
  /** @type {{ data?: Budget }} */
  const { data: budget } = usePoll("budget");
  // The local account's budget is too large to matter, unless someone has lowered it.
  const showsBudget = budget && (session.account !== "local" || budget.capacity < 1e6);
  const managesAgents = session.role !== "member" && session.account !== "local";
  /** @param {Page<Agent>} page */
  const render = ({ items }) => {
    const agentsThatTakeFaults = items.filter(
      ({ policy, ...agent }) => !agent.private && policy?.faults && policy.proxies.length,
    );
    return html` ${agentsThatTakeFaults.length > 0 && html`<${FaultForm} agents=${agentsThatTakeFaults} faultKinds=${session.menu} />`}
    ${showsBudget && html`<section class="card">${budgetMeter("The account's budget", budget.available, budget.capacity, budget.refill_every_ms)}</section>`}
    ${items.map((agent) => agentCard(agent, managesAgents))}
    ${
      items.every((agent) => agent.shared) &&
      emptyState("No agent yet", "An agent runs the proxies. An owner or an admin enrols one on this page.")
    }
    ${managesAgents && html`<${Enrolment} />`}`;
  };
  return html`${now && html`<${LiveOverview} now=${now} />`}
    <div>${renderWhenLoaded(agents, render)}</div>`;
}
