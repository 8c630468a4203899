// A real server, a real browser, and a shop on another origin.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

// The headless browser's own name is on the list of crawlers.
export const PERSON = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36";
export const BINARY = process.env.BANDITD ?? "target/debug/banditd";
const CHROMIUM = process.env.CHROMIUM ?? "/usr/bin/chromium";
export const OPEN = { browserAccess: "BROWSER_ACCESS_CHOOSE_AND_REWARD", goal: { event: "buy" } };

// Removed last of all, because a program may not stop once its folder is gone.
const SCRATCH = mkdtempSync(`${tmpdir()}/banditd-`);
process.on("exit", () => rmSync(SCRATCH, { recursive: true, force: true, maxRetries: 10 }));

export const scratch = () => mkdtempSync(`${SCRATCH}/`);

export async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Runs a program until the test ends. */
export function start(t, program, flags, stdout = "ignore") {
  const child = spawn(program, flags, { env: { ...process.env, TMPDIR: scratch() }, stdio: ["ignore", stdout, "inherit"] });
  const exited = once(child, "exit");
  t.after(() => (child.kill("SIGKILL"), exited));
  return child;
}

export async function startDemo(t) {
  const demo = start(t, BINARY, ["demo", "--json", "--listen", "127.0.0.1:0"], "pipe");
  return JSON.parse((await once(createInterface(demo.stdout), "line"))[0]);
}

/** Each role's key is the role's name. */
export async function startServer(t, settings = {}) {
  const roles = ["admin", "viewer", "server", "browser"];
  const env = Object.fromEntries(roles.map((role) => [`BANDITD_${role.toUpperCase()}_KEY`, role]));
  const flags = ["serve", "--json", "--listen", "127.0.0.1:0", "--data-dir", scratch()];
  const child = spawn(BINARY, flags, { env: { ...env, ...settings }, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const stop = () => (child.kill("SIGKILL"), exited);
  t.after(stop);
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), exited]);
  const { url } = JSON.parse(line);

  async function call(method, body) {
    const service = /Choose|Reward|Link/.test(method) ? "Decision" : "Experiment";
    const options = { method: "POST", headers: { authorization: "Bearer admin" }, body: JSON.stringify(body) };
    const response = await fetch(`${url}/banditd.v1.${service}Service/${method}`, options);
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }
  const variants = [{ id: "a", payload: "A" }, { id: "b", payload: "B" }];
  return {
    url,
    stop,
    call,
    create: (id, settings = OPEN) => call("CreateExperiment", { experiment: { id, variants, ...settings } }),
    /** As "conversions/exposures". */
    async totals(experimentId) {
      const { variants } = await call("GetReport", { experimentId });
      return ["conversionCount", "exposureCount"].map((field) => variants.reduce((sum, v) => sum + Number(v[field]), 0)).join("/");
    },
  };
}

/** A page, and the errors that it has left uncaught or that its security policy caught. */
export async function openBrowser(t, options = {}) {
  const browser = await chromium.launch({ executablePath: CHROMIUM });
  t.after(() => browser.close());
  const page = await (await browser.newContext({ userAgent: PERSON, ...options })).newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => /Content Security Policy/.test(message.text()) && errors.push(message.text()));
  return { page, errors };
}

export async function signIn(page, url, key) {
  page.on("dialog", (dialog) => dialog.accept());
  await page.goto(url);
  await page.getByLabel("key").fill(key);
  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
}

/** A server with the experiment `e`, and a page of its dashboard. */
export async function signedIn(t, key, path = "/", options = {}) {
  const server = await startServer(t);
  await server.create("e");
  const { page, errors } = await openBrowser(t, options);
  await signIn(page, server.url + path, key);
  const press = (name) => Promise.all([page.waitForEvent("load"), page.getByRole("button", { name, exact: true }).click()]);
  return { server, page, errors, press };
}

export const rows = (counts, extra) => counts.map(([variantId, conversionCount, exposureCount]) => ({ variantId, conversionCount, exposureCount, ...extra }));

/** Opens `url` in a browser that nothing controls. */
export function browse(t, url) {
  const flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--remote-debugging-port=0", `--user-agent=${PERSON}`];
  const child = spawn(CHROMIUM, [...flags, `--user-data-dir=${scratch()}`, url], { stdio: "ignore", detached: true });
  const exited = once(child, "exit");
  t.after(() => (process.kill(-child.pid, "SIGKILL"), exited));
}

/** Serves `files` by path, and an empty page at any other. */
export async function startShop(t, files = {}) {
  const server = createServer((request, response) => {
    const path = request.url.split("?")[0];
    response.setHeader("content-type", path.endsWith(".js") ? "text/javascript" : "text/html");
    response.end(files[path] ?? "<!doctype html><title>Shop</title>");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** The first block of code in `docs/clients.md` that contains `words`. */
export const printed = (words) => readFileSync("docs/clients.md", "utf8").split(/```\w*/).find((text, i) => i % 2 && text.includes(words));

/** Asks again until the answer is `expected`. */
export async function eventually(ask, expected) {
  const deadline = Date.now() + 30_000;
  for (let answer; (answer = await ask()) !== expected; ) {
    if (Date.now() > deadline) throw new Error(`${answer} never became ${expected}`);
  }
}
