"""A device that takes part in a federation."""

from typing import TYPE_CHECKING

from fedmrl.lazy import on_first_use

if TYPE_CHECKING:
    from edge_client.client import run_client
    from edge_client.options import DeviceOptions

__all__ = ["DeviceOptions", "run_client"]
__getattr__ = on_first_use(__name__, {"DeviceOptions": "options", "run_client": "client"})
