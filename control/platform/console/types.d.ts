// The parts of the API's JSON that the console and the charts read, and the vendored globals.

declare global {
  const preactHooks: typeof import("preact/hooks");
  const htm: typeof import("htm").default;
}

export type Child = import("preact").ComponentChildren;
export type FormFields = Record<string, string>;
/** What a page is given: the rest of its route, and the state that all pages share. */
export type PageProps = { id: string; query: FormFields; session: Session; now: LiveStatus | undefined };
export type Page<T> = { items: T[]; next: number | null };

export interface Session {
  account: string;
  name: string;
  role: "member" | "admin" | "owner";
  is_person: boolean;
  can_confirm: boolean;
  open_to_members: boolean;
  menu: {
    kind: string;
    summary: string;
    keys: string[];
    protocols: string[];
    hits_whole_proxy: boolean;
    hits_handshakes: boolean;
  }[];
}
export interface LiveStatus {
  now: string;
  faults: {
    run: string;
    agent: string;
    proxy: string;
    description: string;
    index: number;
    ttl_ms: number;
    ends_at: string;
  }[];
  running: {
    run: string;
    scenario: string;
    agent: string;
    objective: "none" | "untested" | "holds" | "unmet" | "breached";
    is_manual: boolean;
  }[];
  awaiting: string[];
  queued: { run: string; scenario: string; agent: string; faults: string[] }[];
  disconnected: string[];
  hold_by: string | null;
}
export interface Proxy {
  name: string;
  protocol: string;
  url: string;
  max_latency_ms: number;
  max_error_share: number;
  max_fault_ttl_ms: number;
  allow_restart: boolean;
  tls: boolean;
}
export interface Policy {
  environment: string;
  production: boolean;
  faults: boolean;
  load: boolean;
  driver: string;
  version: string;
  max_rate: number;
  budget_capacity: number;
  budget_refill_every_ms: number;
  proxies: Proxy[];
}
export interface Agent {
  name: string;
  connected: boolean;
  since: string;
  shared: boolean;
  private: boolean;
  tokens: number | null;
  policy: Policy | null;
}
export interface Budget {
  capacity: number;
  refill_every_ms: number;
  available: number;
  reserved: number;
}
export interface FaultQuote {
  description: string;
  tokens: number;
  needs_confirmation: boolean;
  waits_for: string | null;
  repeated: boolean;
  refusal: string | null;
}

export interface Figures {
  requests: number;
  failures: number;
  p50_ms: number | null;
  p99_ms: number | null;
}
export interface Trial extends Figures {
  delay_ms?: number;
  share?: number;
  rate: number;
  outcome: string;
}
export interface Fault {
  proxy: string;
  description: string;
  started_ms: number | null;
  ended_ms: number | null;
}
export interface Objective {
  success_rate: number | null;
  p99_ms: number | null;
}
export interface Knee {
  low: number | null;
  high: number | null;
  points: Trial[];
}
export interface ScenarioRef {
  id: string;
  version: string;
}
export interface Run {
  id: string;
  kind: string;
  status: string;
  reason: string | null;
  scenario: ScenarioRef;
  environment: string;
  executor: string;
  parts?: object[];
  created_at: string;
  started_by: { kind: string; name: string | null; change: string | null };
  confirmation: { faults: string[]; lapses_at: string; confirmed_by: string | null } | null;
  result: {
    verdict: string;
    duration_ms: number;
    time_to_recover_ms: number | null;
    faults: Fault[];
    objective: Objective | null;
    breach: { at_ms: number } | null;
    knee: Knee | null;
    timeline: { step_ms: number; points: Figures[] };
  } | null;
}
export interface Review {
  run: Run;
  asked_by: string;
  hypothesis: string | null;
  risk: { level: "low" | "medium" | "high"; factors: { name: string; points: number; why: string }[] };
  timeline: { when: string; what: string; details: string[] }[];
}
/** What the charts draw, of a finished run or of the frames so far. */
export interface ChartData {
  steps: (Figures & { at_ms: number; rate: number | null })[];
  end_ms: number;
  faults: Fault[];
  objective: Objective | null;
  breach_ms: number | null;
  recovered_ms: number | null;
  trials: Trial[];
  knee: Knee | null;
}
export type Frame =
  | { event: "started"; objective: Objective | null }
  | { event: "phase"; at_ms: number; phase: string }
  | ({ event: "load"; at_ms: number } & Figures)
  | ({ event: "trial" } & Trial)
  | { event: "timeline"; at_ms: number; index: number; fault: Fault }
  | { event: "breach"; at_ms: number }
  | { event: "check"; check: { name: string; state: string; note: string | null } }
  | { event: "finished" };
export interface Section {
  title: string;
  is_alarm: boolean;
  heading: string[];
  rows: string[][];
}
export interface Outline {
  headline: string;
  reason: string | null;
  provenance: string;
  sections: Section[];
}

export interface Interval {
  value: number;
  low: number;
  high: number;
}
export interface ComparisonLine {
  subject: string;
  name: string | null;
  step?: string;
  change: string;
  before: string;
  after: string;
  note: string;
  before_interval: Interval | null;
  after_interval: Interval | null;
}
export interface Comparison {
  verdict: string;
  scenario: ScenarioRef;
  lines: ComparisonLine[];
  warnings: string[];
}
export interface ScenarioVersion extends ScenarioRef {
  stored_at: string;
  kept: boolean;
  current: boolean;
}
export interface Finding {
  id: string;
  kind: string;
  status: string;
  sureness: string;
  proxy: string;
  method: string | null;
  path: string | null;
  summary: string;
  basis: string;
  fix: string;
  runs_seen: number;
  times_reopened: number;
  first_run: string;
  first_seen_at: string;
  last_run: string;
  last_seen_at: string;
  closed_at: string | null;
  closed_by: string | null;
}
export interface Schedule {
  id: string;
  cron: string;
  scenario: ScenarioRef;
  agent: string;
  paused: boolean;
  next_at: string | null;
  last_run: string | null;
  fired: number;
  skipped: number;
  missed: number;
  note: string | null;
}
export interface AuditEntry {
  at: string;
  who: string;
  action: string;
  run: string | null;
  subject: string | null;
  faults: string[];
  outcome: string;
}
export interface Person {
  name: string;
  role: string;
}
export interface Token {
  name: string;
  scopes: string[];
  created_at: string;
  made_by: string | null;
}
