"""An OpenFeature provider. A flag is an experiment, and its value is the variant's payload or id."""

from collections.abc import Mapping, Sequence
from typing import Any

from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode
from openfeature.flag_evaluation import FlagResolutionDetails, Reason
from openfeature.provider import AbstractProvider, Metadata
from openfeature.track import TrackingEventDetails

from .client import Client

REASONS = {
    "REASON_SAMPLED": Reason.SPLIT,
    "REASON_STICKY": Reason.SPLIT,
    "REASON_CONCLUDED": Reason.STATIC,
}


def _resolver(*kinds: type) -> Any:
    def resolve(
        self: "BanditdProvider",
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[Any]:
        return self._resolve(
            flag_key, default_value, evaluation_context or EvaluationContext(), kinds
        )

    return resolve


class BanditdProvider(AbstractProvider):
    """The targeting key is the unit. The context may have `segment`, `candidates`, `userAgent` and attributes."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client

    resolve_boolean_details = _resolver(bool)
    resolve_string_details = _resolver(str)
    resolve_integer_details = _resolver(int)
    resolve_float_details = _resolver(float)
    resolve_object_details = _resolver(dict, list)

    def get_metadata(self) -> Metadata:
        return Metadata(name="banditd")

    def shutdown(self) -> None:
        self._client.flush()

    def track(
        self,
        tracking_event_name: str,
        evaluation_context: EvaluationContext | None = None,
        tracking_event_details: TrackingEventDetails | None = None,
    ) -> None:
        """The details may have `rewardId` and `experimentId`."""
        details = tracking_event_details or TrackingEventDetails()
        extra: Mapping[str, Any] = details.attributes
        self._client.track(
            tracking_event_name,
            unit_id=evaluation_context.targeting_key if evaluation_context else None,
            value=details.value,
            reward_id=extra.get("rewardId"),
            experiment_id=extra.get("experimentId"),
        )

    def _resolve(
        self, flag: str, default: Any, context: EvaluationContext, kinds: Sequence[type]
    ) -> FlagResolutionDetails[Any]:
        fields: dict[str, Any] = dict(context.attributes)
        choice = self._client.choose(
            flag,
            "",
            defer=True,
            unit_id=context.targeting_key,
            segment=fields.pop("segment", None),
            candidates=fields.pop("candidates", None),
            user_agent=fields.pop("userAgent", None),
            attributes={
                name: own for name, own in fields.items() if isinstance(own, str | int | float)
            },
        )
        value = choice.variant if choice.payload is None else choice.payload
        # JSON has one kind of number.
        if type(value) in (int, float) and (float in kinds or (int in kinds and value % 1 == 0)):
            value = kinds[0](value)
        if choice.decision_id is None or type(value) not in kinds:
            code = ErrorCode.TYPE_MISMATCH if choice.decision_id else ErrorCode.GENERAL
            return FlagResolutionDetails(default, reason=Reason.ERROR, error_code=code)
        self._client.expose(choice.decision_id, unit_id=context.targeting_key)
        reason = REASONS.get(choice.reason, Reason.DEFAULT)
        metadata = {"decisionId": choice.decision_id}
        return FlagResolutionDetails(
            value, reason=reason, variant=choice.variant, flag_metadata=metadata
        )
