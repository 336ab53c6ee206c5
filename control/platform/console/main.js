// Who is signed in, and which page is shown inside the frame that they all share.

import { Refusal, hasProof, keepProof, news, write } from "./api.js";
import { setClock, useEffect, useMemo, usePoll, useRef, useState } from "./hooks.js";
import { LiveStrip, StopButton } from "./live.js";
import { Agents } from "./pages/agents.js";
import { Audit } from "./pages/audit.js";
import { Compare } from "./pages/compare.js";
import { Confirmations } from "./pages/confirmations.js";
import { Findings } from "./pages/findings.js";
import { People } from "./pages/people.js";
import { RunPage } from "./pages/run.js";
import { Runs } from "./pages/runs.js";
import { Scenarios } from "./pages/scenarios.js";
import { Schedules } from "./pages/schedules.js";
import { SignIn } from "./pages/sign-in.js";
import { Action, badge, empty, href, html, loaded } from "./ui.js";

/** @import { Child, Now, PageProps, Session } from "./types" */

/** @type {Map<string, (props: PageProps) => Child>} */
const PAGES = new Map(
  Object.entries({ Agents, Runs, Compare, Confirmations, Scenarios, Findings, Schedules, Audit, People }),
);

function useAddress() {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => addEventListener("hashchange", () => setHash(location.hash)), []);
  const [path, rest] = hash.split("?");
  const [, page, id = ""] = path.split("/");
  // An id goes into a request's path, where a crafted link must not steer it.
  return {
    page: page || "agents",
    id: id.replace(/\W/g, ""),
    query: Object.fromEntries(new URLSearchParams(rest)),
  };
}

/** @param {ReturnType<typeof useAddress> & { session: Session, signOut: () => Promise<void> }} props */
function Frame({ page, id, query, session, signOut }) {
  /** @type {{ data?: Now, error?: Error }} */
  const { data: now, error } = usePoll("/console/api/now", 1000);
  useMemo(() => now && setClock(now.now), [now]);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const names = [...PAGES.keys()].filter((name) => name !== "People" || session.role !== "member");
  const title = names.find((name) => name.toLowerCase() === page);
  const Page = page === "runs" && id ? RunPage : PAGES.get(title ?? "");
  const live = now?.faults.length;
  useEffect(
    () => void (document.title = `${live ? `(${live} live) ` : ""}${title ?? "Not found"} · Brownout`),
    [live, title],
  );
  useEffect(() => (main.current?.focus({ preventScroll: true }), scrollTo(0, 0)), [page, id]);
  /** @param {string} name */
  const tab = (name) =>
    html`<a href=${href(name.toLowerCase())} aria-current=${name === title ? "page" : null}>
      ${name}${name === "Confirmations" && now?.awaiting.length ? badge("bad", `${now.awaiting.length}`) : null}</a
    >`;
  return html` <header>
      <a class="brand" href=${href("agents")}><img src="icon.svg" alt="" />Brownout</a>
      <span class="who faint">${session.name} · ${session.account}</span>
      <${Action} run=${signOut} tone="quiet">Sign out<//>
      <${StopButton} />
    </header>
    <nav aria-label="Pages">${names.map(tab)}</nav>
    ${error && html`<p class="strip lost" role="alert">What is shown may be out of date: ${error.message}. Trying again.</p>`}
    ${now && page !== "agents" && html`<${LiveStrip} now=${now} />`}
    <main ref=${main} tabindex="-1">
      ${Page ? html`<${Page} key=${id} ...${{ id, query, session, now }} />` : empty("There is no such page", "Choose one above.")}
    </main>`;
}

function Console() {
  const address = useAddress();
  const [isSignedIn, setSignedIn] = useState(hasProof());
  const showsSignIn = !isSignedIn || address.page === "link";
  /** @type {{ data?: Session, error?: Error }} */
  const session = usePoll(showsSignIn ? null : "/console/api/session", 5000);
  useEffect(() => news.addEventListener("signed-out", () => setSignedIn(false)), []);
  const signOut = async () => {
    await write("DELETE", "/v1/sessions/current");
    keepProof(null);
    setSignedIn(false);
  };
  if (showsSignIn || session.error instanceof Refusal) {
    const link = address.page === "link" ? address.id : "";
    return html`<${SignIn} link=${link} notice=${session.error?.message} done=${() => setSignedIn(true)} />`;
  }
  return loaded(session, (session) => html`<${Frame} ...${{ ...address, session, signOut }} />`);
}

preact.render(html`<${Console} />`, /** @type {HTMLElement} */ (document.getElementById("console")));
