// Opens pages in headless Chromium, and notes whatever a page should never do.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import process from "node:process";

import { PATIENCE_MS } from "./until.js";

// Unlike `import`, this looks in NODE_PATH, where scripts/test-dashboard names the installed packages.
const { chromium } = createRequire(import.meta.url)("playwright-core");

const OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

export function launch() {
  const args = ["--disable-gpu", "--no-first-run", ...OFFLINE];
  return chromium.launch({ executablePath: resolve(process.env.TIDEMILL_CHROMIUM), args });
}

/** `faults` gathers errors, dialogs, and requests that are not plain reads of something below `url`. */
export async function open(browser, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 900 }, locale: "en-GB", ...options });
  page.setDefaultTimeout(PATIENCE_MS);
  const faults = [];
  page.on("console", (message) => message.type() === "error" && faults.push(`console: ${message.text()}`));
  page.on("pageerror", (error) => faults.push(`uncaught: ${error.stack}`));
  page.on("dialog", (dialog) => {
    faults.push(`dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  page.on("request", (request) => {
    const isOwn = request.method() === "GET" && request.url().startsWith(url.split("#")[0]);
    if (!isOwn) faults.push(`request: ${request.method()} ${request.url()}`);
  });
  await page.goto(url);
  return { page, faults };
}
