// The client outside a page: in Node, and in Cloudflare's runtime.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { test } from "node:test";

import workerd from "workerd";

import { createClient } from "../../clients/js/node.js";
import { eventually, startServer } from "./harness.js";

test("on a server each call names its visitor, and an order counts once", async (t) => {
  const server = await startServer(t);
  await server.create("e", { goal: { event: "buy", kind: "GOAL_KIND_VALUE", maxValue: 500 } });
  const client = createClient({ url: server.url, key: "server", timeout: 10_000, onError: assert.ifError });
  await Promise.all(["ada", "bo"].map(async (unitId) => (await client.choose("e", "a", { unitId })).expose()));
  const order = async () => (await client.track("buy", { unitId: "ada", value: 40, rewardId: "order-1" }))[0].outcome;
  assert.deepEqual([await order(), await order(), await server.totals("e")], ["OUTCOME_RECORDED", "OUTCOME_DUPLICATE", "1/2"]);
});

test("an event credits each metric that names it, and a refund takes it back", async (t) => {
  const server = await startServer(t);
  await server.create("e", { goal: { event: "buy" }, metrics: [{ id: "revenue", event: "buy", kind: "GOAL_KIND_VALUE", maxValue: 500 }] });
  const client = createClient({ url: server.url, key: "server", timeout: 10_000, onError: assert.ifError });
  await client.choose("e", "a", { unitId: 7 });
  const credits = await client.track("buy", { unitId: 7, value: 40, rewardId: 1001 });
  assert.deepEqual(credits.map(({ metricId }) => metricId), ["", "revenue"]);
  await client.refund(1001, { unitId: 7, event: "buy", value: 15, refundId: 1 });
  assert.equal(await server.totals("e"), "1/1");
  await client.refund(1001, { unitId: 7, event: "buy" });
  assert.equal(await server.totals("e"), "0/1");
});

test("numbers serve as ids, nulls as nothing, and one bad choice fails only itself", async (t) => {
  const server = await startServer(t);
  await server.create("e", { goal: { event: "buy", kind: "GOAL_KIND_VALUE", maxValue: 500 } });
  const failures = [];
  const client = createClient({ url: server.url, key: "server", unitId: null, timeout: 10_000, onError: (error) => failures.push(error) });
  const options = [{ unitId: 7, segment: [2027] }, null, { unitId: null, candidates: null }, { userAgent: 5 }, { userAgent: 5n }];
  const choices = await Promise.all(options.map((options) => client.choose("e", "a", options)));
  assert.deepEqual(choices.map(({ reason }) => reason), [...Array(3).fill("REASON_SAMPLED"), "FALLBACK", "FALLBACK"]);
  await client.linkUnits("customer", 7);
  const order = async (unitId, rewardId) => (await client.track("buy", { unitId, value: 40, rewardId }))[0].outcome;
  assert.deepEqual([await order("customer", 1001), await order(7, "1001")], ["OUTCOME_RECORDED", "OUTCOME_DUPLICATE"]);
  assert.deepEqual([await client.track("buy", null), await server.totals("e"), failures.length], [[], "1/3", 3]);
});

test("at the edge, a worker that chooses and returns counts every visitor", async (t) => {
  const server = await startServer(t);
  await server.create("e");
  const cwd = mkdtempSync(`${tmpdir()}/banditd-`);
  copyFileSync("clients/js/banditd.js", `${cwd}/banditd.js`);
  writeFileSync(`${cwd}/worker.js`, `
    import { createClient } from "./banditd.js";
    const banditd = createClient({ url: "${server.url}", key: "server", timeout: 10000 });
    export default {
      async fetch(request, env, context) {
        const [, verb, unitId] = new URL(request.url).pathname.split("/");
        const waitUntil = unitId % 2 ? (work) => context.waitUntil(work) : undefined;
        return Response.json(await (verb === "buy" ? banditd.track("buy", { unitId }) : banditd.choose("e", "a", { unitId, waitUntil })));
      },
    };`);
  writeFileSync(`${cwd}/config.capnp`, `
    using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [(name = "main", worker = .worker), (name = "internet", network = (allow = ["local"]))],
      sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")]);
    const worker :Workerd.Worker = (compatibilityDate = "2026-01-01",
      modules = [(name = "worker.js", esModule = embed "worker.js"), (name = "banditd.js", esModule = embed "banditd.js")]);`);
  const child = spawn(workerd.default, ["serve", "config.capnp", "--control-fd=3"], { cwd, stdio: ["ignore", "inherit", "inherit", "pipe"] });
  const exited = once(child, "exit");
  t.after(() => (child.kill("SIGKILL"), exited.then(() => rmSync(cwd, { recursive: true }))));
  const [line] = await Promise.race([once(createInterface(child.stdio[3]), "line"), exited]);
  const visitAll = (verb) => Promise.all([...Array(20).keys()].map(async (n) => (await fetch(`http://127.0.0.1:${JSON.parse(line).port}/${verb}/${n}`)).json()));

  assert.ok((await visitAll("see")).every(({ reason }) => reason === "REASON_SAMPLED"));
  await eventually(() => server.totals("e"), "0/20");
  assert.ok((await visitAll("buy")).every(([{ outcome }]) => outcome === "OUTCOME_RECORDED"));
  assert.equal(await server.totals("e"), "20/20");
});

test("with a holdout, both groups are counted, before and after the conclusion", async (t) => {
  const server = await startServer(t);
  await server.create("e", { holdout: { share: 0.5 } });
  const client = createClient({ url: server.url, key: "server", timeout: 10_000, onError: assert.ifError });
  const visit = (prefix) => Promise.all(Array.from({ length: 40 }, async (_, n) => (await client.choose("e", "a", { unitId: prefix + n })).expose()));
  await visit("before");
  await server.call("ConcludeExperiment", { experimentId: "e", variantId: "b" });
  await visit("after");
  const { holdout } = await server.call("GetReport", { experimentId: "e" });
  assert.equal(Number(holdout.exposureCount) + Number(holdout.otherExposureCount), 80);
});

test("a ranking counts what is visible, sends attributes as text, and falls back to the candidates", async (t) => {
  const server = await startServer(t);
  await server.create("e", { goal: { event: "click" }, openVariants: {}, attributes: ["age", "member"] });
  const client = createClient({ url: server.url, key: "server", timeout: 10_000, onError: () => {} });
  const options = { unitId: "ada", count: 3, visibleCount: 1, attributes: { age: 30, member: true, other: null } };
  const page = await client.rank("e", ["w", "x", "y", "z"], options);
  assert.deepEqual([new Set(page.map(({ variant }) => variant)).size, await server.totals("e")], [3, "0/1"]);
  await page[2].expose();
  await client.track("click", { decisionId: page[2].decisionId });
  const { slots } = await server.call("GetReport", { experimentId: "e", attributes: { age: "30", member: "true" } });
  assert.deepEqual(slots.map(({ slot, conversionCount }) => [slot, conversionCount]), [[1, "0"], [3, "1"]]);
  await server.stop();
  assert.deepEqual((await client.rank("e", ["w", "x", "y", "z"], options)).map(({ variant }) => variant), ["w", "x", "y"]);
});
