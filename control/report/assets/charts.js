// Draws a run's charts. A report holds this file inline, so it imports nothing.

/** @import { Run, ChartData, Trial } from "../../platform/console/types" */
/** @typedef {{ label: string, colour: string, values: (number | null)[] }} Line */
/** @typedef {{ title: string, lines: Line[], limit?: number | null, isShare?: boolean }} Panel */
/**
 * @typedef {object} Figure
 * @property {number[]} xs
 * @property {(x: number) => string} showX
 * @property {[number, number]} range
 * @property {{ from: number, to: number, tag: string, label: string }[]} bands
 * @property {{ at: number, tone: string, label: string }[]} marks
 * @property {Panel[]} panels
 */

/** @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
/** @param {number} value */
const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });
/** @param {number} value */
const seconds = (value) => `${Number(value.toFixed(1))} s`;

/**
 * @param {Run} run
 * @returns {ChartData | null}
 */
export function chartDataOf({ result }) {
  if (!result) return null;
  const { step_ms, points } = result.timeline;
  const lastEnd = Math.max(0, ...result.faults.map((fault) => fault.ended_ms ?? 0));
  return {
    steps: points.map((point, index) => ({
      ...point,
      at_ms: Math.min((index + 0.5) * step_ms, result.duration_ms),
      // The last step is cut short by the run's end.
      rate: index + 1 < points.length ? (point.requests * 1000) / step_ms : null,
    })),
    end_ms: result.duration_ms,
    faults: result.faults,
    objective: result.objective,
    breach_ms: result.breach?.at_ms ?? null,
    recovered_ms: result.time_to_recover_ms === null ? null : lastEnd + result.time_to_recover_ms,
    trials: result.knee?.points ?? [],
    knee: result.knee,
  };
}

/**
 * @param {{ requests: number, failures: number, p50_ms: number | null, p99_ms: number | null }[]} rows
 * @param {ChartData} chart
 * @returns {Panel[]}
 */
function qualityPanels(rows, { objective }) {
  const success = rows.map(({ requests, failures }) =>
    requests ? Math.max(0, 100 - (100 * failures) / requests) : null,
  );
  return [
    {
      title: "Latency, ms",
      limit: objective?.p99_ms,
      lines: [
        { label: "p50", colour: "p50", values: rows.map((row) => row.p50_ms) },
        { label: "p99", colour: "p99", values: rows.map((row) => row.p99_ms) },
      ],
    },
    {
      title: "Success, %",
      isShare: true,
      limit: objective?.success_rate ? objective.success_rate * 100 : null,
      lines: [{ label: "success", colour: "good", values: success }],
    },
  ];
}

/**
 * @param {ChartData} chart
 * @returns {Figure}
 */
function overTime(chart) {
  const { steps, end_ms, breach_ms, recovered_ms } = chart;
  const rate = { label: "rate", colour: "faint", values: steps.map((step) => step.rate) };
  /** @type {(ms: number | null, tone: string, what: string) => Figure["marks"]} */
  const mark = (ms, tone, what) =>
    ms === null ? [] : [{ at: ms / 1000, tone, label: `${what} at ${seconds(ms / 1000)}` }];
  const bands = chart.faults
    .filter((fault) => fault.started_ms !== null)
    .map((fault, index) => ({
      from: (fault.started_ms ?? 0) / 1000,
      to: (fault.ended_ms ?? end_ms) / 1000,
      tag: `${index + 1}`,
      label: `${index + 1}: ${fault.description} on ${fault.proxy}`,
    }));
  return {
    xs: steps.map((step) => step.at_ms / 1000),
    showX: seconds,
    range: [0, Math.max(end_ms / 1000, 1)],
    bands,
    marks: [...mark(breach_ms, "bad", "breach"), ...mark(recovered_ms, "good", "recovered")],
    panels: [...qualityPanels(steps, chart), { title: "Requests a second", lines: [rate] }],
  };
}

/**
 * Draws the trials of a capacity search. Each level is shown once, with its worst trial.
 * @param {ChartData} chart
 * @returns {Figure}
 */
function byLevel(chart) {
  /** @param {Trial} trial */
  const badness = (trial) => (trial.outcome === "failed" ? 1e9 : 0) + (trial.p99_ms ?? 0);
  /** @param {Trial} trial */
  const level = (trial) => trial.delay_ms ?? trial.share ?? trial.rate;
  const sorted = [...chart.trials].sort((a, b) => level(a) - level(b) || badness(b) - badness(a));
  const trials = sorted.filter((trial, index) => index === 0 || level(trial) !== level(sorted[index - 1]));
  const [scale, unit] = trials[0].delay_ms ? [1, " ms"] : trials[0].share ? [100, "%"] : [1, "/s"];
  /** @param {number} x */
  const showX = (x) => `${number(x * scale)}${unit}`;
  /** @type {(rate: number | null | undefined, tone: string, what: string) => Figure["marks"]} */
  const mark = (at, tone, what) => (at ? [{ at, tone, label: `${what} at ${showX(at)}` }] : []);
  return {
    xs: trials.map(level),
    showX,
    range: [0, level(trials[trials.length - 1]) * 1.05],
    bands: [],
    marks: [...mark(chart.knee?.low, "good", "the knee: holds"), ...mark(chart.knee?.high, "bad", "fails")],
    panels: qualityPanels(trials, chart),
  };
}

/** @type {(chart: ChartData) => string} */
function sweepTitle({ trials: [first] }) {
  return `The sweep, by ${first.delay_ms ? "delay" : first.share ? "share" : "offered rate"}`;
}

/** @type {(plot: uPlot, figure: Figure, panel: Panel) => void} */
function annotate(plot, { bands, marks }, { limit }) {
  const [{ ctx }, { left, top, width, height }, scale] = [plot, plot.bbox, devicePixelRatio];
  /** @type {(tone: string, dashes: number[], ends: number[]) => void} */
  const rule = (tone, dashes, [x, y, toX, toY]) => {
    ctx.strokeStyle = colour(tone);
    ctx.setLineDash(dashes.map((dash) => dash * scale));
    ctx.stroke(new Path2D(`M${x} ${y}L${toX} ${toY}`));
  };
  ctx.save();
  Object.assign(ctx, { lineWidth: 1.5 * scale, textAlign: "left", textBaseline: "bottom" });
  for (const band of bands) {
    const [from, to] = [band.from, band.to].map((x) => plot.valToPos(x, "x", true));
    ctx.fillStyle = colour("band");
    ctx.fillRect(from, top, Math.max(to - from, 2 * scale), height);
    ctx.fillStyle = colour("accent");
    ctx.fillText(band.tag, from, top);
  }
  for (const { at, tone } of marks) {
    const x = plot.valToPos(at, "x", true);
    rule(tone, [], [x, top, x, top + height]);
  }
  if (limit) {
    const y = plot.valToPos(limit, "y", true);
    rule("bad", [5, 4], [left, y, left + width, y]);
  }
  ctx.restore();
}

/** @type {(place: HTMLElement, figure: Figure, panel: Panel, group: string) => uPlot} */
function plot(place, figure, panel, group) {
  const values = panel.lines.flatMap((line) => line.values).filter((value) => value !== null);
  const bounds = panel.limit ? [...values, panel.limit] : values;
  const [least, most] = [Math.min(99, ...bounds), Math.max(0, ...bounds)];
  const grid = { stroke: colour("rule"), width: 1 };
  const axis = { stroke: colour("faint"), grid, ticks: { show: false } };
  place.role = "img";
  place.ariaLabel = `${panel.title}: from ${number(Math.min(most, ...values))} to ${number(Math.max(0, ...values))}`;
  /** @type {(show: (value: number) => string) => (plot: uPlot, value: number | null) => string} */
  const reading = (show) => (_, value) => (value === null ? "" : show(value));
  /** @type {uPlot.Options} */
  const options = {
    width: place.clientWidth,
    height: panel.lines.length > 1 ? 210 : 130,
    padding: [16, 18, 0, 0],
    cursor: { sync: { key: group }, y: false, drag: { x: false } },
    scales: {
      x: { time: false, range: figure.range },
      y: { range: panel.isShare ? [Math.max(0, least - (100 - least) * 0.2), 100] : [0, most * 1.1 || 1] },
    },
    axes: [
      { ...axis, size: 24, space: 70, values: (_, ticks) => ticks.map(figure.showX) },
      { ...axis, size: 52, space: 26 },
    ],
    series: [
      { label: " ", value: reading(figure.showX) },
      ...panel.lines.map((line) => ({
        label: line.label,
        stroke: colour(line.colour),
        width: 2,
        points: { size: 4, fill: colour(line.colour), space: 6 },
        value: reading(number),
      })),
    ],
    hooks: { drawAxes: [(drawn) => annotate(drawn, figure, panel)] },
  };
  return new uPlot(options, [figure.xs, ...panel.lines.map((line) => line.values)], place);
}

/** @type {(parent: Element, tag: string, className: string, text?: string) => HTMLElement} */
const append = (parent, tag, className, textContent = "") =>
  parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));

/** @type {(place: HTMLElement, title: string, figure: Figure) => uPlot[]} */
function drawFigure(place, title, figure) {
  const card = append(place, "section", "card");
  append(card, "h2", "", title);
  const key = append(card, "ul", "key");
  figure.bands.forEach((band) => append(key, "li", "fault", band.label));
  if (figure.panels.some((panel) => panel.limit)) append(key, "li", "limit", "objective");
  figure.marks.forEach((mark) => append(key, "li", mark.tone, mark.label));
  const group = `${Math.random()}`;
  return figure.panels.map((panel) => {
    const holder = append(card, "div", "plot");
    append(holder, "h3", "", panel.title);
    return plot(holder, figure, panel, group);
  });
}

/**
 * Draws the charts in `place`, and redraws them when its width or the colour scheme changes.
 * Returns a function that removes them.
 * @param {HTMLElement} place
 * @param {ChartData} chart
 * @returns {() => void}
 */
export function drawCharts(place, chart) {
  /** @type {uPlot[]} */
  let plots = [];
  let width = 0;
  const clear = () => plots.forEach((plot) => plot.destroy());
  const draw = () => {
    // The page would otherwise jump while the place is empty.
    place.style.minHeight = `${place.offsetHeight}px`;
    clear();
    place.replaceChildren();
    plots = chart.trials.length ? drawFigure(place, sweepTitle(chart), byLevel(chart)) : [];
    if (chart.steps.some((step) => step.requests))
      plots.push(...drawFigure(place, "Over time", overTime(chart)));
    [width, place.style.minHeight] = [place.clientWidth, ""];
  };
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  const resize = () => place.clientWidth !== width && draw();
  draw();
  scheme.addEventListener("change", draw);
  addEventListener("resize", resize);
  return () => {
    scheme.removeEventListener("change", draw);
    removeEventListener("resize", resize);
    place.style.minHeight = `${place.offsetHeight}px`;
    clear();
  };
}
