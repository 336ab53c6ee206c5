// The bugs that runs have seen, each with its history.

import { search, write } from "../api.js";
import { usePoll } from "../hooks.js";
import { Action, badge, counted, empty, facts, href, html, loaded, pager, runLink, when } from "../ui.js";

/** @import { Finding, Page, PageProps } from "../types" */

/** @param {Finding} finding */
function card(finding) {
  const isOpen = finding.status === "open";
  const history = html`seen in ${counted(finding.runs_seen, "run")}: first
  ${runLink(finding.first_run, when(finding.first_seen_at))}, ${" "}last
  ${runLink(finding.last_run, when(finding.last_seen_at))}${finding.times_reopened > 0 && `; reopened ${counted(finding.times_reopened, "time")}`}
  ${finding.closed_at && html`; closed by ${finding.closed_by} ${when(finding.closed_at)}`}`;
  return html`<section class="card ${isOpen ? "alarm" : ""}" key=${finding.id}>
    <h2 class="row">
      ${badge(isOpen ? "bad" : "", finding.status)}
      <span class="grow">${finding.kind}: ${finding.method} ${finding.path} at ${finding.proxy}</span>
      <${Action} run=${() => write("POST", `findings/${finding.id}/${isOpen ? "close" : "reopen"}`)}
        >${isOpen ? "Close" : "Reopen"}<//
      >
    </h2>
    ${facts([
      ["seen", finding.summary],
      [finding.sureness, finding.basis],
      ["fix", finding.fix],
      ["history", history],
    ])}
  </section>`;
}

/** @param {PageProps} props */
export function Findings({ query }) {
  /** @type {{ data?: Page<Finding> }} */
  const findings = usePoll(`findings${search(query)}`);
  /** @param {string} status */
  const filter = (status) =>
    html`<a href=${href("findings", { status })} aria-current=${status === (query.status ?? "")}
      >${status || "all"}</a
    >`;
  const nothing = empty(
    query.status ? `No ${query.status} findings` : "No findings",
    "A run names a double write, a retry storm and the like when it sees one. Try losing one answer while your tests run.",
    "brownout run lost-answer.toml -- ./your-tests",
  );
  return html`<h1>Findings</h1>
    <p class="row">${["", "open", "closed"].map(filter)}</p>
    ${loaded(findings, (page) => (page.items.length ? html`${page.items.map(card)}${pager("findings", query, page)}` : nothing))}`;
}
