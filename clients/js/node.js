/** @import { Call, Client, Options } from "./types.js" */

// The client as Node imports it: the calls of all visitors that wait at the same time go in one request.

import { createClient as createPlainClient } from "./banditd.js";

// So many stay within the server's limits on a batch's payloads and candidates.
const BATCH = 100;
// Further calls gather until one of these requests is answered.
const REQUESTS_AT_ONCE = 2;
// gRPC's codes for an exhausted resource, an internal error, and a server that is unavailable.
const PASSING_CODES = [8, 13, 14];

/**
 * Gives the result of one item of the batch `method`. One that has waited `patience` ms is not sent.
 * @type {(call: Call, method: string, patience: number) => (body: string) => Promise<any>}
 */
function batcher(call, method, patience) {
  /** @type {{ body: string, time: number, settle: (result: any) => void }[]} */
  const waiting = [];
  let senders = 0;

  function dropLate() {
    while (waiting.length && performance.now() - waiting[0].time > patience) waiting.shift()?.settle({});
    return waiting.length;
  }

  async function sendAll() {
    while (dropLate()) {
      const batch = waiting.splice(0, BATCH);
      const reply = call(method, `{"requests":[${batch.map(({ body }) => body)}]}`);
      batch.forEach(({ settle }, i) => settle(reply.then(({ results }) => results[i])));
      await reply.catch(() => {});
    }
    senders--;
  }

  return (body) =>
    new Promise((settle) => {
      dropLate();
      waiting.push({ body, time: performance.now(), settle });
      if (senders < REQUESTS_AT_ONCE) {
        senders++;
        queueMicrotask(sendAll);
      }
    });
}

/** @type {(call: Call, timeout: number) => Call} */
function batching(call, timeout) {
  const choose = batcher(call, "BatchChoose", timeout);
  // The plain client retries these.
  const [expose, reward] = ["BatchExpose", "BatchReward"].map((method) => batcher(call, method, 15000));
  return async (method, body) => {
    if (method === "BatchChoose") {
      /** @type {object[]} */
      const requests = JSON.parse(body).requests;
      return { results: await Promise.all(requests.map((request) => choose(JSON.stringify(request)))) };
    }
    if (method !== "Expose" && method !== "Reward") return call(method, body);
    const { error, exposure, reward: credited } = await (method === "Expose" ? expose : reward)(body);
    if (exposure ?? credited) return exposure ?? credited;
    throw Object.assign(new Error(`banditd: ${error?.message ?? "the server does not answer"}`), { final: error && !PASSING_CODES.includes(error.code) });
  };
}

/** @type {(options: Options) => Client} */
export const createClient = (options) => createPlainClient(options, (call) => batching(call, options?.timeout ?? 500));
