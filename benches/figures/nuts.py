"""Fits the model of `banditd bids` by NUTS, and prints its seconds and each keyword's mean rate.

Its input is that command's JSON. As there, the keywords' rates are integrated out, and those
that were estimated alone stay out of the fit.
"""

import json
import sys
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import expit, logit
from numpyro.infer import MCMC, NUTS

numpyro.enable_x64()
keywords = json.loads(Path(sys.argv[1]).read_text())["keywords"]
clicks, conversions = (np.array([k[name] for k in keywords]) for name in ("clicks", "conversions"))
alone = np.array(["alone" in k["note"] for k in keywords])
paths = np.array([k["path"] for k in keywords])
campaign = np.unique(paths[:, 0], return_inverse=True)[1]
group = np.unique(paths[:, 1], return_inverse=True)[1]
seen = (clicks > 0) & ~alone
weights = np.minimum(100 / clicks[seen], 1)
centre = logit((weights @ conversions[seen] + 0.5) / (weights @ clicks[seen] + 1))


def effects(name: str, members: np.ndarray) -> jax.Array:
    spread = numpyro.sample(f"{name} spread", dist.LogNormal(np.log(0.3), 0.8))
    return spread * numpyro.sample(name, dist.Normal().expand([members.max() + 1]))[members]


def model() -> None:
    root = numpyro.sample("root", dist.Normal(centre, 2))
    mean = expit(root + effects("campaign", campaign) + effects("group", group))
    shape = numpyro.sample("keyword spread", dist.LogNormal(np.log(0.5), 0.8)) ** -2
    alpha, beta = shape / (1 - mean), shape / mean
    likelihood = dist.BetaBinomial(alpha[seen], beta[seen], clicks[seen])
    numpyro.sample("conversions", likelihood, obs=conversions[seen])
    numpyro.deterministic("rate", (alpha + conversions) / (alpha + beta + clicks))


began = time.perf_counter()
chain = MCMC(NUTS(model), num_warmup=1000, num_samples=1000, progress_bar=False)
chain.run(jax.random.key(1))
rates = np.where(alone, (conversions + 1) / (clicks + 2), chain.get_samples()["rate"].mean(axis=0))
print(json.dumps({"seconds": time.perf_counter() - began, "rates": rates.tolist()}))
