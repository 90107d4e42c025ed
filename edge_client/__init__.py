"""A device that takes part in a federation."""

from typing import TYPE_CHECKING

from fedmrl.lazy import on_first_use

if TYPE_CHECKING:
    from edge_client.client import run_client
    from edge_client.options import DeviceOptions
    from edge_client.workshop import load_device

__all__ = ["DeviceOptions", "load_device", "run_client"]
__getattr__ = on_first_use(__name__, {"DeviceOptions": "options", "load_device": "workshop", "run_client": "client"})
