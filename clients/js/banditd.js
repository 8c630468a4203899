/** @import { Choice, Client, Credit, Options, Parcel } from "./types.js" */

const UNIT = "banditd.unit";
const OUTBOX = "banditd.outbox.";
const OUTBOX_KEEPS_MS = 864e5;
const RETRY_PAUSES_MS = [200, 1000, 5000];
const BATCH = 1000;

const randomId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("-");

/**
 * @param {Options} options
 * @returns {Client}
 */
export function createClient({ url, key, unitId, consent = true, timeout = 500, onError = console.warn }) {
  const inPage = typeof document !== "undefined";

  /**
   * Storage can be full or forbidden, and the page must work all the same.
   * @template T
   * @param {(storage: Storage) => T} use
   */
  function stored(use) {
    try {
      return inPage && consent ? use(localStorage) : undefined;
    } catch {
      return undefined;
    }
  }

  // On a server, one id for the process would make all visitors the same.
  let unit = unitId ?? (inPage ? (stored((storage) => storage.getItem(UNIT)) ?? randomId()) : "");
  const remember = () => unitId ?? stored((storage) => storage.setItem(UNIT, unit));
  remember();

  /**
   * In a page it is plain text with the key in the URL, which needs no preflight.
   * @param {string} method
   * @param {object} body
   */
  async function call(method, body) {
    const query = inPage ? `?key=${encodeURIComponent(key)}` : "";
    const response = await fetch(`${url.replace(/\/$/, "")}/banditd.v1.DecisionService/${method}${query}`, {
      method: "POST",
      headers: inPage ? {} : { authorization: `Bearer ${key}` },
      body: JSON.stringify(body),
      credentials: "omit",
      keepalive: method !== "BatchChoose",
      signal: AbortSignal.timeout(15000),
    });
    if (response.ok) return response.json();
    const { message = response.status } = await response.json().catch(() => ({}));
    throw Object.assign(new Error(`banditd: ${message}`), { final: response.status < 500 && response.status !== 429 });
  }

  /** @type {Set<Parcel>} */
  const outstanding = new Set();
  /** The last delivery for each unit. A conversion must not overtake its exposure. @type {Map<string, Promise<unknown>>} */
  const queues = new Map();

  /**
   * The server counts each once, so a retry is safe.
   * @param {Parcel} parcel
   * @returns {Promise<Credit[]>}
   */
  async function retry(parcel) {
    const forget = () => stored((storage) => storage.removeItem(OUTBOX + parcel.id));
    for (let attempt = 0; ; attempt++) {
      try {
        const { credits = [] } = await call(parcel.method, parcel.body);
        forget();
        return credits;
      } catch (error) {
        const final = error instanceof Error && "final" in error && error.final;
        if (final) forget();
        if (final || attempt === RETRY_PAUSES_MS.length) {
          onError(error);
          return [];
        }
        await new Promise((resolve) => setTimeout(resolve, RETRY_PAUSES_MS[attempt]));
      }
    }
  }

  /** @param {Parcel} parcel */
  function deliver(parcel) {
    stored((storage) => storage.setItem(OUTBOX + parcel.id, JSON.stringify(parcel)));
    outstanding.add(parcel);
    const done = (queues.get(parcel.unit)?.then(() => retry(parcel)) ?? retry(parcel)).finally(() => {
      outstanding.delete(parcel);
      if (queues.get(parcel.unit) === done) queues.delete(parcel.unit);
    });
    if (parcel.unit) queues.set(parcel.unit, done);
    return done;
  }

  let lastSent = 0;
  /** @type {(method: string, unit: string, body: object) => Promise<Credit[]>} */
  const send = (method, unit, body) =>
    deliver({ id: randomId(), time: (lastSent = Math.max(Date.now(), lastSent + 1)), method, unit, body });

  // What an earlier page could not deliver.
  stored((storage) => {
    const names = Object.keys(storage).filter((name) => name.startsWith(OUTBOX));
    /** @type {Parcel[]} */
    const parcels = names.map((name) => JSON.parse(storage[name]));
    for (const parcel of parcels.sort((a, b) => a.time - b.time)) {
      if (Date.now() - parcel.time < OUTBOX_KEEPS_MS) deliver(parcel);
      else storage.removeItem(OUTBOX + parcel.id);
    }
  });
  if (inPage) addEventListener("pagehide", () => outstanding.forEach((p) => call(p.method, p.body).catch(() => {})));

  /** @type {{ request: object, settle: (result: any) => void }[]} */
  const batch = [];
  async function flush() {
    const asked = batch.splice(0, BATCH);
    const reply = await call("BatchChoose", { requests: asked.map(({ request }) => request) }).catch(onError);
    asked.forEach(({ settle }, i) => settle(reply?.results?.[i]));
  }

  /** @type {Client["expose"]} */
  const expose = async (decisionId, unitId = unit) => void (await send("Expose", unitId, { decisionId }));

  return {
    get unitId() {
      return unit;
    },

    async choose(experimentId, fallback, { unitId = unit, defer = false, ...rest } = {}) {
      const forceVariantId = inPage ? new URLSearchParams(location.search).get(`banditd.${experimentId}`) : null;
      // Deferred, so that a choice that comes too late to show is never counted.
      const request = { experimentId, unitId, forceVariantId, ...rest, deferExposure: true };
      const { choice, error } = await new Promise((resolve) => {
        const timer = setTimeout(resolve, timeout, {});
        /** @param {object} result */
        const settle = (result = {}) => (clearTimeout(timer), resolve(result));
        if (batch.push({ request, settle }) % BATCH === 1) queueMicrotask(flush);
      });
      if (error) onError(new Error(`banditd: ${error.message}`));
      if (!choice) return { variant: fallback, reason: "FALLBACK", expose: async () => {} };
      const { variantId: variant, payload, decisionId, reason } = choice;
      const counts = reason === "REASON_SAMPLED" || reason === "REASON_STICKY";
      /** @type {Promise<void> | undefined} */
      let exposed;
      /** @type {Choice} */
      const chosen = { variant, payload, decisionId, reason, expose: async () => (counts ? (exposed ??= expose(decisionId, unitId)) : undefined) };
      if (!defer) chosen.expose();
      return chosen;
    },

    expose,

    track(event, { unitId = unit, rewardId = randomId(), ...rest } = {}) {
      return send("Reward", unitId, { event, rewardId, ...rest, ...(rest.decisionId ? {} : { unitId }) });
    },

    consent() {
      consent = true;
      remember();
    },

    reset() {
      unit = unitId ?? (inPage ? randomId() : "");
      remember();
    },
  };
}
