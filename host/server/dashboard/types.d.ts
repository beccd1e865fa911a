// What the server's JSON holds. host/server/src/observe/status.rs says what the fields mean.

export interface Status {
  job: string;
  phase: "starting" | "running" | "stopped" | "finished";
  at: number;
  uptime_seconds: number;
  workers: number;
  totals: { read: number; written: number; late: number; dead: number };
  watermark: number | null;
  sources: Source[];
  operators: Operator[];
  sinks: Sink[];
  checkpoint: (Checkpoint & { age_seconds: number }) | null;
  checkpoint_interval_seconds: number;
  disk_free_bytes: number | null;
  outages: Outage[];
  findings: Finding[];
  trial?: { seconds_left: number } | null;
  hosts?: Host[];
  tasks?: Task[];
}

export interface Outage {
  place: string;
  cause: string;
  seconds: number;
  /** Set by the page, for an outage that it knows of only from the cluster's status. */
  isElsewhere?: boolean;
}

export interface Host {
  name: string;
  workers: number;
  standby_for: number[] | null;
}

export interface Task {
  task: number;
  host: string | null;
  phase: "running" | "starting" | "refused" | "parked" | "unassigned";
  problem: string | null;
  versions: Record<string, Version>;
  read: number;
  lag: number | null;
  repartition_lag: number | null;
  checkpoint_age_seconds: number | null;
}

export interface Version {
  module: string;
  states: Record<string, number>;
}

export interface Source {
  name: string;
  read: number;
  rate: number;
  late: number;
  dead: number;
  partitions: number;
  lag: number | null;
  lag_unit: "bytes" | "records";
  watermark: number | null;
  holding?: { partition: string; watermark: number | null; cause: string }[];
}

export interface Operator {
  name: string;
  query?: string;
  inputs: string[];
  module: string;
  records: number;
  rate: number;
  emitted: number;
  busy: number;
  late: number;
  dead: number;
  state_entries: number;
  state_bytes: number;
  states: State[];
  timers: number;
  cache_hit_rate: number | null;
  counters: Record<string, number>;
}

export interface State {
  name: string;
  version: number;
  has_ttl: boolean;
  entries: number;
  bytes: number;
  is_estimate: boolean;
}

export interface Sink {
  name: string;
  inputs: string[];
  target: string;
  written: number;
  rate: number;
  busy: number;
  dead: number;
}

export interface Checkpoint {
  id: number;
  taken_at: number;
  bytes: number;
  duration_seconds: number | null;
  uploaded_bytes: number | null;
}

export type Part = "source" | "operator" | "sink";

export interface Finding {
  kind: string;
  part: Part | "job";
  name: string;
  message: string;
}

export interface Point {
  at: number;
  read_rate: number;
  written_rate: number;
  lag_bytes: number | null;
  lag_records: number | null;
  state_bytes: number;
  checkpoint_seconds: number | null;
}

export type JournalEntry = { at: number } & (
  | { kind: "savepoint"; place: string; bytes: number }
  | { kind: "swap"; changes: string[]; migrated_values: number; savepoint: string | null }
  | { kind: "refused-swap"; cause: string }
);

export interface DeadLetter {
  at: number;
  origin: string;
  stage: string;
  error: string;
  record: string | null;
}

export interface Found {
  lines: string[];
  is_cut_short: boolean;
}

export interface Activity {
  checkpoints: Checkpoint[];
  journal: JournalEntry[];
  dead_letters: DeadLetter[];
  dead_letters_total: number;
  dead_letters_place: string | null;
}

export interface Ending {
  status: Status;
  error: string | null;
}

export interface Routes {
  status: Status;
  cluster: Status | null;
  history: Point[];
  activity: Activity;
  ending: Ending | null;
  state: Found;
}
