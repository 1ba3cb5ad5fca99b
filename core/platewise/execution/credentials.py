"""Temporary TLS credentials, with which the processes of one cluster authenticate each other."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Security

_MAX_CLOCK_SKEW = timedelta(days=1)
_VALIDITY = timedelta(days=365)


def generate_pem() -> str:
    """Return a new private key and its self-signed certificate in PEM format.

    ``Security.temporary`` is not used, because its RSA key is slow to generate and to load.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=platewise")
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _MAX_CLOCK_SKEW,
        not_valid_after=now + _VALIDITY,
    ).sign(key, SHA256())
    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return (key_pem + certificate.public_bytes(Encoding.PEM)).decode()


@contextmanager
def create_pem_file(directory: Path) -> Iterator[str]:
    """Yield the path of a temporary file of mode 0600 that contains the result of `generate_pem`."""
    with tempfile.NamedTemporaryFile("w", prefix=".platewise-", suffix=".pem", dir=directory) as file:
        file.write(generate_pem())
        file.flush()
        yield file.name


def build_security(pem: str) -> Security:
    """Return dask's settings that accept only peers with the key in `pem`, which is PEM text or a path."""
    from distributed import Security

    roles = ("client", "scheduler", "worker")
    credentials = {f"tls_{role}_{part}": pem for role in roles for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=pem, **credentials)
