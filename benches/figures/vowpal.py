"""Prints the regret of Vowpal Wabbit's best setting in a scenario with attributes.

It meets the same world as banditd, and learns at the same refreshes. Every setting plays one run,
the best few play more, and the winner is then measured on runs that played no part in picking it.
"""

import json
import random
import statistics
import sys
import tomllib
from pathlib import Path
from typing import Any

import vowpalwabbit

EXPLORERS = [
    "--epsilon 0.05",
    "--epsilon 0.2",
    "--squarecb --gamma_scale 3",
    "--squarecb --gamma_scale 10",
    "--softmax --lambda 100",
    "--bag 4",
    "--cover 3",
    "--regcbopt --mellowness 0.001",
]
LEARNERS = ["-l 0.007", "-l 0.05"]
FINALISTS, RUNS_OF_FINALISTS, RUNS_OF_WINNER = 4, 3, 8


def visitor(world: dict[str, Any], rng: random.Random) -> tuple[str, list[float]]:
    """Their features, and each variant's true rate for them."""
    own = {a["id"]: rng.choices(a["values"], a.get("shares"))[0] for a in world["attributes"]}
    rates = [variant["rate"] for variant in world["variants"]]
    for effect in world.get("effects", []):
        if effect["when"].items() <= own.items():
            rates = [rate * factor for rate, factor in zip(rates, effect["factors"], strict=True)]
    return "shared |u " + " ".join(f"{name}={value}" for name, value in own.items()), rates


def play(world: dict[str, Any], setting: str, seed: int) -> float:
    learner = vowpalwabbit.Workspace(f"--cb_explore_adf --quiet --random_seed {seed} {setting}")
    arrivals, draws = random.Random(seed), random.Random(-seed)
    actions = [f"|a {variant['id']}" for variant in world["variants"]]
    per_refresh = round(world["visitors_per_hour"] * world["refresh_minutes"] / 60)
    regret = 0.0
    for _ in range(round(world["days"] * 24 * 60 / world["refresh_minutes"])):
        lessons = []
        for _ in range(per_refresh):
            features, rates = visitor(world, arrivals)
            lines = [features, *actions]
            shares = learner.predict(lines)
            shown = draws.choices(range(len(rates)), shares)[0]
            regret += max(rates) - rates[shown]
            lines[shown + 1] = (
                f"0:{-int(arrivals.random() < rates[shown])}:{shares[shown]} {actions[shown]}"
            )
            lessons.append(lines)
        for lines in lessons:
            learner.learn(lines)
    learner.finish()
    return regret


def main() -> None:
    world = tomllib.loads(Path(sys.argv[1]).read_text())
    has_pairs = any(len(effect["when"]) > 1 for effect in world.get("effects", []))
    terms = "-q ua --cubic uua" if has_pairs else "-q ua"
    settings = [f"{explorer} {learner} {terms}" for explorer in EXPLORERS for learner in LEARNERS]
    regrets = {setting: [play(world, setting, 1)] for setting in settings}
    finalists = sorted(settings, key=lambda setting: regrets[setting])[:FINALISTS]
    for setting in finalists:
        regrets[setting] += [play(world, setting, 2 + run) for run in range(RUNS_OF_FINALISTS)]
    winner = min(finalists, key=lambda setting: statistics.mean(regrets[setting]))
    regret = statistics.mean(play(world, winner, 100 + run) for run in range(RUNS_OF_WINNER))
    print(json.dumps({"setting": winner, "regret": regret, "tried": regrets}))


if __name__ == "__main__":
    main()
