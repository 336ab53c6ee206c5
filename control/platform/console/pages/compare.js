// The page that compares two runs, and shows which differences are more than noise.

import { Form } from "../actions.js";
import { ClientError, queryString } from "../api.js";
import { useMemo, usePoll } from "../hooks.js";
import { chartDataOf } from "../report/charts.js";
import { badge, emptyState, html, navigate, renderWhenLoaded, runLink, select, table } from "../ui.js";
import { Charts } from "./run.js";

/** @import { Comparison, FormFields, Interval, ComparisonLine, Page, PageProps, Run } from "../types" */

/** @param {Run} run */
const hasVerdict = ({ result, status }) => result && status !== "cancelled";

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

/**
 * The id of the latest run of the same scenario that ended with a verdict before this one. It is empty if
 * there is none, and undefined until that is known.
 * @param {string} id
 */
function usePreviousRun(id) {
  /** @type {{ data?: Run }} */
  const { data: run } = usePoll(id ? `runs/${encodeURIComponent(id.split(",")[0])}` : null, Infinity);
  /** @type {{ data?: Page<Run> }} */
  const { data: earlier } = usePoll(
    run ? `runs${queryString({ scenario: run.scenario.id, until: run.created_at })}` : null,
    Infinity,
  );
  const candidates = earlier?.items.filter(({ status }) => ["passed", "failed"].includes(status));
  const alike = candidates?.find(
    ({ scenario, environment }) =>
      scenario.version === run?.scenario.version && environment === run.environment,
  );
  return candidates && ((alike ?? candidates[0])?.id ?? "");
}

/** @type {(before: Run, after: Run) => string | undefined} */
function plainObstacle(before, after) {
  if (before.id === after.id) return "Both sides are the same run.";
  if (before.environment !== after.environment)
    return `One ran in ${before.environment}, and the other in ${after.environment}.`;
  if (before.scenario.version === after.scenario.version) return undefined;
  if (before.scenario.id !== after.scenario.id)
    return `One is a run of ${before.scenario.id}, and the other of ${after.scenario.id}.`;
  return "The scenario was changed between them, so a difference could come from that. The Scenarios page shows what changed.";
}

/** @param {{ ids: string[], error: Error }} props */
function NotComparable({ ids, error }) {
  /** @type {(id: string) => { data?: Run }} */
  const useRun = (id) => usePoll(`runs/${encodeURIComponent(id.split(",")[0])}`, Infinity);
  const [{ data: before }, { data: after }] = [useRun(ids[0]), useRun(ids[1])];
  return html`<section class="card" role="alert">
    <h2>These runs cannot be compared</h2>
    <p>${(before && after && plainObstacle(before, after)) ?? error.message}</p>
    <p class="faint">
      Two runs can be compared if each reached a verdict, with the same version of a scenario, in the same
      environment.
    </p>
  </section>`;
}

/** @param {PageProps} props */
export function Compare({ query }) {
  /** @type {{ data?: Page<Run> }} */
  const recent = usePoll("runs?limit=200", Infinity);
  const after = query.after ?? recent.data?.items.find(hasVerdict)?.id ?? "";
  const previous = usePreviousRun(query.before ? "" : after);
  const before = query.before ?? previous ?? "";
  /** @type {{ data?: Comparison, error?: Error }} */
  const comparison = usePoll(before && after ? `compare${queryString({ before, after })}` : null, Infinity);
  /** @param {Page<Run>} page */
  const renderRunPicker = ({ items }) => {
    const runs = items.filter(hasVerdict);
    if (runs.length < 2)
      return emptyState(
        "It takes two finished runs",
        "Run a scenario from the Scenarios page before a change, and again after it.",
      );

    /** @param {Run} run */
    const option = (run) => [
      run.id,
      [
        run.scenario.id,
        new Date(run.created_at).toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium" }),
        run.environment,
        `version ${run.scenario.version.slice(0, 6)}`,
        run.started_by.change,
        run.status,
      ]
        .filter(Boolean)
        .join(" · "),
    ];
    const unlistedIds = [before, after].filter((id) => id && !runs.some((run) => run.id === id));
    const options = [...runs.map(option), ...unlistedIds];
    return html`<div class="wide">
      <${Form}
        key=${query.before + after}
        button="Compare"
        onSubmit=${async (/** @type {FormFields} */ fields) => navigate("compare", fields)}
      >
        ${select("Before", [["", "the previous run of the same scenario"], ...options], { name: "before", selected: query.before })}
        ${select("After", options, { name: "after", selected: after })}
      <//>
    </div>`;
  };
  /** @param {Comparison} comparison */
  const render = ({ verdict, scenario, lines, warnings }) =>
    html` <section class="card ${verdict === "regressed" ? "alarm" : ""}">
        <h2 class="row">${changeBadge(verdict)}${scenario.id}</h2>
        ${table(lines, {
          What: (line) =>
            `${line.subject.replace("_", " ")} ${line.name ?? ""}${line.step ? ` of ${line.step}` : ""}`,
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
    ${renderWhenLoaded(recent, renderRunPicker)}
    ${previous === "" && html`<p class="card">This scenario has no earlier run that passed or failed. Run it again, or choose another run.</p>`}
    ${comparison.error instanceof ClientError ? html`<${NotComparable} ids=${[before, after]} error=${comparison.error} />` : before && after && renderWhenLoaded(comparison, render)}`;
}
