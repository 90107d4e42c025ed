"""The library under the aggregator, the devices and the simulator."""
