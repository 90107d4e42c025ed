"""Proofs of how many models were published. Devices keep them, so a restored backup learns what it has forgotten."""

import hmac

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedmrl.wire.messages import Receipt


class Receipts:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key.private_bytes_raw()

    def issue(self, published: int) -> Receipt:
        seal = hmac.new(self._key, f"fedmrl/v1 published {published}".encode(), "sha256")
        return Receipt(published=published, seal=seal.hexdigest())

    def is_genuine(self, receipt: Receipt) -> bool:
        return hmac.compare_digest(receipt.seal, self.issue(receipt.published).seal)
