// Starting one fault by hand, once its price has been seen.

import { read, write } from "../api.js";
import { useAction, useEffect, useLayoutEffect, useRef, useState } from "../hooks.js";
import { counted, fieldsOf, go, html, input, problem, select } from "../ui.js";

/** @import { Agent, Fields, Quote, Run, Session } from "../types" */

/**
 * The usual keys of the kinds, each with its label and a value to start from. A scenario has the rest.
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

/** @param {Fields} fields */
function orderOf(fields) {
  const given = Object.fromEntries(Object.entries(fields).filter(([, value]) => value.trim()));
  const { agent, success_rate, p99_ms, path_prefix, ...fault } = given;
  return {
    agent,
    fault: { ...fault, match: path_prefix && { path_prefix } },
    objective: (success_rate || p99_ms) && { success_rate, p99_ms },
  };
}

/** @param {{ agents: Agent[], menu: Session["menu"] }} props */
export function FaultForm({ agents, menu }) {
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  const [typed, setTyped] = useState("{}");
  const [priced, setPriced] = useState(/** @type {{ typed?: string, quote?: Quote, error?: string }} */ ({}));
  const { isBusy, error, attempt } = useAction();
  /** @type {Fields} */
  const fields = JSON.parse(typed);
  const agent = agents.find(({ name }) => name === fields.agent) ?? agents[0];
  const proxies = agent.policy?.proxies ?? [];
  const proxy = proxies.find(({ name }) => name === fields.proxy) ?? proxies[0];
  const kinds = menu.filter(
    ({ kind, protocols }) =>
      protocols.includes(proxy.protocol) && (kind !== "restart" || proxy.allow_restart),
  );
  const kind = kinds.find(({ kind }) => kind === fields.kind) ?? kinds[0];
  const [isHttp, isProduction] = [/http|grpc/.test(proxy.protocol), agent.policy?.production];
  const keys = kind.keys.filter((key) => key in PARAMETERS && (isHttp || !HTTP_ONLY.includes(key)));

  // One choice changes which fields there are, so the form is read again after every drawing.
  const readForm = () => void (form.current && setTyped(JSON.stringify(fieldsOf(form.current))));
  useLayoutEffect(readForm);
  useEffect(() => {
    let timer = 0;
    const ask = async () => {
      const answer = await read("faults/quote", orderOf(fields)).then(
        (quote) => ({ quote }),
        (error) => ({ error: error.message }),
      );
      if (!timer) return;
      setPriced({ typed, ...answer });
      timer = setTimeout(ask, 3000);
    };
    timer = setTimeout(ask, 150);
    return () => (clearTimeout(timer), void (timer = 0));
  }, [typed]);

  const { quote, error: objection = quote?.refusal } = priced.typed === typed ? priced : {};
  const isReady = quote && !objection;
  /** @param {SubmitEvent} event */
  const start = (event) => {
    event.preventDefault();
    if (!isReady) return;
    attempt(async () => {
      /** @type {Run} */
      const run = await write("POST", "faults", orderOf(fields));
      if (run.status === "refused") throw new Error(run.reason ?? "refused");
      if (run.confirmation) go("confirmations");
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
        <output class="grow ${objection ? "problem" : ""}">
          ${objection || (quote ? html`<b>Costs ${counted(quote.tokens, "token")}.</b> ${quote.description}: ${kind.summary}.` : "Pricing…")}
        </output>
      </div>
      ${problem(error)}
    </form>
  </section>`;
}
