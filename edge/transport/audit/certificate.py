"""The server's self-signed TLS certificate. Clients pin the fingerprint, and do not check the host name."""

import hashlib
import re
from datetime import UTC, datetime
from pathlib import Path

from edge.errors import CorruptDataError, InputError
from edge.store import files


def compute_fingerprint(der: bytes) -> str:
    return hashlib.sha256(der).hexdigest()


def normalise_fingerprint(text: str, label: str = "fingerprint") -> str:
    """Return `text` as 64 lower-case hexadecimal digits. The OpenSSL and browser notations are accepted.

    `label` names the value in the `InputError` message.
    """
    digits = re.sub(r"^sha-?256( fingerprint)?|[\s:=]", "", text.strip().lower())
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise InputError(f"a {label} is 64 hexadecimal digits, and {text[:100]!r} is not")
    return digits


def read_fingerprint(path: Path) -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes

    try:
        return x509.load_pem_x509_certificate(path.read_bytes()).fingerprint(hashes.SHA256()).hex()
    except ValueError:
        raise CorruptDataError(f"{path} is corrupt: delete it, and create a new token") from None


def create_certificate(path: Path, host: str, mode: int = files.GROUP_READABLE_MODE) -> None:
    """Write a self-signed certificate for `host`, with the private key, to `path` as PEM.

    `mode` sets the file's permission bits. The certificate never expires, because the door's clock may be
    wrong and an unattended door cannot renew a certificate.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "handgate")])
    dns_names = [x509.DNSName(hostname) for hostname in ("handgate", host) if hostname.isascii()]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(2000, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))  # RFC 5280: no expiry.
        .add_extension(x509.SubjectAlternativeName(dns_names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private_key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    files.write(path, certificate.public_bytes(pem) + private_key_pem, mode)
