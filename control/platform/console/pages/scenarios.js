// The page that lists every version of every scenario.

import { apiWrite, queryString } from "../api.js";
import { usePoll, useState } from "../hooks.js";
import {
  Form,
  badge,
  emptyState,
  href,
  html,
  navigate,
  pager,
  relativeTime,
  renderWhenLoaded,
  select,
} from "../ui.js";

/** @import { Agent, FormFields, Page, PageProps, Run, ScenarioVersion } from "../types" */

/** @param {{ version: ScenarioVersion, agents: Agent[] }} props */
function VersionRow({ version: { id, version, stored_at, kept }, agents }) {
  const [isOpen, setOpen] = useState(false);
  /** @type {{ data?: { scenario: object } }} */
  const stored = usePoll(isOpen ? `scenarios/${encodeURIComponent(`${id}@${version}`)}` : null, Infinity);
  /** @param {FormFields} fields */
  const start = async ({ agent }) => {
    /** @type {Run} */
    const run = await apiWrite("POST", "runs", { scenario: `${id}@${version}`, agent: agent || null });
    navigate(`runs/${run.id}`);
  };
  return html`<div class="row version">
    <details class="grow" onToggle=${() => setOpen(true)}>
      <summary>
        <code>${version}</code>
        <span class="faint">${relativeTime(stored_at)}</span> ${kept && badge("", "stored")}
      </summary>
      ${isOpen && renderWhenLoaded(stored, ({ scenario }) => html`<pre>${JSON.stringify(scenario, null, 2)}</pre>`)}
    </details>
    <${Form} onSubmit=${start} button="Run now">
      ${agents.length > 1 && select("Agent", [["", "the agent that fits"], ...agents.map(({ name }) => name)], { name: "agent" })}
    <//>
  </div>`;
}

/** @param {PageProps} props */
export function Scenarios({ query }) {
  /** @type {{ data?: Page<ScenarioVersion> }} */
  const versions = usePoll(`scenarios${queryString({ cursor: query.cursor })}`);
  /** @type {{ data?: Page<Agent> }} */
  const { data: all } = usePoll("agents", 5000);
  const agents = all?.items.filter((agent) => agent.connected && !agent.private) ?? [];
  /** @param {Page<ScenarioVersion>} page */
  const render = (page) => {
    if (!page.items.length)
      return emptyState(
        "No scenarios yet",
        "A scenario appears here once it has been run or stored.",
        "brownout scenarios add slow.toml",
      );
    return html`${[...Map.groupBy(page.items, ({ id }) => id)].map(
      ([id, group]) =>
        html`<section class="card" key=${id}>
          <h2 class="row">
            <span class="grow">${id}</span
            ><a class="small" href=${href("runs", { scenario: id })}>Its runs</a>
          </h2>
          ${group.map((version) => html`<${VersionRow} key=${version.version} ...${{ version, agents }} />`)}
        </section>`,
    )}${pager("scenarios", query, page)}`;
  };
  return html`<h1>Scenarios</h1>
    ${renderWhenLoaded(versions, render)}`;
}
