// The console's entry point: the session, the router, and the layout that every page shares.

import { ActionButton } from "./actions.js";
import { ClientError, apiEvents, apiWrite, clearCsrfToken, hasCsrfToken } from "./api.js";
import { setPlatformClock, useEffect, useMemo, usePoll, useRef, useState } from "./hooks.js";
import { LiveBanner, StopButton } from "./live.js";
import { Agents } from "./pages/agents.js";
import { Audit } from "./pages/audit.js";
import { Compare } from "./pages/compare.js";
import { Confirmations } from "./pages/confirmations.js";
import { Findings } from "./pages/findings.js";
import { PASSWORD_CHANGED, Password } from "./pages/password.js";
import { People } from "./pages/people.js";
import { RunPage } from "./pages/run.js";
import { Runs } from "./pages/runs.js";
import { Scenarios } from "./pages/scenarios.js";
import { Schedules } from "./pages/schedules.js";
import { SignIn } from "./pages/sign-in.js";
import { badge, emptyState, href, html, renderWhenLoaded } from "./ui.js";

/** @import { Child, LiveStatus, PageProps, Session } from "./types" */

/** @type {Map<string, (props: PageProps) => Child>} */
const PAGES = new Map(
  Object.entries({
    Agents,
    Runs,
    Compare,
    Confirmations,
    Scenarios,
    Findings,
    Schedules,
    Audit,
    People,
    Password,
  }),
);

const SESSION_ENDED =
  "You were signed out, because your session expired, your password was changed or your access was removed.";

function useRoute() {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => addEventListener("hashchange", () => setHash(location.hash)), []);
  const [path, queryText] = hash.split("?");
  const [, page, id = ""] = path.split("/");
  // The id becomes part of a request's path, so a crafted link must not be able to add segments to it.
  return {
    page: page || "agents",
    id: id.replace(/\W/g, ""),
    query: Object.fromEntries(new URLSearchParams(queryText)),
  };
}

/** @param {ReturnType<typeof useRoute> & { session: Session, signOut: () => Promise<void> }} props */
function Layout({ page, id, query, session, signOut }) {
  /** @type {{ data?: LiveStatus, error?: Error }} */
  const { data: now, error } = usePoll("/console/api/now", 1000);
  useMemo(() => now && setPlatformClock(now.now), [now]);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const pageNames = [...PAGES.keys()].filter(
    (name) => (name !== "People" || session.role !== "member") && (name !== "Password" || session.is_person),
  );
  const title = pageNames.find((name) => name.toLowerCase() === page);
  const Page = page === "runs" && id ? RunPage : PAGES.get(title ?? "");
  const liveCount = now?.faults.length;
  useEffect(() => {
    document.title = `${liveCount ? `(${liveCount} live) ` : ""}${title ?? "Not found"} · Brownout`;
  }, [liveCount, title]);
  useEffect(() => {
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [page, id]);
  /** @param {string} name */
  const tab = (name) =>
    html`<a href=${href(name.toLowerCase())} aria-current=${name === title ? "page" : null}>
      ${name}${name === "Confirmations" && now?.awaiting.length ? badge("bad", `${now.awaiting.length}`) : null}</a
    >`;
  return html` <header>
      <a class="brand" href=${href("agents")}><img src="icon.svg" alt="" />Brownout</a>
      <span class="who faint">${session.name} · ${session.account}</span>
      <${ActionButton} action=${signOut} isImmediate tone="quiet">Sign out<//>
      <${StopButton} />
    </header>
    <nav aria-label="Pages">${pageNames.map(tab)}</nav>
    ${error && html`<p class="strip lost" role="alert">What is shown may be out of date: ${error.message}. Trying again.</p>`}
    ${now && page !== "agents" && html`<${LiveBanner} now=${now} />`}
    <main ref=${main} tabindex="-1">
      ${Page ? html`<${Page} key=${id} ...${{ id, query, session, now }} />` : emptyState("There is no such page", "Choose one above.")}
    </main>`;
}

function Console() {
  const route = useRoute();
  const [isSignedIn, setSignedIn] = useState(hasCsrfToken());
  const showsSignIn = !isSignedIn || route.page === "link";
  /** @type {{ data?: Session, error?: Error }} */
  const session = usePoll(showsSignIn ? null : "/console/api/session", 5000);
  const [notice, setNotice] = useState("");
  /** @param {string} reason */
  const endSession = (reason) => {
    clearCsrfToken();
    setNotice(reason);
    setSignedIn(false);
  };
  useEffect(() => {
    // A wrong password is a 401 too, and ends no session.
    apiEvents.addEventListener("signed-out", () => hasCsrfToken() && endSession(SESSION_ENDED));
    apiEvents.addEventListener(PASSWORD_CHANGED, () =>
      endSession("Your password is changed. Sign in with the new one."),
    );
    // Another tab has signed out, or in.
    addEventListener("storage", () => setSignedIn(hasCsrfToken()));
  }, []);
  const signOut = async () => {
    await apiWrite("DELETE", "/v1/sessions/current");
    endSession("You have signed out.");
  };
  if (showsSignIn || session.error instanceof ClientError) {
    const link = route.page === "link" ? route.id : "";
    return html`<${SignIn}
      link=${link}
      notice=${session.error?.message ?? notice}
      onSignedIn=${() => setSignedIn(true)}
    />`;
  }
  return renderWhenLoaded(session, (session) => html`<${Layout} ...${{ ...route, session, signOut }} />`);
}

preact.render(html`<${Console} />`, /** @type {HTMLElement} */ (document.getElementById("console")));
