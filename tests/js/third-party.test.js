// Other people's clients, as they are published.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";
import { build } from "esbuild";
import { Webhook } from "standardwebhooks";

import { createClient } from "../../clients/js/banditd.js";
import { withBanditd } from "../../clients/js/openfeature.js";
import { eventually, openBrowser, printed, startServer, startShop } from "./harness.js";

/** A page on another origin whose `window.lib` has all that `modules` export. */
async function pageWith(t, modules) {
  const contents = modules.map((module) => `export * from "${module}";`).join("");
  const { outputFiles } = await build({ stdin: { contents, resolveDir: "." }, bundle: true, write: false, globalName: "lib" });
  const { page } = await openBrowser(t);
  await page.goto(await startShop(t, { "/": '<!doctype html><script src="/lib.js"></script>', "/lib.js": outputFiles[0].text }));
  return page;
}

for (const transport of ["createGrpcWebTransport", "createConnectTransport"]) {
  test(`connect-web works over ${transport}`, async (t) => {
    const server = await startServer(t);
    await server.create("e");
    const page = await pageWith(t, ["@connectrpc/connect", "@connectrpc/connect-web", "@bufbuild/protobuf", "@bufbuild/protobuf/wkt"]);
    const descriptors = [...execFileSync("node_modules/.bin/buf", ["build", "--as-file-descriptor-set", "--exclude-source-info", "-o", "-"])];
    const seen = await page.evaluate(async ({ baseUrl, transport, descriptors }) => {
      const { lib } = window;
      const registry = lib.createFileRegistry(lib.fromBinary(lib.FileDescriptorSetSchema, new Uint8Array(descriptors)));
      const client = lib.createClient(registry.getService("banditd.v1.DecisionService"), lib[transport]({ baseUrl }));
      const options = { headers: { authorization: "Bearer browser" } };
      const { decisionId, payload } = await client.choose({ experimentId: "e", candidates: ["b"] }, options);
      const { credits } = await client.reward({ decisionId }, options);
      const refusal = (error) => [lib.Code[error.code], error.details.length];
      const refusals = [options, {}].map((options) => client.choose({ experimentId: "missing" }, options).catch(refusal));
      return [payload.kind.value, credits[0].variantId, ...(await Promise.all(refusals))];
    }, { baseUrl: server.url, transport, descriptors });
    assert.deepEqual(seen, ["B", "b", ["NotFound", 1], ["Unauthenticated", 1]]);
    assert.equal(await server.totals("e"), "1/1");
  });
}

test("OpenFeature's server provider evaluates, and ours adds track()", async (t) => {
  const server = await startServer(t);
  await server.create("e");
  const ofrep = new OFREPProvider({ baseUrl: server.url, headers: [["Authorization", "Bearer server"]] });
  await OpenFeature.setProviderAndWait(withBanditd(ofrep, createClient({ url: server.url, key: "server" })));
  t.after(() => OpenFeature.close());
  const [flags, context] = [OpenFeature.getClient(), { targetingKey: "ada" }];
  const details = await flags.getStringDetails("e", "default", context);
  assert.deepEqual([details.value, details.reason], [details.variant.toUpperCase(), "SPLIT"]);
  assert.equal((await flags.getStringDetails("missing", "default", context)).errorCode, "FLAG_NOT_FOUND");
  flags.track("buy", context);
  await eventually(() => server.totals("e"), "1/1");
});

test("OpenFeature's web provider fetches all flags, and ours counts only those that are read", async (t) => {
  const server = await startServer(t);
  await Promise.all([server.create("e"), server.create("unread"), server.create("secret", {})]);
  const page = await pageWith(t, ["@openfeature/web-sdk", "@openfeature/ofrep-web-provider", "./clients/js/banditd.js", "./clients/js/openfeature.js"]);
  const setUp = printed("OFREPWebProvider").replace(/^import .*/gm, "").replace("{ url, key }", "{ url, key, consent: false }").split("const flags")[0];
  await page.evaluate(`(async ({ OpenFeature, OFREPWebProvider, createClient, withBanditd }, url, key) => {${setUp}})(lib, "${server.url}", "browser")`);
  assert.deepEqual([await server.totals("e"), await page.evaluate(() => localStorage.length)], ["0/0", 0]);
  const values = await page.evaluate(() => {
    const flags = window.lib.OpenFeature.getClient();
    const values = ["e", "secret"].map((flag) => flags.getStringValue(flag, "default"));
    flags.track("buy");
    return values.join();
  });
  assert.match(values, /^[AB],default$/);
  await eventually(() => server.totals("e"), "1/1");
  assert.equal(await server.totals("unread"), "0/0");
});

test("Python's grpcio and OFREP provider work", async (t) => {
  const server = await startServer(t);
  await server.create("e");
  execFileSync(process.env.PYTHON ?? "python3", ["tests/python/clients.py", server.url], { stdio: "inherit" });
  assert.equal(await server.totals("e"), "1/2");
});

test("the Standard Webhooks library verifies a webhook, and refuses it once it is changed", async (t) => {
  const receiver = createServer();
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  t.after(() => receiver.close().closeAllConnections());
  const secret = `whsec_${Buffer.alloc(32, 7).toString("base64")}`;
  const server = await startServer(t, { BANDITD_WEBHOOK_URL: `http://127.0.0.1:${receiver.address().port}/hook`, BANDITD_WEBHOOK_SECRET: secret });
  const [[request, response]] = await Promise.all([once(receiver, "request"), server.create("e")]);
  const [body, webhook] = [await text(request), new Webhook(secret)];
  response.end();
  assert.equal(webhook.verify(body, request.headers).type, "experiment.started");
  assert.throws(() => webhook.verify(body.replace("started", "deleted"), request.headers), /signature/);
});
