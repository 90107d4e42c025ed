"""The federation as Prometheus metrics. No label holds a device's text, and none grows with the fleet."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aggregator.federation import Federation
from aggregator.records import DeviceState


class _FederationCollector(Collector):
    def __init__(self, federation: Federation) -> None:
        self._federation = federation

    def collect(self) -> Iterator[Metric]:
        status, last = self._federation.status(), self._federation.history(last=1)
        awaited = len(status.current.waiting_for) if status.current else 0
        spent = status.privacy.epsilon if status.privacy else None
        for name, meaning, value in [
            ("rounds_finished", "Finished rounds.", status.round),
            ("rounds_planned", "Planned rounds.", status.rounds),
            ("paused", "1 while the operator has paused.", status.paused),
            ("broker_connected", "1 while the aggregator is connected to its broker.", status.broker_connected),
            ("awaited_devices", "Devices that the open round waits for.", awaited),
            ("accuracy_percent", "Mean validation accuracy in the last round.", status.accuracy),
            ("epsilon_spent", "What is spent of the privacy budget.", spent),
            ("round_duration_seconds", "How long the last round took.", last[0].seconds if last else None),
            ("round_closed_timestamp_seconds", "When the last round closed.", last[0].closed_at if last else None),
        ]:
            if value is not None:
                yield GaugeMetricFamily(f"fedmrl_{name}", meaning, value)
        states = {state.value: status.states.get(state, 0) for state in DeviceState}
        traffic = {"up": status.bytes_up, "down": status.bytes_down}
        yield _labelled(GaugeMetricFamily, "devices", "Devices by state.", "state", states)
        yield _labelled(CounterMetricFamily, "model_bytes", "Updates and models, as encoded.", "direction", traffic)
        yield _labelled(CounterMetricFamily, "dropped_packets", "Packets of no effect.", "reason", status.dropped)


def _labelled(
    kind: type[GaugeMetricFamily | CounterMetricFamily], name: str, meaning: str, label: str, values: dict[str, int]
) -> Metric:
    family = kind(f"fedmrl_{name}", meaning, labels=[label])
    for text, value in values.items():
        family.add_metric([text], value)
    return family


def registry_for(federation: Federation) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_FederationCollector(federation))
    ProcessCollector(registry=registry)
    return registry
