// One run: its frames as they arrive, and then its report.

import { follow, news, request, write } from "../api.js";
import { useEffect, useLayoutEffect, useMemo, usePoll, useRef, useState } from "../hooks.js";
import { objectiveBadge } from "../live.js";
import { drawStory, storyOf } from "../report/charts.js";
import { Action, badge, href, html, loaded, section, span, statusOf, when } from "../ui.js";
import { Decision } from "./confirmations.js";

/** @import { Frame, Outline, PageProps, Run, Story } from "../types" */

const DOWNLOADS = [
  ["html", "HTML", "html"],
  ["markdown", "Markdown", "md"],
  ["junit", "JUnit", "xml"],
];

/** @param {{ story: Story | null }} props */
export function Charts({ story }) {
  const place = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => (story && place.current ? drawStory(place.current, story) : undefined), [story]);
  return html`<div ref=${place} data-steps=${story?.steps.length}></div>`;
}

/** @param {Frame[]} frames */
function storySoFar(frames) {
  /** @type {Story} */
  const story = {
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
    if ("at_ms" in frame) story.end_ms = Math.max(story.end_ms, frame.at_ms);
    if (frame.event === "started") story.objective = frame.objective;
    if (frame.event === "load")
      story.steps.push({ ...frame, at_ms: frame.at_ms - 500, rate: frame.requests });
    if (frame.event === "trial") story.trials.push(frame);
    if (frame.event === "timeline") story.faults[frame.index] = frame.fault;
    if (frame.event === "breach") story.breach_ms ??= frame.at_ms;
  }
  return story;
}

/** @param {{ id: string }} props */
function LiveRun({ id }) {
  const [frames, setFrames] = useState(/** @type {Frame[]} */ ([]));
  useEffect(() => {
    const stop = new AbortController();
    follow(
      id,
      (more) => {
        setFrames((old) => old.concat(more));
        if (more.some(({ event }) => event === "finished")) news.dispatchEvent(new Event("changed"));
      },
      stop.signal,
    );
    return () => stop.abort();
  }, [id]);
  const story = useMemo(() => storySoFar(frames), [frames]);
  const phase = frames.findLast((frame) => frame.event === "phase")?.phase ?? "starting";
  const rows = frames.flatMap((frame) =>
    frame.event === "check" ? [[frame.check.name, frame.check.state, frame.check.note ?? ""]] : [],
  );
  const hasTraffic = story.steps.some((step) => step.requests);
  const unbreached = hasTraffic ? "holds" : "untested";
  return html` <p class="row">
      ${objectiveBadge(story.breach_ms !== null ? "breached" : story.objective ? unbreached : "none")}
      <span>${phase}, ${span(story.end_ms)} in</span>
    </p>
    <${Charts} story=${story} />
    ${!hasTraffic && html`<p class="card faint">No request has been measured yet. The charts begin with the first.</p>`}
    ${rows.length > 0 && section({ title: "Checks", is_alarm: false, heading: [], rows })}`;
}

/** @type {(id: string, format: string, suffix: string) => Promise<void>} */
async function download(id, format, suffix) {
  // As plain bytes, so that the browser saves it and never shows it in the console's origin.
  const bytes = await (await request(`/console/api/runs/${id}/${format}`)).arrayBuffer();
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: `${id}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** @param {PageProps} props */
export function RunPage({ id, session }) {
  const [isOver, setOver] = useState(false);
  /** @type {{ data?: Run }} */
  const state = usePoll(`runs/${id}`, isOver ? Infinity : 1000);
  const status = state.data?.status;
  useEffect(() => setOver(status !== undefined && !["queued", "running"].includes(status)), [status]);
  /** @type {{ data?: Outline }} */
  const { data: outline } = usePoll(isOver ? `/console/api/runs/${id}/outline` : null, Infinity);
  const story = useMemo(() => (state.data ? storyOf(state.data) : null), [state.data]);
  /** @param {Run} run */
  const show = (run) => {
    const isAsking = status === "queued" && run.confirmation && !run.confirmation.confirmed_by;
    const { name, kind, change } = run.started_by;
    return html` <h1>${statusOf(run)}${run.scenario.id}</h1>
      <p>${outline?.reason ?? run.reason}</p>
      <p class="faint">
        ${outline?.provenance ?? `${run.id}, ${run.executor} in ${run.environment}`} · by ${name ?? kind},
        ${when(run.created_at)} ${change && badge("", change)}
      </p>
      <p class="row">
        ${
          isOver
            ? html`${DOWNLOADS.map(([format, words, suffix]) => html`<${Action} run=${() => download(id, format, suffix)}>Save as ${words}<//>`)}
              ${run.result && html`<a href=${href("compare", { after: id })}>Compare with another run</a>`}`
            : !isAsking &&
              html`<${Action} run=${() => write("POST", `runs/${id}/cancel`)}>Cancel this run<//>`
        }
      </p>
      ${isAsking && html`<${Decision} id=${id} session=${session} />`}
      ${status === "queued" && !isAsking && html`<p class="card faint">It starts when its agent is free.</p>`}
      ${status === "running" ? html`<${LiveRun} id=${id} />` : story && html`<${Charts} story=${story} />`}
      ${outline?.sections.map(section)}`;
  };
  return loaded(state, show);
}
