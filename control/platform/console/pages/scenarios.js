// Every version of every scenario.

import { search, write } from "../api.js";
import { usePoll, useState } from "../hooks.js";
import { Form, badge, empty, go, href, html, loaded, pager, select, when } from "../ui.js";

/** @import { Agent, Fields, Page, PageProps, Run, ScenarioVersion } from "../types" */

/** @param {{ version: ScenarioVersion, agents: Agent[] }} props */
function Version({ version: { id, version, stored_at, kept }, agents }) {
  const [isOpen, setOpen] = useState(false);
  /** @type {{ data?: { scenario: object } }} */
  const stored = usePoll(isOpen ? `scenarios/${encodeURIComponent(`${id}@${version}`)}` : null, Infinity);
  /** @param {Fields} fields */
  const start = async ({ agent }) => {
    /** @type {Run} */
    const run = await write("POST", "runs", { scenario: `${id}@${version}`, agent: agent || null });
    go(`runs/${run.id}`);
  };
  return html`<div class="row version">
    <details class="grow" onToggle=${() => setOpen(true)}>
      <summary>
        <code>${version}</code> <span class="faint">${when(stored_at)}</span> ${kept && badge("", "stored")}
      </summary>
      ${isOpen && loaded(stored, ({ scenario }) => html`<pre>${JSON.stringify(scenario, null, 2)}</pre>`)}
    </details>
    <${Form} send=${start} button="Run now">
      ${agents.length > 1 && select("Agent", [["", "the agent that fits"], ...agents.map(({ name }) => name)], { name: "agent" })}
    <//>
  </div>`;
}

/** @param {PageProps} props */
export function Scenarios({ query }) {
  /** @type {{ data?: Page<ScenarioVersion> }} */
  const versions = usePoll(`scenarios${search({ cursor: query.cursor })}`);
  /** @type {{ data?: Page<Agent> }} */
  const { data: all } = usePoll("agents", 5000);
  const agents = all?.items.filter((agent) => agent.connected && !agent.private) ?? [];
  /** @param {Page<ScenarioVersion>} page */
  const show = (page) => {
    if (!page.items.length)
      return empty(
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
          ${group.map((version) => html`<${Version} key=${version.version} ...${{ version, agents }} />`)}
        </section>`,
    )}${pager("scenarios", query, page)}`;
  };
  return html`<h1>Scenarios</h1>
    ${loaded(versions, show)}`;
}
