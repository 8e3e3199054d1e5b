"""The secrets of one launch. They travel in Spark's tasks, and then down a pipe to the worker."""

import base64
import hmac
import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from sparktf.store.location import Location
from sparktf.store.sealed import changed_error

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

_SIGNATURE_BYTES = 32


@dataclass(frozen=True, repr=False)
class Key:
    secret: bytes
    credentials: str  # for TLS: a certificate and its private key, as PEM

    @classmethod
    def new(cls) -> "Key":
        return cls(secrets.token_bytes(32), _new_credentials())

    def signature(self, name: str, content: bytes) -> bytes:
        """Signs a file's content and its name, so that one file cannot stand in for another."""
        signature = hmac.new(self.secret, name.encode() + b"\0", "sha256")
        signature.update(content)
        return signature.digest()

    def has_signed(self, name: str, content: bytes, signature: bytes) -> bool:
        return hmac.compare_digest(signature, self.signature(name, content))

    def write(self, file: Location, content: bytes) -> None:
        file.write(self.signature(file.path, content) + content)

    def read(self, file: Location) -> bytes:
        signed = file.read()
        signature, content = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
        if not self.has_signed(file.path, content, signature):
            raise changed_error(file)
        return content

    def write_secret(self, file: Location, secret: str) -> None:
        """Writes `secret` encrypted, so that no other reader of the store can see it."""
        file.write(self._cipher(file).encrypt(secret.encode()))

    def read_secret(self, file: Location) -> str:
        from cryptography.fernet import InvalidToken

        try:
            return self._cipher(file).decrypt(file.read()).decode()
        except InvalidToken:
            raise changed_error(file) from None

    def _cipher(self, file: Location) -> "Fernet":
        from cryptography.fernet import Fernet

        return Fernet(base64.urlsafe_b64encode(self.signature(f"cipher for {file.path}", b"")))


def _new_credentials() -> str:
    """Makes a self-signed certificate and its private key, as PEM.

    Every worker shows this one certificate, and trusts no other.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    private = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "sparktf worker")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(private.public_key())
        .serial_number(x509.random_serial_number())
        # It dies with its fit. Dates could only shut out a long fit, or a host with a wrong clock.
        .not_valid_before(datetime(1970, 1, 1))
        .not_valid_after(datetime(9999, 12, 31))
        .sign(private, hashes.SHA256())
    )
    pem, unencrypted = serialization.Encoding.PEM, serialization.NoEncryption()
    key = private.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted)
    return (certificate.public_bytes(pem) + key).decode()
