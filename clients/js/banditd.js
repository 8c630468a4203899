/** @import { Answer, Call, Clean, Client, Credit, Options, Parcel, Question } from "./types.js" */

const UNIT = "banditd.unit";
const OUTBOX = "banditd.outbox.";
const FORCED = "banditd.";
const KEEP_MS = 864e5;
const MOST_KEPT = 10000;
// After these, the caller is answered, and the retries go on.
const PAUSES_MS = [200, 1000, 5000];
const CONSENT_WAIT_MS = 2000;
const BATCH = 1000;

const randomId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("-");

/** @type {Clean} */
const clean = (options, isText) => /** @type {any} */ (Object.fromEntries(
  Object.entries(options ?? {})
    .filter(([, value]) => (value ?? null) !== null)
    .map(([name, value]) => [name, /^(segment|candidates)$/.test(name) ? [value].flat().map(String) : isText || /Id$/.test(name) ? String(value) : name === "attributes" ? clean(value, true) : value]),
));

/** @type {(ms: number, promise: Promise<any>) => Promise<any>} */
const within = (ms, promise) =>
  new Promise((resolve) => {
    const timer = setTimeout(resolve, ms);
    promise.then((value) => (clearTimeout(timer), resolve(value)));
  });

/** @type {(options: Options, wrap?: (call: Call) => Call) => Client} */
export function createClient(options, wrap = (/** @type {Call} */ call) => call) {
  const { url = "", key = "", unitId, timeout = 500, onError = console.warn } = clean(options);
  let consent = options?.consent ?? true;
  const inPage = typeof document !== "undefined";

  /** @param {unknown} error */
  function report(error) {
    try {
      onError(typeof error === "string" ? new Error(`banditd: ${error}`) : error);
    } catch {
      // No call may reject.
    }
  }

  /** @type {<T>(use: (storage: Storage) => T) => T | undefined} */
  function stored(use) {
    try {
      return inPage && consent ? use(localStorage) : undefined;
    } catch {
      return undefined;
    }
  }

  // A server has many visitors.
  let unit = unitId ?? (inPage ? randomId() : "");
  const remember = () => unitId ?? stored((storage) => storage.setItem(UNIT, unit));

  const forced = new Map(
    [...new URLSearchParams(inPage ? location.search : "")]
      .filter(([name, variant]) => name.startsWith(FORCED) && variant)
      .map(([name, variant]) => [name.slice(FORCED.length), variant]),
  );

  const shown = inPage && /** @type {any} */ (document).prerendering
    ? new Promise((resolve) => document.addEventListener("prerenderingchange", resolve))
    : undefined;

  const call = wrap(async (method, body) => {
    // The key in the URL needs no preflight.
    const query = inPage ? `?key=${encodeURIComponent(key)}` : "";
    const response = await fetch(`${url.replace(/\/$/, "")}/banditd.v1.DecisionService/${method}${query}`, {
      method: "POST",
      body,
      signal: AbortSignal.timeout(15000),
      ...(inPage ? { credentials: "omit", keepalive: method !== "BatchChoose" } : { headers: { authorization: `Bearer ${key}` } }),
    });
    if (response.ok) return response.json();
    // An error without a code is a proxy's, and may pass.
    const { code, message = response.status } = await response.json().catch(() => ({}));
    const final = typeof code === "string" && response.status < 500 && response.status !== 429;
    throw Object.assign(new Error(`banditd: ${message}`), { final });
  });

  /** @type {Set<Parcel>} */
  const outstanding = new Set();

  /** @type {() => Parcel[]} */
  const outbox = () =>
    stored((storage) =>
      Object.keys(storage)
        .filter((name) => name.startsWith(OUTBOX))
        .flatMap((name) => {
          try {
            const parcel = JSON.parse(storage[name]);
            if (name === OUTBOX + parcel.id && parcel.body && Date.now() - parcel.time < KEEP_MS) return parcel;
          } catch {
            // It is dropped below.
          }
          storage.removeItem(name);
          return [];
        })
        .sort((a, b) => a.time - b.time),
    ) ?? [];

  /** @param {Parcel} parcel */
  const save = (parcel) => stored((storage) => storage.setItem(OUTBOX + parcel.id, JSON.stringify(parcel)));

  /**
   * A conversion takes undelivered exposures along, so that it cannot overtake them.
   * @param {Parcel} parcel
   */
  async function post({ method, unit, time, body }) {
    const earlier = method === "Reward" ? [...outstanding, ...outbox()] : [];
    const exposures = earlier.filter((other) => other.method === "Expose" && unit && other.unit === unit && other.time <= time);
    const pendingExposures = [...new Set(exposures.map((other) => String(other.body.decisionId)))].slice(-100);
    return call(method, JSON.stringify(exposures.length ? { ...body, pendingExposures } : body));
  }

  /**
   * The server counts each once, so a retry is safe.
   * @type {(parcel: Parcel) => Promise<Credit[]>}
   */
  function deliver(parcel) {
    return new Promise((answer) => {
      const retry = async () => {
        for (let attempt = 0; outstanding.has(parcel); attempt++) {
          try {
            return answer((await post(parcel)).credits ?? []);
          } catch (error) {
            const final = /** @type {any} */ (error)?.final || Date.now() - parcel.time > KEEP_MS;
            if (final || attempt === PAUSES_MS.length) report(error);
            if (final) return;
          }
          if (attempt === PAUSES_MS.length) answer([]);
          await new Promise((resolve) => {
            const timer = setTimeout(resolve, PAUSES_MS[attempt] ?? 5000 + Math.random() * 10000);
            // It must not keep Node from exiting.
            if (attempt >= PAUSES_MS.length) /** @type {any} */ (timer).unref?.();
          });
        }
      };
      outstanding.add(parcel);
      retry().then(() => {
        outstanding.delete(parcel);
        stored((storage) => storage.removeItem(OUTBOX + parcel.id));
        answer([]);
      });
      if (outstanding.size > MOST_KEPT) {
        const [oldest] = outstanding;
        outstanding.delete(oldest);
        report("too many calls are undelivered");
      }
    });
  }

  let lastSent = 0;
  /** @type {(method: string, unit: string, body: Parcel["body"]) => Promise<Credit[]>} */
  async function send(method, unit, body) {
    if (shown) await shown;
    const parcel = { id: randomId(), time: (lastSent = Math.max(Date.now(), lastSent + 0.001)), method, unit, body };
    save(parcel);
    return deliver(parcel);
  }

  function resume() {
    unit = unitId ?? (stored((storage) => storage.getItem(UNIT)) || unit);
    remember();
    const earlier = outbox();
    outstanding.forEach(save);
    earlier.forEach(deliver);
  }
  resume();

  /** @type {Set<() => void>} */
  const held = new Set();
  const release = () => held.forEach((go) => go());

  async function flush() {
    const posts = [...outstanding].map((parcel) => post(parcel).catch(report));
    release();
    await Promise.all(posts);
  }
  if (inPage) {
    addEventListener("online", flush);
    addEventListener("pagehide", flush);
  }

  /** @type {{ body: string, settle: (result: any) => void }[]} */
  const batch = [];
  async function sendBatch() {
    const asked = batch.splice(0, BATCH);
    const reply = await call("BatchChoose", `{"requests":[${asked.map(({ body }) => body)}]}`).catch(report);
    asked.forEach(({ settle }, i) => settle(reply?.results?.[i] ?? {}));
  }

  /**
   * It is deferred, so that a late choice is never counted.
   * @type {(request: Question) => Promise<Answer[]>}
   */
  async function ask(request) {
    const answer = new Promise((settle) => {
      const body = JSON.stringify({ ...request, deferExposure: true });
      if (request.count) settle(call("Rank", body));
      else if (batch.push({ body, settle }) % BATCH === 1) queueMicrotask(sendBatch);
    });
    const result = await within(timeout, answer.catch((error) => ({ error })));
    if (!result || result.error) report(result?.error.message ?? `no choice came within ${timeout} ms`);
    return result?.choice ? [result.choice] : (result?.items ?? []);
  }

  /** @type {Client["expose"]} */
  const expose = async (decisionId, unitId) => void (await send("Expose", String(unitId ?? unit), { decisionId }));

  /**
   * Before consent the visitor is unknown, so the exposure waits.
   * @type {(request: Question, choice: Answer, slot: number) => Promise<void>}
   */
  const exposeOnConsent = (request, choice, slot) =>
    new Promise((done) => {
      const go = async () => {
        if (!held.delete(go)) return;
        const own = request.unitId === unit ? choice : (await ask({ ...request, unitId: unit }))[slot];
        done(own?.variantId === choice.variantId ? expose(own.decisionId) : undefined);
      };
      held.add(go);
      if (consent) go();
      else setTimeout(go, CONSENT_WAIT_MS);
    });

  /** @type {Client["rank"]} */
  async function decide(experimentId, fallbacks, options) {
    const { unitId: given, defer, waitUntil, visibleCount = defer ? 0 : Infinity, ...rest } = clean(options);
    const request = { experimentId: String(experimentId), unitId: given ?? unit, forceVariantId: forced.get(String(experimentId)), ...rest };
    const isStranger = inPage && !consent && unitId === undefined && given === undefined;
    const chosen = (await ask(request)).map((choice, slot) => {
      const { variantId: variant, payload, decisionId, reason } = choice;
      if (inPage && !slot && reason === "REASON_FORCED") forced.set(request.experimentId, variant);
      const counts = reason === "REASON_SAMPLED" || reason === "REASON_STICKY" || choice.forHoldout;
      /** @type {Promise<void> | undefined} */
      let exposed;
      const count = () => (isStranger ? exposeOnConsent(request, choice, slot) : expose(decisionId, request.unitId));
      return { variant, payload, decisionId, reason, expose: async () => (counts ? (exposed ??= count()) : undefined) };
    });
    const counted = Promise.all(chosen.slice(0, visibleCount).map((choice) => choice.expose()));
    if (waitUntil) waitUntil(counted);
    else if (!inPage) await within(timeout, counted);
    return chosen.length ? chosen : fallbacks.slice(0, rest.count).map((variant) => ({ variant, reason: "FALLBACK", expose: async () => {} }));
  }

  return {
    get unitId() {
      return unit;
    },

    choose: async (experimentId, fallback, options) => (await decide(experimentId, [fallback], options))[0],

    rank: (experimentId, candidates, options) => decide(experimentId, candidates, { candidates, count: 5, ...clean(options) }),

    expose,

    async track(event, options) {
      const { unitId = unit, rewardId = randomId(), ...rest } = clean(options);
      release();
      if (!rest.decisionId && forced.has(rest.experimentId ?? "")) return [];
      const skip = forced.size ? { skipExperimentIds: [...forced.keys()].slice(-100) } : {};
      return send("Reward", unitId, { event, rewardId, ...rest, ...(rest.decisionId ? {} : { unitId, ...skip }) });
    },

    refund: (rewardId, options) => send("Refund", "", clean({ rewardId, ...options })),

    async linkUnits(unitId, aliasId) {
      await send("LinkUnits", "", clean({ unitId, aliasId: aliasId ?? unit }));
    },

    flush,

    consent() {
      if (consent) return;
      consent = true;
      resume();
      release();
    },

    reset() {
      release();
      unit = unitId ?? (inPage ? randomId() : "");
      remember();
    },
  };
}
