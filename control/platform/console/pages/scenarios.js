// The page that stores scenarios, and lists every version of each.

import { ActionButton, Form } from "../actions.js";
import { apiWrite, queryString } from "../api.js";
import { usePoll, useState } from "../hooks.js";
import {
  agentOptions,
  badge,
  emptyState,
  href,
  html,
  isWritten,
  navigate,
  pager,
  relativeTime,
  renderWhenLoaded,
  select,
} from "../ui.js";
import { toToml } from "../toml.js";
import { VersionDetails } from "./scenario-diff.js";

/** @import { Agent, FormFields, Page, PageProps, Run, ScenarioRef, ScenarioVersion } from "../types" */

const SAMPLE = `name = "slow-inventory"

[load]
proxy = "inventory"
rate = 20

[[fault]]
proxy = "inventory"
kind = "latency"
delay = "200ms"
share = "50%"
ttl = "30s"

[objective]
success_rate = "99%"
p99_ms = 1000
window = "10s"
`;

/** @param {{ isOpen: boolean, edited?: string }} props `edited` names the version from which the text starts. */
function StoreForm({ isOpen, edited }) {
  /** @type {{ data?: { scenario: object } }} */
  const { data: original } = usePoll(edited ? `scenarios/${encodeURIComponent(edited)}` : null, Infinity);
  const [stored, setStored] = useState(/** @type {ScenarioRef | null} */ (null));
  const [startsOpen] = useState(isOpen);
  /** @param {FormFields} fields */
  const store = async (fields) => {
    setStored(null);
    setStored(await apiWrite("POST", "/console/api/scenarios", fields));
  };
  if (edited && !original) return null;
  return html`<details class="card wide" open=${startsOpen}>
    <summary>Store a scenario</summary>
    <p class="faint">Paste a scenario file, or adapt this one. It becomes the current version of its name.</p>
    <${Form} onSubmit=${store} button="Store">
      <label class="whole"
        ><span>The scenario, in TOML</span
        ><textarea
          name="text"
          rows="18"
          required
          spellcheck=${false}
          defaultValue=${original ? toToml(original.scenario) : SAMPLE}
        />
      </label>
    <//>
    <div role="status">
      ${stored && html`<p>Stored ${stored.id} as version <code>${stored.version}</code>.</p>`}
    </div>
  </details>`;
}

/** @param {{ version: ScenarioVersion, others: string[], agents: Agent[] }} props */
function VersionRow({ version: { id, version, stored_at, kept, current }, others, agents }) {
  const [isOpen, setOpen] = useState(false);
  const [agent, setAgent] = useState("");
  const start = async () => {
    /** @type {Run} */
    const run = await apiWrite("POST", "runs", { scenario: `${id}@${version}`, agent: agent || null });
    navigate(`runs/${run.id}`);
  };
  /** @param {Event & { currentTarget: HTMLSelectElement }} event */
  const choose = (event) => setAgent(event.currentTarget.value);
  return html`<div class="row version">
    <details class="grow" onToggle=${() => setOpen(true)}>
      <summary>
        <code>${version}</code> <span class="faint">${relativeTime(stored_at)}</span>
        ${badge("", kept ? "stored" : "only run")} ${current && badge("good", "current")}
        ${others.length > 0 && html`<span class="faint">See what changed</span>`}
      </summary>
      ${isOpen && html`<${VersionDetails} ...${{ id, version, others }} />`}
    </details>
    <div class="fields run-now">
      ${(agents.length > 1 || agent) && select("Agent", [["", "the agent that fits"], ...agentOptions(agents, agent)], { onChange: choose })}
      <${ActionButton} action=${start} tone="primary">Run now<//>
    </div>
  </div>`;
}

/** @param {PageProps} props */
export function Scenarios({ query }) {
  /** @type {{ data?: Page<ScenarioVersion> }} */
  const versions = usePoll(`scenarios${queryString({ cursor: query.cursor })}`);
  /** @type {{ data?: Page<Agent> }} */
  const { data: all } = usePoll("agents", 5000);
  const agents = all?.items.filter((agent) => !agent.private) ?? [];
  /** @param {Page<ScenarioVersion>} page */
  const render = (page) => {
    if (!page.items.some(isWritten) && page.next === null)
      return emptyState("No scenarios yet", "A scenario appears here once it has been stored or run.");
    return html`${[...Map.groupBy(page.items.filter(isWritten), ({ id }) => id)].map(
      ([id, group]) =>
        html`<section class="card" key=${id}>
          <h2 class="row">
            <span class="grow">${id}</span
            ><a class="small" href=${href("runs", { scenario: id })}>Its runs</a>
            <a class="small" href=${href("schedules", { scenario: id })}>Schedule it</a>
            <a class="small" href=${href("scenarios", { edit: id })} onClick=${() => scrollTo(0, 0)}>Edit</a>
          </h2>
          ${group.map((version, index) => html`<${VersionRow} key=${version.version} ...${{ version, agents }} others=${[...group.slice(index + 1), ...group.slice(0, index)].map((other) => other.version)} />`)}
        </section>`,
    )}${pager("scenarios", query, page)}`;
  };
  return html`<h1>Scenarios</h1>
    ${renderWhenLoaded(
      versions,
      (page) =>
        html`<${StoreForm}
            key=${query.edit}
            edited=${query.edit}
            isOpen=${Boolean(query.edit) || !page.items.some(isWritten)}
          />
          <div>${render(page)}</div>`,
    )}`;
}
