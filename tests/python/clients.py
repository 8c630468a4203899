"""Calls the server at the URL given, which has the experiment "e". The JavaScript tests run this."""

import sys

import grpc
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

url = sys.argv[1]
sys.path.append("proto")
protos, services = grpc.protos_and_services("banditd/v1/decision_service.proto")
decisions = services.DecisionServiceStub(grpc.insecure_channel(url.removeprefix("http://")))
key = [("authorization", "Bearer server")]

choice = decisions.Choose(protos.ChooseRequest(experiment_id="e", unit_id="ada"), metadata=key)
assert choice.payload.string_value == choice.variant_id.upper()
reward = decisions.Reward(protos.RewardRequest(unit_id="ada", event="buy"), metadata=key)
assert reward.credits[0].outcome == protos.OUTCOME_RECORDED
refusal = decisions.Choose.future(protos.ChooseRequest(experiment_id="missing"), metadata=key)
assert refusal.code() == grpc.StatusCode.NOT_FOUND

api.set_provider(OFREPProvider(url, headers_factory=lambda: {"Authorization": "Bearer server"}))
flags = api.get_client()
details = flags.get_string_details("e", "default", EvaluationContext("bo"))
assert details.value == details.variant.upper()
assert details.flag_metadata["decisionId"]
assert flags.get_string_details("missing", "default").error_code.value == "FLAG_NOT_FOUND"
