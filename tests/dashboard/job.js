// Runs the real binary on a job in a temporary folder.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, copyFileSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";
import { promisify } from "node:util";

import { until } from "./until.js";

const BINARY = resolve(process.env.TIDEMILL);
const OPERATORS = resolve(import.meta.dirname, "../../target/operators");

export class Job {
  folder = realpathSync(mkdtempSync(join(tmpdir(), "tidemill-")));
  url = "";
  /** What the job printed: `url`, with the token if the job made one. */
  link = "";
  token = "";
  /** More arguments for `run`. */
  flags = [];
  /** More variables for each command. */
  variables = {};
  #child = null;

  /** `files` has the text of each by its name. The modules that its pipeline names are copied in, in case they are rebuilt meanwhile. */
  constructor(files) {
    for (const module of new Set(files["pipeline.toml"].match(/[\w-]+\.wasm/g))) {
      copyFileSync(join(OPERATORS, module), join(this.folder, module));
    }
    for (const [name, text] of Object.entries(files)) this.write(name, text);
  }

  write(name, text) {
    writeFileSync(join(this.folder, name), text);
  }

  append(name, records) {
    appendFileSync(join(this.folder, name), records.map((record) => `${JSON.stringify(record)}\n`).join(""));
  }

  /** Takes a free port the first time, and the same one after that. With no `token`, the job makes one. */
  async start(token = "") {
    const port = this.url ? new URL(this.url).port : "0";
    const env = { ...process.env, ...this.variables, TIDEMILL_TOKEN: token };
    const child = spawn(BINARY, ["run", "--listen", port, ...this.flags], {
      cwd: this.folder,
      env,
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.#child = child;
    let [log, hasEnded] = ["", false];
    child.stderr.setEncoding("utf8").on("data", (text) => (log += text));
    child.on("close", () => (hasEnded = true));
    this.link = await until("the dashboard's address", () => {
      if (hasEnded) throw new Error(`the job ended:\n${log}`);
      return log.match(/the dashboard is at (http:\S+)\s/)?.[1];
    });
    [this.url, this.token = token] = this.link.split("#token=");
  }

  /** Runs another command of the binary on this job. Rejects if that fails. */
  command(...words) {
    return promisify(execFile)(BINARY, words, { cwd: this.folder, env: { ...process.env, ...this.variables } });
  }

  async status() {
    return (await fetch(`${this.url}api/status`, { headers: { authorization: `Bearer ${this.token}` } })).json();
  }

  async kill() {
    if (this.#child?.kill("SIGKILL")) await once(this.#child, "exit");
  }

  async remove() {
    await this.kill();
    rmSync(this.folder, { recursive: true });
  }
}
