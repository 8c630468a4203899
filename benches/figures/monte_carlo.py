"""Prints the seconds that win probability and expected loss take by 100,000 draws of each belief."""

import json
import statistics
import sys
import timeit

import numpy as np

alphas, betas = np.array(json.loads(sys.argv[1])).T
generator = np.random.default_rng(1)


def estimate() -> tuple[np.ndarray, np.ndarray]:
    draws = generator.beta(alphas, betas, size=(100_000, len(alphas)))
    wins = np.bincount(draws.argmax(axis=1), minlength=len(alphas)) / len(draws)
    return wins, draws.max(axis=1).mean() - draws.mean(axis=0)


print(statistics.median(timeit.repeat(estimate, number=1, repeat=7)))
