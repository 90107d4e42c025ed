"""A plain MQTT client, for tests that look at a broker directly."""

import secrets

from paho.mqtt import client as mqtt

from benchmarks.fleet.rig import wait_for
from fedmrl.wire.access import Address


class Client:
    def __init__(self, access, client_id=None, clean_session=True, will=None):
        self.heard, self.admitted, self.closed, self._subscribed = [], False, False, []
        self.paho = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            client_id or secrets.token_hex(8),
            clean_session,
            reconnect_on_failure=False,
        )
        self.paho.username_pw_set(access.login.username, access.login.password)
        if context := access.tls_context():
            self.paho.tls_set_context(context)
        if will:
            self.paho.will_set(will, b"will")
        self.paho.on_connect = lambda _client, _data, _flags, code, _more: setattr(
            self, "admitted", not code.is_failure
        )
        self.paho.on_disconnect = lambda *_: setattr(self, "closed", True)
        self.paho.on_subscribe = lambda _client, _data, number, *_: self._subscribed.append(number)
        self.paho.on_message = lambda _client, _data, message: self.heard.append(
            (message.topic, bytes(message.payload))
        )
        try:
            self.paho.connect(*Address.parse(access.url)[:2])
        except OSError:
            self.closed = True
            return
        self.paho.loop_start()
        wait_for(lambda: self.admitted or self.closed, pause=0.005)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.paho.disconnect()
        self.paho.loop_stop()

    def listen(self, topic):
        _, number = self.paho.subscribe(topic, qos=1)
        wait_for(lambda: number in self._subscribed, pause=0.005)

    def say(self, topic, payload):
        wait_for(self.paho.publish(topic, payload, qos=1).is_published, pause=0.005)
