"""The Python client of the banditd bandit server."""

from .async_client import AsyncClient
from .client import Client
from .messages import BanditdError, Choice, Credit

__all__ = ["AsyncClient", "BanditdError", "Choice", "Client", "Credit"]
