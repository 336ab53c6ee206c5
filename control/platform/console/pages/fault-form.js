// The form that starts one manual fault, after showing what it costs.

import { apiRead, apiWrite } from "../api.js";
import { useAction, useEffect, useLayoutEffect, useRef, useStableList, useState } from "../hooks.js";
import { errorMessage, formFields, html, input, navigate, pluralize, select } from "../ui.js";

/** @import { Agent, FormFields, FaultQuote, Run, Session } from "../types" */

/**
 * The common fault parameters, each with its label and its initial value. The others need a scenario.
 * @type {Record<string, string[]>}
 */
const PARAMETERS = {
  delay: ["Delay", "400ms"],
  jitter: ["Jitter", ""],
  bytes_per_second: ["Bytes a second", "10000"],
  bytes: ["Bytes a piece", "64"],
  gap: ["Gap", "1ms"],
  status: ["HTTP status", ""],
  retry_after: ["Retry after", ""],
  after_bytes: ["After bytes", "100"],
  loss_rate: ["Pieces lost", "10%"],
  problem: ["Problem", "expired"],
  age: ["Oldest answer", "1m"],
};
const HTTP_ONLY = ["status", "retry_after"];

/** @param {FormFields} fields */
function toFaultRequest(fields) {
  const filledIn = Object.fromEntries(Object.entries(fields).filter(([, value]) => value.trim()));
  const { agent, success_rate, p99_ms, path_prefix, baggage, ...fault } = filledIn;
  const [key, ...value] = baggage?.split("=") ?? [];
  return {
    agent,
    fault: {
      ...fault,
      match: (path_prefix || baggage) && {
        path_prefix,
        baggage: baggage && { [key.trim()]: value.join("=").trim() },
      },
    },
    unique: true,
    objective: (success_rate || p99_ms) && { success_rate, p99_ms },
  };
}

/** @param {{ agents: Agent[], faultKinds: Session["menu"] }} props */
export function FaultForm({ agents, faultKinds }) {
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  const [fieldsJson, setFieldsJson] = useState("{}");
  const [latestQuote, setLatestQuote] = useState(
    /** @type {{ fieldsJson?: string, quote?: FaultQuote, error?: string }} */ ({}),
  );
  const { isBusy, error, attempt, clearError } = useAction();
  const [starts, setStarts] = useState(0);
  /** @type {FormFields} */
  const fields = JSON.parse(fieldsJson);
  // An agent stays in the list once it has been there, or the form would move on to another by itself.
  const known = useStableList(agents.map((agent) => ({ ...agent, id: agent.name })));
  const agent =
    known.find(({ name }) => name === fields.agent) ?? known.find(({ connected }) => connected) ?? known[0];
  const [firstChoice] = useState(agent.name);
  /** @param {string} name */
  const isConnected = (name) => agents.some((agent) => agent.name === name && agent.connected);
  const proxies = agent.policy?.proxies ?? [];
  const proxy = proxies.find(({ name }) => name === fields.proxy) ?? proxies[0];
  /** @type {Record<string, boolean>} */
  const isAllowed = {
    restart: proxy.allow_restart,
    refuse: proxy.allow_restart || proxy.max_error_share >= 1,
    bad_certificate: proxy.tls,
  };
  const kinds = faultKinds.filter(
    ({ kind, protocols }) => protocols.includes(proxy.protocol) && (isAllowed[kind] ?? true),
  );
  const kind = kinds.find(({ kind }) => kind === fields.kind) ?? kinds[0];
  const isHttp = /http|grpc/.test(proxy.protocol);
  const hitsRequests = isHttp && !kind.hits_whole_proxy && !kind.hits_handshakes;
  const isProduction = agent.policy?.production;
  const keys = kind.keys.filter((key) => key in PARAMETERS && (isHttp || !HTTP_ONLY.includes(key)));

  // A choice can change which fields exist, so the form is read again after every render.
  const readForm = () => {
    if (form.current) setFieldsJson(JSON.stringify(formFields(form.current)));
  };
  useLayoutEffect(readForm);
  useEffect(() => {
    let timer = 0;
    let isStale = false;
    const refreshQuote = async () => {
      const result = await apiRead("faults/quote", toFaultRequest(fields)).then(
        (quote) => ({ quote }),
        (error) => ({ error: error.message }),
      );
      if (isStale) return;
      setLatestQuote({ fieldsJson, ...result });
      timer = setTimeout(refreshQuote, 3000);
    };
    timer = setTimeout(refreshQuote, 150);
    return () => {
      isStale = true;
      clearTimeout(timer);
    };
  }, [fieldsJson, starts]);

  const { quote, error: refusal = quote?.refusal } = latestQuote.fieldsJson === fieldsJson ? latestQuote : {};
  const isReady = quote && !refusal;
  /** @param {SubmitEvent} event */
  const start = (event) => {
    event.preventDefault();
    if (!isReady) return;
    attempt(async () => {
      /** @type {Run} */
      const run = await apiWrite("POST", "faults", toFaultRequest(fields));
      if (run.status === "refused") throw new Error(run.reason ?? "refused");
      if (run.confirmation) navigate(`runs/${run.id}`);
      setLatestQuote({});
      setStarts(starts + 1);
    });
  };
  return html`<section class="card">
    <h2>Start a fault</h2>
    <form class="fields" ref=${form} onInput=${() => [readForm(), clearError()]} onSubmit=${start}>
      ${select(
        "Agent",
        known.map(({ name }) => [name, isConnected(name) ? name : `${name} (not connected)`]),
        { name: "agent", selected: firstChoice },
      )}
      ${select(
        "Proxy",
        proxies.map(({ name }) => name),
        { name: "proxy" },
      )}
      ${select(
        "Kind",
        kinds.map(({ kind }) => kind),
        { name: "kind" },
      )}
      ${keys.map((name) => input(PARAMETERS[name][0], { key: name, name, defaultValue: PARAMETERS[name][1], placeholder: "optional" }))}
      ${!kind.hits_whole_proxy && input("Share", { name: "share", defaultValue: "100%" })}
      ${input("Lifetime", { name: "ttl", defaultValue: "30s" })}
      ${hitsRequests && input("Path prefix", { name: "path_prefix", placeholder: "optional" })}
      ${hitsRequests && input("Only with baggage", { name: "baggage", placeholder: "user=ana" })}
      ${isProduction && input("Stop below success of", { name: "success_rate", defaultValue: "99%" })}
      ${isProduction && input("Stop above p99, in ms", { name: "p99_ms", placeholder: "optional" })}
      <div class="row quote">
        <button class="primary" aria-disabled=${!isReady} aria-busy=${isBusy}>
          ${isProduction ? "Ask for confirmation" : quote?.waits_for ? "Queue fault" : "Start fault"}
        </button>
        <output class="grow ${refusal && !quote?.repeated ? "problem" : ""}">
          ${refusal || (quote ? html`<b>Costs ${pluralize(quote.tokens, "token")}.</b> ${quote.description}: ${kind.summary}. ${quote.waits_for && html`<b>It waits until ${quote.waits_for} has ended.</b>`}` : "Pricing…")}
        </output>
      </div>
      ${errorMessage(error)}
    </form>
  </section>`;
}
