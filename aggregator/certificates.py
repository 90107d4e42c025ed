"""The federation's own certificate authority, which vouches for the broker and for each of its clients."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# A Raspberry Pi has no clock battery and may wake up in 1970. Access ends by revocation, never by date.
_FROM = datetime(1970, 1, 1, tzinfo=timezone.utc)
_UNTIL = datetime(2099, 12, 31, tzinfo=timezone.utc)
_PEM = serialization.Encoding.PEM


def key_to_pem(key: PrivateKeyTypes) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


@dataclass(frozen=True)
class Certified:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def serial(self) -> str:
        return f"{self.certificate.serial_number:x}"

    def public_pem(self) -> str:
        return self.certificate.public_bytes(_PEM).decode()

    def private_pem(self) -> str:
        return self.public_pem() + key_to_pem(self.key)


class Authority(Certified):
    @classmethod
    def create(cls, federation: str) -> "Authority":
        key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"fedmrl {federation}")
        signs_certificates_and_lists = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        builder = (
            _builder(name, name, key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates_and_lists, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        )
        return cls(builder.sign(key, hashes.SHA256()), key)

    @classmethod
    def from_pem(cls, pem: bytes) -> "Authority":
        key = serialization.load_pem_private_key(pem, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return cls(x509.load_pem_x509_certificate(pem), key)

    def certify_client(self, name: str) -> Certified:
        """Good for logging in only, so that no device can pose as the broker."""
        return self._certify(name, ExtendedKeyUsageOID.CLIENT_AUTH)

    def certify_broker(self) -> Certified:
        return self._certify("fedmrl broker", ExtendedKeyUsageOID.SERVER_AUTH)

    def revocation_list(self, serials: Iterable[str]) -> str:
        revoked = [x509.RevokedCertificateBuilder(int(serial, 16), _FROM).build() for serial in serials]
        builder = x509.CertificateRevocationListBuilder(self.certificate.subject, _FROM, _UNTIL, [], revoked)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(_PEM).decode()

    def _certify(self, name: str, purpose: x509.ObjectIdentifier) -> Certified:
        key = ec.generate_private_key(ec.SECP256R1())
        builder = (
            _builder(_name(name), self.certificate.subject, key)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
        )
        return Certified(builder.sign(self.key, hashes.SHA256()), key)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), _FROM, _UNTIL)
