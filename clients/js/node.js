/** @import { Call, Client, Options } from "./types.js" */

// The client as Node imports it: the calls of all visitors that wait at the same time go in one request.

import { createClient as createPlainClient } from "./banditd.js";

const BATCH = 500;
// Further calls gather until one of these requests is answered.
const REQUESTS_AT_ONCE = 2;
// gRPC's codes for an exhausted resource, an internal error, and a server that is unavailable.
const PASSING_CODES = [8, 13, 14];

/**
 * Gives the result of one item of the batch `method`.
 * @type {(call: Call, method: string) => (body: string) => Promise<any>}
 */
function batcher(call, method) {
  /** @type {{ body: string, settle: (result: Promise<any>) => void }[]} */
  const waiting = [];
  let senders = 0;

  async function sendAll() {
    while (waiting.length) {
      const batch = waiting.splice(0, BATCH);
      const reply = call(method, `{"requests":[${batch.map(({ body }) => body)}]}`);
      batch.forEach(({ settle }, i) => settle(reply.then(({ results }) => results[i])));
      await reply.catch(() => {});
    }
    senders--;
  }

  return (body) =>
    new Promise((settle) => {
      waiting.push({ body, settle });
      if (senders < REQUESTS_AT_ONCE) {
        senders++;
        queueMicrotask(sendAll);
      }
    });
}

/** @type {(call: Call) => Call} */
function batching(call) {
  const [choose, expose, reward] = ["BatchChoose", "BatchExpose", "BatchReward"].map((method) => batcher(call, method));
  return async (method, body) => {
    if (method === "BatchChoose") {
      /** @type {object[]} */
      const requests = JSON.parse(body).requests;
      return { results: await Promise.all(requests.map((request) => choose(JSON.stringify(request)))) };
    }
    if (method !== "Expose" && method !== "Reward") return call(method, body);
    const { error, exposure, reward: credited } = await (method === "Expose" ? expose : reward)(body);
    if (error) throw Object.assign(new Error(`banditd: ${error.message}`), { final: !PASSING_CODES.includes(error.code) });
    return exposure ?? credited;
  };
}

/** @type {(options: Options) => Client} */
export const createClient = (options) => createPlainClient(options, batching);
