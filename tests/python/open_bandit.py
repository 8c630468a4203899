"""Evaluates each fixed item and an even split with obp, and prints the estimates as JSON.

The log is the file given, or else the sample of ZOZO's Open Bandit Dataset that comes with obp
(Saito, Aihara, Matsutani and Narita, 2020; CC BY 4.0).
"""

import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd

# obp imports these for its plots and its neural policies. Its estimators use NumPy alone.
for unused in ["torch", "matplotlib", "matplotlib.pyplot", "seaborn", "obp.policy"]:
    sys.modules[unused] = MagicMock(Tensor=type("Tensor", (), {}))

import obp
from obp.ope import DoublyRobust, SelfNormalizedInverseProbabilityWeighting

file = sys.argv[1] if sys.argv[1:] else Path(obp.__file__).parent / "dataset/obd/bts/all/all.csv"
log = pd.read_csv(file)
action, items = pd.factorize(log["item_id"], sort=True)
position, slots = pd.factorize(log["position"], sort=True)
clicks = log["click"].groupby([action, position]).mean().unstack()
model = clicks.T.fillna(log["click"].groupby(action).mean()).T.to_numpy()
shape = (len(log), len(items), len(slots))

policies = {f"always {item}": np.eye(len(items))[k] for k, item in enumerate(items)}
policies["even split"] = np.full(len(items), 1 / len(items))
estimators = {
    "selfNormalised": SelfNormalizedInverseProbabilityWeighting(),
    "doublyRobust": DoublyRobust(),
}
given = {
    "reward": log["click"].to_numpy(),
    "action": action,
    "position": position,
    "pscore": log["propensity_score"].to_numpy(),
    "estimated_rewards_by_reg_model": np.broadcast_to(model, shape),
}


def estimates(shares):
    action_dist = np.broadcast_to(shares[:, None], shape)
    return {
        name: estimator.estimate_policy_value(action_dist=action_dist, **given)
        for name, estimator in estimators.items()
    }


results = {name: estimates(shares) for name, shares in policies.items()}
print(json.dumps({"file": str(file), "policies": results}))
