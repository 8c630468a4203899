"""What goes to the server, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict
from uuid import UUID

Id = str | int | UUID
Json = dict[str, Any]


class Visit(TypedDict, total=False):
    """Who a choice is for."""

    unit_id: Id | None
    segment: Sequence[Id] | None
    attributes: Mapping[str, Id | float | bool | None] | None
    #: The visitor's, so that crawlers go uncounted.
    user_agent: str | None
    #: Serves this variant, uncounted.
    force_variant_id: str | None


class Target(TypedDict, total=False):
    """Whom an order is credited to: a visitor, or one choice."""

    unit_id: Id | None
    decision_id: str | None
    experiment_id: str | None


@dataclass(frozen=True)
class Choice:
    variant: str
    #: The server's reason, or "FALLBACK" if it gave no answer in time.
    reason: str = "FALLBACK"
    payload: Any = None
    decision_id: str | None = None


@dataclass(frozen=True)
class Credit:
    experiment_id: str
    variant_id: str
    #: Empty for the goal.
    metric_id: str
    outcome: str


class BanditdError(Exception):
    """A failure, as `on_error` hears of it."""

    def __init__(self, message: str, *, is_final: bool = False) -> None:
        super().__init__(message)
        #: Whether the server has refused the call, so that a retry would be of no use.
        self.is_final = is_final


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def request(**fields: Any) -> Json:
    """Drops the fields that are None, and turns each id into text."""
    body: Json = {}
    for name, value in fields.items():
        if value is None:
            continue
        if name in ("segment", "candidates"):
            value = [value] if isinstance(value, str) else [str(part) for part in value]
        elif name == "attributes":
            value = {str(key): _text(own) for key, own in value.items() if own is not None}
        elif isinstance(value, datetime):
            value = value.astimezone(UTC).isoformat()
        elif name == "value":
            value = float(value)
        elif name.endswith("_id"):
            value = str(value)
        body[name] = value
    return body


def credits(answer: Json) -> list[Credit]:
    return [
        Credit(own["experimentId"], own["variantId"], own["metricId"], own["outcome"])
        for own in answer.get("credits", [])
    ]
