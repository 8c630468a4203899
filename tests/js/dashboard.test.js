import assert from "node:assert/strict";
import { test } from "node:test";

import { rows, signedIn } from "./harness.js";

test("signing in takes the right key, leads on to the page that was asked for, and ends", async (t) => {
  const { page, press } = await signedIn(t, "browser", "/experiment?id=e");
  assert.match(await page.getByRole("alert").textContent(), /no admin/);
  await page.getByLabel("key").fill("viewer");
  await press("Sign in");
  assert.deepEqual([await page.locator("h1").textContent(), await page.evaluate(() => document.cookie)], ["e", ""]);
  await press("Sign out");
  assert.equal(await page.locator("h1").textContent(), "Sign in");
});

test("an admin creates, pauses, resumes, adds, retires and concludes", async (t) => {
  const { server, page, errors, press } = await signedIn(t, "admin", "/");
  await page.getByRole("link", { name: "New experiment" }).click();
  await page.getByLabel("Experiment id").fill("e");
  const variant = (number, label) => page.getByRole("group", { name: `Variant ${number}` }).getByLabel(label, { exact: true });
  await variant(1, "Id").fill("plain");
  await variant(3, "Id").fill("bold");
  await variant(3, "Payload").fill('{"size": 3}');
  await press("Create");
  assert.match(await page.getByRole("alert").textContent(), /exists already/);
  await page.getByLabel("Experiment id").fill("made");
  await press("Create");
  const stored = () => server.call("GetExperiment", { experimentId: "made" });
  await press("Pause");
  assert.equal((await stored()).state, "STATE_PAUSED");
  await press("Resume");
  assert.equal((await stored()).state, "STATE_RUNNING");
  await page.getByText("Add a variant").click();
  await page.getByLabel("Id", { exact: true }).fill("loud");
  await press("Add");
  await press("Retire plain");
  await press("Conclude on loud");
  const { winner, variants } = await stored();
  assert.deepEqual([winner, variants, errors], [
    "loud",
    [{ id: "plain", retired: true }, { id: "bold", payload: { size: 3 }, retired: false }, { id: "loud", retired: false }],
    [],
  ]);
});

test("a viewer has no buttons, and is refused without them", async (t) => {
  const { server, page } = await signedIn(t, "viewer", "/experiment?id=e");
  assert.deepEqual(await page.getByRole("button").allTextContents(), ["Sign out"]);
  const statuses = await page.evaluate(() => {
    const body = new URLSearchParams({ token: document.querySelector("[name=token]").value, id: "e", verb: "pause", variants: "a" });
    return Promise.all(["/experiment", "/new"].map(async (path) => (await fetch(path, { method: "POST", body })).status));
  });
  assert.deepEqual([statuses, (await server.call("GetExperiment", { experimentId: "e" })).state], [[403, 403], "STATE_RUNNING"]);
});

test("markup in a description, a payload or a segment stays text", async (t) => {
  const { server, page, errors } = await signedIn(t, "admin");
  const markup = "<img id=injected src=x>&amp;";
  await server.create("x", { description: markup, variants: [{ id: "a", payload: markup }, { id: "b" }] });
  await server.call("Choose", { experimentId: "x", segment: [markup, `'"${markup}`] });
  await page.goto(`${server.url}/?q=${encodeURIComponent(markup)}`);
  for (const link of ["x", markup]) {
    assert.equal(await page.locator("#injected").count(), 0);
    await Promise.all([page.waitForEvent("load"), page.getByRole("link", { name: link, exact: true }).click()]);
    assert.equal(await page.getByText(markup).count(), 5);
  }
  assert.deepEqual([await page.locator("#injected").count(), errors], [0, []]);
});

test("the list puts first what needs a decision, pages, and is searched", async (t) => {
  const { server, page } = await signedIn(t, "viewer");
  await server.call("ImportCounts", { experimentId: "e", importId: "1", rows: rows([["a", 100, 2000], ["b", 200, 2000]]) });
  await Promise.all(Array.from({ length: 60 }, (_, n) => server.create(`new-${n}`)));
  await page.reload();
  assert.match(await page.getByRole("listitem").first().textContent(), /^e needs a decision/);
  await Promise.all([page.waitForEvent("load"), page.getByRole("link", { name: "Next" }).click()]);
  assert.equal(await page.getByRole("listitem").count(), 11);
  await page.getByRole("searchbox").fill("NEW-59");
  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
  assert.equal(await page.getByRole("listitem").count(), 1);
});

test("a page on a phone refreshes by itself, keeps its focus, and fits the screen", async (t) => {
  const { server, page, errors } = await signedIn(t, "admin", "/experiment?id=e", { viewport: { width: 360, height: 740 } });
  await page.getByRole("button", { name: "Retire b" }).focus();
  await server.call("ImportCounts", { experimentId: "e", importId: "1", rows: rows([["a", 100, 2000], ["b", 200, 2000]], { segment: ["de"] }) });
  await page.getByText('Stop and choose "b"').waitFor();
  const focused = await page.evaluate(() => document.activeElement.ariaLabel);
  const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
  assert.deepEqual([focused, overflow, await page.locator("figure svg").count(), errors], ["Retire b", 0, 4, []]);
});
