// The form that starts one manual fault, after showing what it costs.

import { apiRead, apiWrite } from "../api.js";
import { useAction, useEffect, useLayoutEffect, useRef, useState } from "../hooks.js";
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
};
const HTTP_ONLY = ["status", "retry_after"];

/** @param {FormFields} fields */
function toFaultRequest(fields) {
  const filledIn = Object.fromEntries(Object.entries(fields).filter(([, value]) => value.trim()));
  const { agent, success_rate, p99_ms, path_prefix, ...fault } = filledIn;
  return {
    agent,
    fault: { ...fault, match: path_prefix && { path_prefix } },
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
  const { isBusy, error, attempt } = useAction();
  /** @type {FormFields} */
  const fields = JSON.parse(fieldsJson);
  const agent = agents.find(({ name }) => name === fields.agent) ?? agents[0];
  const proxies = agent.policy?.proxies ?? [];
  const proxy = proxies.find(({ name }) => name === fields.proxy) ?? proxies[0];
  const kinds = faultKinds.filter(
    ({ kind, protocols }) =>
      protocols.includes(proxy.protocol) && (kind !== "restart" || proxy.allow_restart),
  );
  const kind = kinds.find(({ kind }) => kind === fields.kind) ?? kinds[0];
  const isHttp = /http|grpc/.test(proxy.protocol);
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
  }, [fieldsJson]);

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
      if (run.confirmation) navigate("confirmations");
    });
  };
  return html`<section class="card">
    <h2>Start a fault</h2>
    <form class="fields" ref=${form} onInput=${readForm} onSubmit=${start}>
      ${select(
        "Agent",
        agents.map(({ name }) => name),
        { name: "agent" },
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
      ${kind.kind !== "restart" && input("Share", { name: "share", defaultValue: "20%" })}
      ${input("Lifetime", { name: "ttl", defaultValue: "30s" })}
      ${isHttp && kind.kind !== "restart" && input("Path prefix", { name: "path_prefix", placeholder: "optional" })}
      ${isProduction && input("Least success", { name: "success_rate", defaultValue: "99%" })}
      ${isProduction && input("Most p99, ms", { name: "p99_ms", placeholder: "optional" })}
      <div class="row quote">
        <button class="primary" aria-disabled=${!isReady} aria-busy=${isBusy}>
          ${isProduction ? "Ask for confirmation" : "Start fault"}
        </button>
        <output class="grow ${refusal ? "problem" : ""}">
          ${refusal || (quote ? html`<b>Costs ${pluralize(quote.tokens, "token")}.</b> ${quote.description}: ${kind.summary}.` : "Pricing…")}
        </output>
      </div>
      ${errorMessage(error)}
    </form>
  </section>`;
}
