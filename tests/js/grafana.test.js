// The Grafana dashboard's queries, in a real Prometheus that scrapes the demo.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { eventually, freePort, scratch, start, startDemo } from "./harness.js";

test("every query of the Grafana dashboard gets data", async (t) => {
  const [{ shopUrl, adminKey }, port, folder] = [await startDemo(t), await freePort(), scratch()];
  const job = { job_name: "banditd", authorization: { credentials: adminKey }, static_configs: [{ targets: [new URL(shopUrl).host] }] };
  writeFileSync(`${folder}/prometheus.yml`, JSON.stringify({ global: { scrape_interval: "1s" }, scrape_configs: [job] }));
  start(t, "prometheus", [`--config.file=${folder}/prometheus.yml`, `--storage.tsdb.path=${folder}/data`, `--web.listen-address=127.0.0.1:${port}`, "--log.level=error"]);
  // The crowd calls nothing over the network, so this gives the server requests to time.
  const visit = () => fetch(new URL("/banditd.v1.DecisionService/Reward", shopUrl), {
    method: "POST", headers: { authorization: `Bearer ${adminKey}` }, body: '{"experimentId": "headline", "unitId": "ada"}',
  }).then((response) => response.text());

  const { panels, templating } = JSON.parse(readFileSync("deploy/grafana.json", "utf8"));
  const queries = panels.flatMap(({ targets = [] }) => targets.map(({ expr }) => expr));
  const listed = templating.list.filter(({ type }) => type === "query").map(({ query }) => query.match(/^label_values\((.*),/)[1]);
  assert.ok(queries.length >= 12 && listed.length === 2);
  for (const expr of [...queries, ...listed]) {
    const query = expr.replaceAll("$__rate_interval", "1m").replace(/\$(experiment|job)/g, ".+");
    await eventually(async () => {
      await visit();
      const answer = await fetch(`http://127.0.0.1:${port}/api/v1/query?${new URLSearchParams({ query })}`).then((response) => response.json()).catch(() => ({}));
      assert.notEqual(answer.status, "error", `${query}: ${answer.error}`);
      return answer.data?.result.some(({ value }) => Number.isFinite(Number(value[1]))) ? "data" : query;
    }, "data");
  }
});
