// The dashboard as a place to decide from: its words, its layout, its forms and its deployments.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import axe from "axe-core";

import { eventually, freePort, openBrowser, rows, scratch, signIn, signedIn, start, startServer } from "./harness.js";

const LONG = "checkout-redesign-with-express-payment-and-delivery-date-";
const PHONE = { viewport: { width: 390, height: 800 } };
const load = (server, experimentId, counts, extra) => server.call("ImportCounts", { experimentId, importId: String(Math.random()), rows: rows(counts, extra) });
const open = (page, server, path) => page.goto(server.url + path);
const names = (page) => page.getByRole("region", { name: "Variants" }).locator("tbody tr").evaluateAll((all) => all.map((row) => row.dataset.key));

test("updates show their age, say when they stall, and recover", async (t) => {
  const { server, page } = await signedIn(t, "viewer", "/experiment?id=e");
  await page.route("**/experiment?id=e", () => {}, { times: 1 });
  await page.getByText("Not updating").waitFor();
  assert.match(await page.locator("#age").textContent(), /Updated \d+ s ago/);
  await load(server, "e", [["a", 1, 4321]]);
  await page.getByText("4,321").waitFor();
  await page.getByText("Updated just now").waitFor();
  assert.equal(await page.locator("#stale").textContent(), "");
});

test("on a phone, long names leave every figure on the screen, and legends tell them apart", async (t) => {
  const { server, page } = await signedIn(t, "admin", "/", PHONE);
  await server.create(LONG + LONG, { variants: [{ id: `${LONG}one` }, { id: `${LONG}two` }] });
  await load(server, LONG + LONG, [[`${LONG}one`, 100, 2000], [`${LONG}two`, 120, 2000]], { segment: [LONG] });
  for (const path of ["/", `/edit?id=${LONG}${LONG}`, `/experiment?id=${LONG}${LONG}`]) {
    await open(page, server, path);
    const right = await page.locator("td, dd, h1, input, tspan").evaluateAll((all) => Math.max(...all.map((part) => part.getBoundingClientRect().right)));
    assert.ok(right <= 390, `${path} reaches ${right}`);
  }
  assert.deepEqual(await page.locator("figure").first().locator("text:has(tspan)").allTextContents(), [`${LONG}one`, `${LONG}two`]);
});

test("among many stories, rows and colours keep their places, retired ones are last, and lift is against the average", async (t) => {
  const { server, page } = await signedIn(t, "viewer");
  const stories = Array.from({ length: 40 }, (_, n) => `s${n}`);
  await server.create("news", { variants: stories.map((id) => ({ id })) });
  await load(server, "news", stories.map((id, n) => [id, 50 + n, 1000]));
  for (const variantId of ["s0", "s1"]) await server.call("RetireVariant", { experimentId: "news", variantId });
  await open(page, server, "/experiment?id=news");
  const colour = () => page.locator("figure").first().locator("g:has(+ text:has-text('s39'))").getAttribute("stroke");
  const before = [await names(page), await colour()];
  assert.deepEqual([before[0][0], before[0].slice(-2).sort()], ["s39", ["s0", "s1"]]);
  assert.match(await page.locator("[data-key=s2] [data-label='Lift over the average']").textContent(), /^-/);
  await load(server, "news", [["s5", 470, 5000]]);
  await page.getByText("6,000").waitFor();
  assert.deepEqual([await names(page), await colour()], before);
});

test("the words fit the state", async (t) => {
  const { server, page } = await signedIn(t, "viewer");
  const main = async (path) => (await open(page, server, path), page.locator("main").innerText());
  await load(server, "e", [["a", 1000, 20000], ["b", 1250, 20000]], { segment: ["de"] });
  assert.match(await main("/experiment?id=e"), /Stop and choose "b"[^]*<0\.0001%/);
  assert.doesNotMatch(await main("/experiment?id=e"), /\de-\d/);
  assert.match(await main("/experiment?id=e&segment=de"), /The choice here is "b"/);
  assert.equal((await open(page, server, "/experiment?id=e&segment=fr")).status(), 404);

  await server.create("low", { mode: "MODE_AB_TEST", goal: { minimize: true } });
  await load(server, "low", [["a", 100, 2000], ["b", 101, 2000]]);
  await server.call("PauseExperiment", { experimentId: "low" });
  assert.match(await main("/experiment?id=low"), /lower is better[^]*It is paused/);
  assert.doesNotMatch(await main("/experiment?id=low"), /Keep running/);

  await server.call("ConcludeExperiment", { experimentId: "e", variantId: "a" });
  assert.match(await main("/?show=concluded"), /1 in all[^]*Winner\s+a\s*$/);
});

test("a nested segment with another winner than the whole is among the most different", async (t) => {
  const { server, page } = await signedIn(t, "viewer");
  for (const town of ["1", "2", "3", "4"]) await load(server, "e", [["a", 500, 5000], ["b", 400, 5000]], { segment: ["fr", town] });
  await load(server, "e", [["a", 200, 5000], ["b", 400, 5000]], { segment: ["de", "phone"] });
  await open(page, server, "/experiment?id=e&order=difference");
  assert.deepEqual((await page.locator("#segments tbody th").allTextContents()).slice(0, 2).sort(), ["de", "de / phone"]);
});

test("a double click acts once and shows no error, with scripts or without", async (t) => {
  const { server, page } = await signedIn(t, "admin", "/experiment?id=e");
  const statuses = await page.evaluate(async () => {
    const body = new URLSearchParams({ token: document.querySelector("[name=token]").value, id: "e", verb: "add", variant: "c" });
    return (await Promise.all([1, 2].map(() => fetch("/experiment", { method: "POST", body })))).map(({ status }) => status);
  });
  await page.getByRole("button", { name: "Retire b" }).dblclick();
  await page.getByRole("button", { name: "Restore b" }).waitFor();
  const { revisions } = await server.call("ListRevisions", { experimentId: "e" });
  assert.deepEqual([statuses, await page.getByRole("alert").count(), revisions.length], [[200, 200], 0, 3]);
});

test("a refused form stays, with what was typed, and names the field by its label", async (t) => {
  const { page, press } = await signedIn(t, "admin", "/experiment?id=e");
  await page.getByText("Add a variant").click();
  await page.getByLabel("Id", { exact: true }).fill("c");
  await page.getByLabel("Payload").fill("{oops");
  await press("Add");
  assert.match(await page.getByRole("alert").textContent(), /^Payload: is not valid JSON/);
  assert.deepEqual([await page.locator("h1").textContent(), await page.getByLabel("Payload").inputValue()], ["e", "{oops"]);

  await page.getByRole("link", { name: "Edit" }).click();
  await page.getByText("Who takes part").click();
  await page.getByLabel("How long a visitor keeps").fill("1h");
  await press("Save");
  assert.match(await page.getByRole("alert").textContent(), /^How long a visitor keeps a variant: [^_]*“Conversion window”/);
  assert.equal(await page.evaluate(() => document.activeElement.value), "1h");
});

test("the form sets all that a file can, and the history shows it and goes back", async (t) => {
  const { server, page, press } = await signedIn(t, "admin");
  const settings = {
    description: "Two\nlines", mode: "MODE_AB_TEST", goal: { event: "buy", kind: "GOAL_KIND_VALUE", maxValue: 250, minimize: true },
    conversionWindow: "7200s", assignmentTtl: "86400s", stickyPerSegment: true, thresholdOfCaring: 0.01, minWinProbability: 0.9, manualConclusion: true,
    minDuration: "3600s", startTime: "2020-03-01T09:00:00Z", endTime: "2090-03-01T09:00:00Z", trafficShare: 0.5, minShare: 0.1, exploration: 0.8,
    halfLife: "604800s", browserAccess: "BROWSER_ACCESS_CHOOSE", control: "b", holdout: { share: 0.05, name: "all" }, layer: { name: "top", start: 0, end: 0.25 },
    eventRetention: "86400s", attributes: ["device", "plan"], metrics: [{ id: "errors", event: "error", minimize: true, guardrail: { maxHarm: 0.2 } }],
    variants: [{ id: "b", payload: "12", weight: 3, prior: { alpha: 2, beta: 98 } }, { id: "a", payload: { size: null } }],
  };
  const stored = async (experimentId) => ({ ...(await server.call("GetExperiment", { experimentId })), id: "", uid: "", etag: "", createTime: "" });
  for (const [id, own] of [["test", settings], ["open", { openVariants: { idleTtl: "3600s" } }]]) {
    await server.create(id, own);
    await open(page, server, `/edit?id=${id}`);
    const typed = await page.evaluate(() => Object.fromEntries(new FormData(document.querySelector("main form"))));
    const expected = await stored(id);
    await server.call("DeleteExperiment", { experimentId: id });
    await page.evaluate((typed) => fetch("/new", { method: "POST", body: new URLSearchParams({ ...typed, etag: "" }) }), typed);
    assert.deepEqual(await stored(id), expected);
  }

  await open(page, server, "/edit?id=test");
  await page.getByLabel("Share of traffic").fill("20%");
  await press("Save");
  assert.match(await page.locator("#history li").first().innerText(), /2\. Changed.*by admin\s+Share of traffic: 0\.5 0\.2/);
  await press("Go back to revision 1");
  assert.equal((await stored("test")).trafficShare, 0.5);
});

test("an admin gives out a key and revokes it, and a visitor can be looked up", async (t) => {
  const { server, page, press } = await signedIn(t, "admin", "/keys");
  await page.getByLabel("Name").fill("ada");
  await press("Make a key");
  const headers = { authorization: `Bearer ${await page.locator("#secret").textContent()}` };
  const status = async (path) => (await fetch(server.url + path, { headers })).status;
  assert.deepEqual([await status("/"), await status("/keys")], [200, 403]);
  await press("Revoke ada");
  assert.equal(await status("/"), 401);

  const { variantId } = await server.call("Choose", { experimentId: "e", unitId: "bo" });
  await server.call("Reward", { experimentId: "e", unitId: "bo" });
  await page.getByRole("link", { name: "Visitors" }).click();
  await page.getByLabel("visitor's ids").fill("bo");
  await press("Look up");
  assert.match(await page.getByRole("listitem").innerText(), new RegExp(`^e: ${variantId}\\s+Shown .* Counted in the goal`));
});

test("a page shows all that was measured, and axe finds no serious fault on any page, light or dark", async (t) => {
  const { server, page, errors } = await signedIn(t, "admin");
  const metrics = [{ id: "errors", minimize: true, guardrail: { maxHarm: 0.1 } }, { id: "search" }];
  await server.create("x", { metrics, attributes: ["device"], holdout: { share: 0.5 }, variants: ["a", "b", "c"].map((id) => ({ id, payload: id })) });
  await server.call("BatchChoose", { requests: Array.from({ length: 50 }, (_, n) => ({ experimentId: "x", unitId: `${n}`, segment: ["de"], attributes: { device: "phone" } })) });
  await load(server, "x", [["a", 100, 2000], ["b", 120, 2000], ["c", 120, 2000]], { slot: 1 });
  await load(server, "x", [["a", 20, 2000], ["b", 20, 2000], ["c", 300, 2000]], { metricId: "errors" });
  await open(page, server, "/experiment?id=x");
  assert.deepEqual((await page.locator("h2").allTextContents()).slice(0, 6), ["Goal: conversions", "Guardrail: errors", "Metric: search", "Holdout", "Attributes", "Slots"]);
  await open(page, server, "/?show=attention");
  assert.match(await page.getByRole("listitem").innerText(), /^x guardrail breached/);

  const paths = ["/", "/experiment?id=x", "/experiment?id=e", "/experiment?id=x&attribute=device%3Dphone", "/history?id=x", "/edit?id=x", "/new", "/keys", "/visitor", "/experiment?id=none", "/sign-in?invitation=old"];
  for (const [colorScheme, width] of [["light", 1280], ["dark", 390]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    for (const path of paths) {
      await open(page, server, path);
      await page.evaluate(axe.source);
      const { violations } = await page.evaluate(() => globalThis.axe.run({ preload: false }));
      const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
      assert.deepEqual(serious.map(({ id, nodes }) => `${path} ${colorScheme} ${id} ${nodes[0].html}`), []);
    }
  }
  assert.deepEqual(errors, []);
});

test("it works by keyboard behind TLS and --admin-listen", async (t) => {
  const [folder, port] = [scratch(), await freePort()];
  const [cert, key] = [`${folder}/cert.pem`, `${folder}/key.pem`];
  execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-out", cert, "-keyout", key], { stdio: "ignore" });
  const server = await startServer(t, { BANDITD_TLS_CERT: cert, BANDITD_TLS_KEY: key, BANDITD_ADMIN_LISTEN: `127.0.0.1:${port}` });
  const { page, errors } = await openBrowser(t, { ignoreHTTPSErrors: true });
  assert.equal((await page.goto(server.url)).status(), 404);
  await signIn(page, `https://127.0.0.1:${port}/new`, "admin");
  const tabTo = async (selector) => {
    for (let presses = 0; !(await page.locator(selector).evaluate((target) => target === document.activeElement)); presses++) {
      assert.ok(presses < 60, `${selector} cannot be reached`);
      await page.keyboard.press("Tab");
    }
  };
  for (const [name, text] of [["id", "typed"], ["variants[0].id", "a"]]) {
    await tabTo(`[name='${name}']`);
    await page.keyboard.type(text);
  }
  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
  await tabTo("[value=pause]");
  await page.keyboard.press("Enter");
  await page.getByText("It is paused").waitFor();
  assert.deepEqual([(await page.context().cookies())[0].secure, errors], [true, []]);
});

test("a session and its forms work on either of two nodes", async (t) => {
  const port = await freePort();
  start(t, "valkey-server", ["--port", port, "--bind", "127.0.0.1", "--appendonly", "yes", "--appendfsync", "always", "--dir", scratch()]);
  const store = { BANDITD_STORE: `redis://127.0.0.1:${port}` };
  const [first, second] = [await startServer(t, store), await startServer(t, store)];
  await eventually(async () => (await fetch(`${first.url}/readyz`)).ok && (await fetch(`${second.url}/readyz`)).ok, true);
  await first.create("e");
  const { page } = await openBrowser(t);
  await signIn(page, `${first.url}/experiment?id=e`, "admin");
  const form = { token: await page.locator("[name=token]").first().inputValue(), id: "e", verb: "pause" };
  assert.ok((await page.request.post(`${second.url}/experiment`, { form })).ok());
  await page.getByText("It is paused").waitFor();
});
