// The page that compares two runs, and shows which differences are more than noise.

import { queryString } from "../api.js";
import { useMemo, usePoll } from "../hooks.js";
import { chartDataOf } from "../report/charts.js";
import { Form, badge, emptyState, html, navigate, renderWhenLoaded, runLink, select, table } from "../ui.js";
import { Charts } from "./run.js";

/** @import { Comparison, FormFields, Interval, ComparisonLine, Page, PageProps, Run } from "../types" */

/** @param {string} change */
function changeBadge(change) {
  if (change === "regressed") return badge("bad", change);
  return badge(change === "improved" ? "good" : "", change);
}

/** @param {ComparisonLine} line */
function intervalBars({ before_interval: before, after_interval: after }) {
  if (!before || !after) return null;
  const [min, max] = [Math.min(before.low, after.low), Math.max(before.high, after.high)];
  /** @param {number} value */
  const toPercent = (value) => (max > min ? (100 * (value - min)) / (max - min) : 50);
  /** @type {(side: string, interval: Interval) => unknown} */
  const bar = (side, { low, value, high }) =>
    html`<span class="interval ${side}">
      <i style=${{ left: `${toPercent(low)}%`, right: `${100 - toPercent(high)}%` }} /><b
        style=${{ left: `${toPercent(value)}%` }}
    /></span>`;
  return html`<span class="intervals" aria-hidden="true"
    >${bar("before", before)}${bar("after", after)}</span
  >`;
}

/** @param {{ side: string, id: string }} props */
function ComparedRun({ side, id }) {
  /** @type {{ data?: Run }} */
  const { data: run } = usePoll(`runs/${encodeURIComponent(id)}`, Infinity);
  const chart = useMemo(() => (run ? chartDataOf(run) : null), [run]);
  return html`<div>
    <h2>${side}: ${runLink(id)}</h2>
    <${Charts} chart=${chart} />
  </div>`;
}

/** @param {PageProps} props */
export function Compare({ query: { before = "", after = "" } }) {
  /** @type {{ data?: Page<Run> }} */
  const recent = usePoll("runs?limit=200", Infinity);
  /** @type {{ data?: Comparison }} */
  const comparison = usePoll(before && after ? `compare${queryString({ before, after })}` : null, Infinity);
  /** @param {Page<Run>} page */
  const renderRunPicker = ({ items }) => {
    const runs = items.filter((run) => run.result);
    if (runs.length < 2)
      return emptyState(
        "It takes two finished runs",
        "Run the same scenario before a change and after it.",
        "brownout run slow.toml --change main\nbrownout run slow.toml --change my-branch",
      );
    const later = runs.find((run) => run.id === after) ?? runs[0];
    const earlier = runs
      .slice(runs.indexOf(later) + 1)
      .find((run) => run.scenario.version === later.scenario.version);
    /** @param {Run} run */
    const option = (run) => [
      run.id,
      [run.scenario.id, run.started_by.change, run.status, new Date(run.created_at).toLocaleString()]
        .filter(Boolean)
        .join(" · "),
    ];
    const unlistedIds = [before, after].filter((id) => id && !runs.some((run) => run.id === id));
    const options = [...runs.map(option), ...unlistedIds];
    return html`<div class="wide">
      <${Form}
        key=${before + after}
        button="Compare"
        onSubmit=${async (/** @type {FormFields} */ fields) => navigate("compare", fields)}
      >
        ${select("Before", options, { name: "before", selected: before || (earlier ?? runs[1]).id })}
        ${select("After", options, { name: "after", selected: after || later.id })}
      <//>
    </div>`;
  };
  /** @param {Comparison} comparison */
  const render = ({ verdict, scenario, lines, warnings }) =>
    html` <section class="card ${verdict === "regressed" ? "alarm" : ""}">
        <h2 class="row">${changeBadge(verdict)}${scenario.id}</h2>
        ${table(lines, {
          What: (line) => `${line.subject.replace("_", " ")} ${line.name ?? ""}`,
          Change: (line) => changeBadge(line.change),
          Before: (line) => html`<span class="before">${line.before}</span>`,
          After: (line) => html`<span class="after">${line.after}</span>`,
          "95% intervals": intervalBars,
          Note: (line) => html`<span class="faint">${line.note}</span>`,
        })}
        ${warnings.map((warning) => html`<p class="faint">Warning: ${warning}</p>`)}
      </section>
      <div class="halves">
        <${ComparedRun} side="Before" id=${before.split(",")[0]} /><${ComparedRun}
          side="After"
          id=${after.split(",")[0]}
        />
      </div>`;
  return html`<h1>Compare</h1>
    ${renderWhenLoaded(recent, renderRunPicker)}${before && after && renderWhenLoaded(comparison, render)}`;
}
