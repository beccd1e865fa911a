// Opens pages in headless Chromium, notes whatever a page should never do, and reads its tables and charts.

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

/** How many of each chart's pixels have the colour of a line. Axes and grids have other colours. */
export const linePixels = (within) =>
  within.locator("canvas").evaluateAll((canvases) =>
    canvases.map((canvas) => {
      const style = globalThis.getComputedStyle(canvas);
      const colours = ["--accent", "--second"].map((name) => parseInt(style.getPropertyValue(name).slice(1), 16));
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      let found = 0;
      for (let at = 0; at < data.length; at += 4) {
        if (data[at + 3] === 255 && colours.includes((data[at] << 16) | (data[at + 1] << 8) | data[at + 2])) found++;
      }
      return found;
    }),
  );

/** A table's rows at one instant, each with its cells' text by their headings. */
export const rowsOf = (page, id) =>
  page.locator(`#${id}`).evaluate((frame) => {
    const headings = [...frame.querySelectorAll("th")].map((heading) => heading.textContent);
    return [...frame.querySelectorAll("tbody tr")].map((row) =>
      Object.fromEntries([...row.cells].map((cell, index) => [headings[index], cell.textContent])),
    );
  });
