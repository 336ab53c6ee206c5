// The page for one run: its frames as they arrive, and then its report.

import { ActionButton } from "../actions.js";
import { apiEvents, apiRequest, apiWrite, streamFrames } from "../api.js";
import { useEffect, useLayoutEffect, useMemo, usePoll, useRef, useState } from "../hooks.js";
import { objectiveBadge } from "../live.js";
import { drawCharts, chartDataOf } from "../report/charts.js";
import {
  badge,
  formatDuration,
  href,
  html,
  relativeTime,
  renderWhenLoaded,
  reportSection,
  statusBadge,
} from "../ui.js";
import { ReviewCard } from "./review.js";

/** @import { Frame, Outline, PageProps, Run, ChartData } from "../types" */

const REPORT_FORMATS = [
  ["html", "HTML", "html"],
  ["markdown", "Markdown", "md"],
  ["junit", "JUnit", "xml"],
];

/** @param {{ chart: ChartData | null }} props */
export function Charts({ chart }) {
  const container = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(
    () => (chart && container.current ? drawCharts(container.current, chart) : undefined),
    [chart],
  );
  return html`<div ref=${container} data-steps=${chart?.steps.length}></div>`;
}

/** @param {Frame[]} frames */
function chartDataFromFrames(frames) {
  /** @type {ChartData} */
  const chart = {
    steps: [],
    end_ms: 0,
    faults: [],
    objective: null,
    breach_ms: null,
    recovered_ms: null,
    trials: [],
    knee: null,
  };
  for (const frame of frames) {
    if ("at_ms" in frame) chart.end_ms = Math.max(chart.end_ms, frame.at_ms);
    if (frame.event === "started") chart.objective = frame.objective;
    if (frame.event === "load")
      chart.steps.push({ ...frame, at_ms: frame.at_ms - 500, rate: frame.requests });
    if (frame.event === "trial") chart.trials.push(frame);
    if (frame.event === "timeline") chart.faults[frame.index] = frame.fault;
    if (frame.event === "breach") chart.breach_ms ??= frame.at_ms;
  }
  return chart;
}

/** @param {{ id: string, objective?: string }} props */
function LiveRun({ id, objective }) {
  const [frames, setFrames] = useState(/** @type {Frame[]} */ ([]));
  useEffect(() => {
    const stop = new AbortController();
    streamFrames(
      id,
      (newFrames) => {
        setFrames((old) => old.concat(newFrames));
        if (newFrames.some(({ event }) => event === "finished"))
          apiEvents.dispatchEvent(new Event("changed"));
      },
      stop.signal,
    );
    return () => stop.abort();
  }, [id]);
  const chart = useMemo(() => chartDataFromFrames(frames), [frames]);
  const phase = frames.findLast((frame) => frame.event === "phase")?.phase ?? "starting";
  const rows = frames.flatMap((frame) =>
    frame.event === "check" ? [[frame.check.name, frame.check.state, frame.check.note ?? ""]] : [],
  );
  const hasTraffic = chart.steps.some((step) => step.requests);
  return html` <p class="row">
      ${objective && objectiveBadge(objective)}
      <span>${phase}, ${formatDuration(chart.end_ms)} in</span>
    </p>
    <${Charts} chart=${chart} />
    ${!hasTraffic && html`<p class="card faint">No request has been measured yet. The charts begin with the first.</p>`}
    ${rows.length > 0 && reportSection({ title: "Checks", is_alarm: false, heading: [], rows })}`;
}

/** @type {(id: string, format: string, extension: string) => Promise<void>} */
async function download(id, format, extension) {
  // The report is saved as plain bytes, so that the browser never shows it in the console's origin.
  const bytes = await (await apiRequest(`/console/api/runs/${id}/${format}`)).arrayBuffer();
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: `${id}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** @param {PageProps} props */
export function RunPage({ id, session, now }) {
  const [isFinished, setFinished] = useState(false);
  /** @type {{ data?: Run }} */
  const state = usePoll(`runs/${id}`, isFinished ? Infinity : 1000);
  const status = state.data?.status;
  useEffect(() => setFinished(status !== undefined && !["queued", "running"].includes(status)), [status]);
  /** @type {{ data?: Outline }} */
  const { data: outline } = usePoll(isFinished ? `/console/api/runs/${id}/outline` : null, Infinity);
  const chart = useMemo(() => (state.data ? chartDataOf(state.data) : null), [state.data]);
  /** @param {Run} run */
  const render = (run) => {
    const awaitsConfirmation = status === "queued" && run.confirmation && !run.confirmation.confirmed_by;
    const { name, kind, change } = run.started_by;
    return html` <h1>${statusBadge(run)}${run.scenario.id}</h1>
      <p>${outline?.reason ?? run.reason}</p>
      <p class="faint">
        ${outline?.provenance ?? `${run.id}, ${run.executor} in ${run.environment}`} · by ${name ?? kind},
        ${relativeTime(run.created_at)} ${change && badge("", change)}
      </p>
      <p class="row">
        ${
          isFinished
            ? html`${REPORT_FORMATS.map(([format, label, extension]) => html`<${ActionButton} isImmediate action=${() => download(id, format, extension)}>Save as ${label}<//>`)}
              ${run.result && html`<a href=${href("compare", { after: id })}>Compare with the previous run</a>`}`
            : !awaitsConfirmation &&
              html`<${ActionButton} action=${() => apiWrite("POST", `runs/${id}/cancel`)}>Cancel this run<//>`
        }
      </p>
      ${awaitsConfirmation && html`<${ReviewCard} id=${id} session=${session} />`}
      ${status === "queued" && !awaitsConfirmation && html`<p class="card faint">It starts when its agent is free.</p>`}
      ${status === "running" ? html`<${LiveRun} id=${id} objective=${now?.running.find(({ run }) => run === id)?.objective} />` : chart && html`<${Charts} chart=${chart} />`}
      ${outline?.sections.map(reportSection)}`;
  };
  return renderWhenLoaded(state, render);
}
