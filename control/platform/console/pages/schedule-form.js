// The form that adds or edits a schedule.

import { Form } from "../actions.js";
import { apiWrite } from "../api.js";
import { usePoll, useState } from "../hooks.js";
import { agentOptions, href, html, input, isWritten, select } from "../ui.js";

/** @import { Agent, FormFields, Page, ScenarioRef, ScenarioVersion, Schedule } from "../types" */

const CUSTOM = "cron";
const WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
/** Each has a cron expression's last field, and its meaning. */
const REPEATS = [
  ["*", "every day"],
  ["mon-fri", "Monday to Friday"],
  ...WEEKDAYS.map((day) => [day.slice(0, 3).toLowerCase(), `every ${day}`]),
];

/** @param {string} cron */
export function parseCron(cron) {
  const [, minute = "0", hour = "4", days] = /^(\d+) (\d+) \* \* (\S+)$/.exec(cron) ?? [];
  const [repeats, words] = REPEATS.find(([field]) => field === days) ?? [CUSTOM];
  const time = `${hour.padStart(2, "0")}:${minute.padStart(2, "0")}`;
  return { repeats, time, words: words && `${words} at ${time}` };
}

/** @param {ScenarioRef} scenario */
const reference = ({ id, version }) => `${id}@${version}`;

/** @param {{ schedule?: Schedule, scenarioId?: string, onSaved: () => void }} props Without a schedule, it adds one. */
export function ScheduleForm({ schedule, scenarioId, onSaved }) {
  const initial = parseCron(schedule?.cron ?? "30 4 * * *");
  const [repeats, setRepeats] = useState(initial.repeats);
  /** @type {{ data?: Page<ScenarioVersion> }} */
  const { data: versions } = usePoll("scenarios?limit=1000", Infinity);
  /** @type {{ data?: Page<Agent> }} */
  const { data: agents } = usePoll("agents", Infinity);
  if (!versions || !agents) return null;
  const current = versions.items.filter(({ current }) => current).filter(isWritten);
  const options = current.map((version) => [reference(version), version.id]);
  const pinned = schedule && reference(schedule.scenario);
  if (pinned && options.every(([value]) => value !== pinned))
    options.unshift([pinned, `${schedule.scenario.id}, in the earlier version that it runs now`]);
  if (!options.length) return html`<p>First <a href=${href("scenarios")}>store a scenario</a>.</p>`;
  const wanted = current.find(({ id }) => id === scenarioId);

  /** @param {FormFields} fields */
  const save = async ({ scenario, agent, time, cron }) => {
    const [hour, minute] = time?.split(":").map(Number) ?? [];
    const body = { scenario, agent: agent || null, cron: cron ?? `${minute} ${hour} * * ${repeats}` };
    await (schedule
      ? apiWrite("PATCH", `schedules/${schedule.id}`, body)
      : apiWrite("POST", "schedules", body));
    onSaved();
  };
  /** @param {Event & { currentTarget: HTMLSelectElement }} event */
  const choose = (event) => setRepeats(event.currentTarget.value);
  const agentChoices = agentOptions(
    agents.items.filter((agent) => !agent.private),
    schedule?.agent,
  );
  return html`<${Form} onSubmit=${save} button=${schedule ? "Save schedule" : "Add schedule"}>
    ${select("Scenario", options, { name: "scenario", selected: pinned ?? (wanted && reference(wanted)) })}
    ${select("Agent", schedule ? agentChoices : [["", "the agent that fits"], ...agentChoices], { name: "agent", selected: schedule?.agent })}
    ${select("Repeats", [...REPEATS, [CUSTOM, "by a cron expression"]], { selected: initial.repeats, onChange: choose })}
    ${
      repeats === CUSTOM
        ? input("Cron, in UTC", {
            key: "cron",
            name: "cron",
            required: true,
            placeholder: "30 4 * * mon-fri",
            defaultValue: schedule?.cron,
          })
        : input("Time, in UTC", {
            key: "time",
            name: "time",
            required: true,
            pattern: "([01]?[0-9]|2[0-3]):[0-5][0-9]",
            title: "Such as 04:30",
            defaultValue: initial.time,
          })
    }
  <//>`;
}
