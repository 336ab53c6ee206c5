// The page for findings: the bugs that runs have seen, each with its history.

import { ActionButton } from "../actions.js";
import { apiWrite, queryString } from "../api.js";
import { usePoll, useStableList } from "../hooks.js";
import {
  badge,
  emptyState,
  href,
  html,
  keyValueTable,
  pager,
  pluralize,
  relativeTime,
  renderWhenLoaded,
  runLink,
} from "../ui.js";

/** @import { Child, Finding, Page, PageProps } from "../types" */

/** @param {{ listed: Finding, hasLeftList: boolean }} props */
function FindingCard({ listed, hasLeftList }) {
  /** @type {{ data?: Finding }} */
  const { data: finding = listed } = usePoll(hasLeftList ? `findings/${listed.id}` : null, Infinity);
  const isOpen = finding.status === "open";
  const history = html`seen in ${pluralize(finding.runs_seen, "run")}: first
  ${runLink(finding.first_run, relativeTime(finding.first_seen_at))}, ${" "}last
  ${runLink(finding.last_run, relativeTime(finding.last_seen_at))}${finding.times_reopened > 0 && `; reopened ${pluralize(finding.times_reopened, "time")}`}
  ${finding.closed_at && html`; closed by ${finding.closed_by} ${relativeTime(finding.closed_at)}`}`;
  return html`<section class="card ${isOpen ? "alarm" : ""}">
    <h2 class="row">
      ${badge(isOpen ? "bad" : "", finding.status)}
      <span class="grow">${finding.kind}: ${finding.method} ${finding.path} at ${finding.proxy}</span>
      <${ActionButton}
        action=${() => apiWrite("POST", `findings/${finding.id}/${isOpen ? "close" : "reopen"}`)}
        >${isOpen ? "Close" : "Reopen"}<//
      >
    </h2>
    ${keyValueTable([
      ["seen", finding.summary],
      [finding.sureness, finding.basis],
      ["fix", finding.fix],
      ["history", history],
    ])}
  </section>`;
}

/**
 * A finding stays in place when it no longer fits the filter, so that no other slides under the pointer.
 * @param {{ items: Finding[], ifEmpty: Child }} props
 */
function FindingList({ items, ifEmpty }) {
  const shown = useStableList(items);
  if (!shown.length) return ifEmpty;
  return shown.map(
    (listed) =>
      html`<${FindingCard} key=${listed.id} listed=${listed} hasLeftList=${!items.includes(listed)} />`,
  );
}

/** @param {PageProps} props */
export function Findings({ query }) {
  /** @type {{ data?: Page<Finding> }} */
  const findings = usePoll(`findings${queryString(query)}`);
  /** @param {string} status */
  const filterLink = (status) =>
    html`<a href=${href("findings", { status })} aria-current=${status === (query.status ?? "")}
      >${status || "all"}</a
    >`;
  const noFindings = emptyState(
    query.status ? `No ${query.status} findings` : "No findings",
    "A run names a double write, a retry storm and the like when it sees one. Try losing one answer while your tests run.",
    "brownout run lost-answer.toml -- ./your-tests",
  );
  return html`<h1>Findings</h1>
    <p class="row">${["", "open", "closed"].map(filterLink)}</p>
    ${renderWhenLoaded(findings, (page) => html`<${FindingList} key=${queryString(query)} items=${page.items} ifEmpty=${noFindings} />${pager("findings", query, page)}`)}`;
}
