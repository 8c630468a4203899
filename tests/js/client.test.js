import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { OPEN, browse, eventually, openBrowser, printed, startServer, startShop } from "./harness.js";

const SOURCE = readFileSync("clients/js/banditd.js");

/** A shop whose pages have `banditd`, and whose front page shows a choice. */
async function shop(t, { from, options = {} } = {}) {
  const server = await startServer(t);
  await server.create("e");
  const settings = JSON.stringify({ url: server.url, key: "browser", timeout: 10_000, ...options });
  const page = (script) => `<!doctype html><h1></h1><button>Buy</button><script type="module">
    import { createClient } from "${from ?? server.url}/sdk.js";
    window.failures = [];
    window.banditd = createClient({ ...${settings}, onError: (error) => window.failures.push(error.message) });
    ${script}</script>`;
  const url = await startShop(t, {
    "/": page(`document.querySelector("h1").textContent = (await banditd.choose("e", "default")).variant;`),
    "/cart": page(`document.querySelector("button").onclick = () => { banditd.track("buy"); location = "/thanks"; };`),
    "/blank": page(""),
    "/early": page(`banditd.consent(); document.querySelector("h1").textContent = (await banditd.choose("e", "default")).variant;`),
    "/late": page(`const choice = await banditd.choose("e", "default");
      banditd.consent();
      await choice.expose();
      document.querySelector("h1").textContent = choice.variant;`),
    "/sdk.js": SOURCE,
  });
  const browser = await openBrowser(t);
  const shown = async (path = "/") => (await browser.page.goto(url + path), browser.page.locator("h1:not(:empty)").textContent());
  return { server, url, shown, ...browser };
}

test("a page on another origin keeps its variant, and converts while it navigates away", async (t) => {
  const { server, url, page, errors, shown } = await shop(t);
  const first = await shown();
  assert.match(first, /^[ab]$/);
  for (let reload = 0; reload < 4; reload++) assert.equal(await shown(), first);
  await page.goto(`${url}/cart`);
  await Promise.all([page.waitForURL("**/thanks"), page.click("button")]);
  await eventually(() => server.totals("e"), "1/1");
  await shown();
  assert.deepEqual([await server.totals("e"), errors], ["1/1", []]);
});

test("with the server down the page shows its default, with no uncaught error", async (t) => {
  const { server, page, errors, shown } = await shop(t, { from: "" });
  await server.stop();
  assert.equal(await shown(), "default");
  await page.evaluate(() => void window.banditd.track("buy"));
  assert.deepEqual(errors, []);
});

test("a choice that comes too late shows the default, and is not counted", async (t) => {
  const { server, page, shown } = await shop(t, { options: { timeout: 50 } });
  const held = new Promise((hold) => page.route("**/BatchChoose*", hold));
  assert.equal(await shown(), "default");
  await Promise.all([page.waitForEvent("requestfinished"), (await held).continue()]);
  assert.deepEqual(await page.evaluate(async () => (await window.banditd.track("buy"))[0].outcome), "OUTCOME_NOT_EXPOSED");
  assert.deepEqual([await server.totals("e"), await page.evaluate(() => window.failures)], ["0/0", ["banditd: no choice came within 50 ms"]]);
});

test("what could not be sent is sent by a later page, whatever else is in the outbox", async (t) => {
  const { server, url, page, shown } = await shop(t);
  // The browser sends a leaving page's requests past any route, so the page's own fetch fails here.
  await page.addInitScript(() => {
    const real = fetch;
    if (location.pathname === "/") window.fetch = (url, options) => (/BatchChoose/.test(url) ? real(url, options) : Promise.reject(new Error("offline")));
  });
  await shown();
  await page.evaluate(() => {
    window.banditd.track("buy");
    for (const [name, text] of [["a", "{"], ["b", "null"], ["c", '{"id":"c","time":1,"body":{}}']]) localStorage[`banditd.outbox.${name}`] = text;
  });
  assert.equal(await server.totals("e"), "0/0");
  await page.goto(`${url}/blank`);
  await eventually(() => server.totals("e"), "1/1");
  await eventually(() => page.evaluate(() => Object.keys(localStorage).join()), "banditd.unit");
});

test("the choices of one tick are one request, and a deferred one waits to be seen", async (t) => {
  const { server, url, page } = await shop(t);
  await server.create("below");
  await page.goto(`${url}/blank`);
  const requests = [];
  page.on("request", (request) => requests.push(`${request.method()} ${/\/(\w+)\?/.exec(request.url())?.[1]}`));
  const reasons = await page.evaluate(async () => {
    const choices = [["e"], ["missing"], ["below", { defer: true }]].map(([id, options]) => window.banditd.choose(id, "default", options));
    window.choices = await Promise.all(choices);
    await window.choices[0].expose();
    return window.choices.map((choice) => choice.reason);
  });
  assert.deepEqual([reasons, requests], [["REASON_SAMPLED", "FALLBACK", "REASON_SAMPLED"], ["POST BatchChoose", "POST Expose"]]);
  assert.equal(await server.totals("below"), "0/0");
  await page.evaluate(() => window.choices[2].expose());
  assert.equal(await server.totals("below"), "0/1");
});

test("nothing is stored before consent, and a URL can force a variant", async (t) => {
  const { server, page, shown } = await shop(t, { options: { consent: false } });
  assert.equal(await shown("/?banditd.e=b"), "b");
  await page.evaluate(() => window.banditd.track("buy"));
  assert.deepEqual([await page.evaluate(() => localStorage.length), await server.totals("e")], [0, "0/0"]);
  assert.ok(await page.evaluate(() => (window.banditd.consent(), localStorage["banditd.unit"] === window.banditd.unitId)));
});

test("consent takes up the stored visitor, whether it comes before or after the choice", async (t) => {
  const { server, page, shown } = await shop(t, { options: { consent: false } });
  const first = await shown("/late");
  for (let visit = 0; visit < 5; visit++) {
    assert.equal(await shown("/early"), first);
    await shown("/late");
  }
  await page.evaluate(() => window.banditd.track("buy"));
  assert.equal(await server.totals("e"), "1/1");
});

test("consent sends what an earlier page left, and keeps what this one could not send", async (t) => {
  const { server, url, page, shown } = await shop(t, { options: { consent: false } });
  await shown("/late");
  await page.goto(`${url}/blank`);
  await page.evaluate(() => {
    window.fetch = () => Promise.reject(new Error("offline"));
    window.banditd.track("buy", { unitId:  localStorage["banditd.unit"] });
    window.banditd.consent();
  });
  await page.goto(`${url}/blank`);
  assert.equal(await server.totals("e"), "0/1");
  await page.evaluate(() => window.banditd.consent());
  await eventually(() => server.totals("e"), "1/1");
});

test("a conversion does not overtake its exposure, even from another tab", async (t) => {
  const { server, url, page, shown } = await shop(t);
  const other = await page.context().newPage();
  await other.goto(`${url}/blank`);
  await page.route("**/Expose*", () => {});
  await shown();
  await eventually(() => other.evaluate(() => localStorage.length), 2);
  assert.equal(await other.evaluate(async () => (await window.banditd.track("buy"))[0].outcome), "OUTCOME_RECORDED");
  assert.equal(await server.totals("e"), "1/1");
});

test("resending goes on through an outage of an hour", async (t) => {
  const { server, page, shown } = await shop(t);
  await page.clock.install();
  await shown();
  await page.evaluate(() => {
    const real = fetch, back = Date.now() + 3.6e6;
    window.fetch = (...request) => (Date.now() < back ? Promise.reject(new Error("offline")) : real(...request));
    window.banditd.track("buy");
  });
  await eventually(async () => (await page.clock.runFor(600_000), server.totals("e")), "1/1");
});

test("a click under a forced variant is credited to the other experiments alone", async (t) => {
  const { server, page, shown } = await shop(t);
  await server.create("other");
  await shown();
  await page.evaluate(async () => (await window.banditd.choose("other", "a")).expose());
  await eventually(() => server.totals("e"), "0/1");
  await shown("/?banditd.e=b");
  await page.evaluate(() => Promise.all([window.banditd.track("buy"), window.banditd.track("buy", { experimentId: "e" })]));
  assert.deepEqual([await server.totals("e"), await server.totals("other")], ["0/1", "1/1"]);
});

test("the printed script tag works, and leaves no error when the client cannot load", async (t) => {
  const server = await startServer(t);
  await server.create("headline", { ...OPEN, goal: { event: "signup" } });
  const html = printed("<script").replaceAll("http://127.0.0.1:7400", server.url).replace("BROWSER_KEY", "browser");
  const url = await startShop(t, { "/": html });
  const [up, down] = [await openBrowser(t), await openBrowser(t)];
  await eventually(async () => (await up.page.goto(url, { waitUntil: "networkidle" }), server.totals("headline")), "0/1");
  await up.page.click("#signup");
  await eventually(() => server.totals("headline"), "1/1");
  await server.stop();
  await down.page.goto(url);
  await down.page.evaluate(() => document.querySelector("#signup").onclick());
  assert.deepEqual([await down.page.textContent("h1"), up.errors, down.errors], ["Our kayaks", [], []]);
});

test("a page that is prerendered counts only once it is shown", async (t) => {
  const server = await startServer(t);
  await Promise.all([server.create("seen"), server.create("unseen")]);
  // A browser that is remote-controlled does not prerender, so this one is left to itself.
  const page = (id) => `<!doctype html><script type="module">
    import { createClient } from "${server.url}/sdk.js";
    const { reason } = await createClient({ url: "${server.url}", key: "browser", timeout: 10000 }).choose("${id}", "a");
    localStorage.${id} = document.prerendering + reason;</script>`;
  const list = `<!doctype html><script type="speculationrules">{"prerender":[{"urls":["/seen","/unseen"]}]}</script><script>
    setInterval(() => localStorage.seen + localStorage.unseen === "trueREASON_SAMPLED".repeat(2) && (location = "/seen"), 200)</script>`;
  const url = await startShop(t, { "/": list, "/seen": page("seen"), "/unseen": page("unseen") });
  browse(t, url);
  await eventually(() => server.totals("seen"), "0/1");
  assert.equal(await server.totals("unseen"), "0/0");
});

test("a plain beacon converts, and the browser key reads no report", async (t) => {
  const { server, page, shown } = await shop(t);
  await shown();
  await eventually(() => server.totals("e"), "0/1");
  const report = `${server.url}/banditd.v1.ExperimentService/GetReport?key=browser`;
  const wasRead = await page.evaluate(([api, report]) => {
    navigator.sendBeacon(`${api}/banditd.v1.DecisionService/Reward?key=browser`, JSON.stringify({ unitId: window.banditd.unitId, event: "buy" }));
    return fetch(report, { method: "POST", body: '{"experimentId":"e"}' }).then(() => true, () => false);
  }, [server.url, report]);
  await eventually(() => server.totals("e"), "1/1");
  assert.deepEqual([wasRead, (await fetch(report, { method: "POST" })).status], [false, 403]);
});

test("the client is under 4 KiB gzipped, and works from its npm package", (t) => {
  assert.ok(gzipSync(SOURCE).length < 4096);
  const cwd = mkdtempSync(`${tmpdir()}/banditd-`);
  t.after(() => rmSync(cwd, { recursive: true }));
  const run = (program, ...flags) => execFileSync(program, flags, { cwd, encoding: "utf8" }).trim();
  run("npm", "install", "--silent", "--offline", "--prefix", cwd, run("npm", "pack", "--silent", resolve("clients/js")));
  const script = 'console.log(Object.keys({ ...(await import("banditd")), ...(await import("banditd/openfeature")) }).join())';
  assert.equal(run("node", "--input-type=module", "--eval", script), "createClient,withBanditd");
});
