"""The Python client of the banditd bandit server."""

import pkgutil

from .async_client import AsyncClient
from .client import Client
from .messages import BanditdError, Choice, Credit

__all__ = ["AsyncClient", "BanditdError", "Choice", "Client", "Credit"]

# Stubs that were compiled from the protos are the package `banditd.v1`, which this one must not hide.
__path__ = pkgutil.extend_path(__path__, __name__)
