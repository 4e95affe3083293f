"""Ed25519 keys. A signature shows who made a claim, not that a model forgot."""

import hashlib
import os
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as form
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from unsay.core.errors import InputError
from unsay.core.files import write_text
from unsay.core.progress import warn

PASSWORD_VARIABLE = "UNSAY_KEY_PASSWORD"
_LARGEST_KEY = 2**16


def user_key() -> Path:
    """This user's key, made on first use. It is never kept in a run directory."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return make_key(home / "unsay" / "signing-key.pem")


def make_key(path: Path) -> Path:
    """Unless it is there already. Its public half goes beside it."""
    if not path.exists():
        key = Ed25519PrivateKey.generate()
        pem = key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption())
        if write_secret(path, pem):
            write_text(path.with_suffix(".pub"), public_pem(key.public_key()))
            warn(f"Made the signing key {path}. Give verifiers {path.with_suffix('.pub')}.")
    return path


def write_secret(path: Path, data: bytes) -> bool:
    """For its owner's eyes only, whole or not at all, and never over another. False if one was."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    aside = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with open(aside, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            return False
        aside.replace(path)
        return True
    finally:
        aside.unlink(missing_ok=True)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_LARGEST_KEY).removeprefix(b"\xef\xbb\xbf").strip()
    except OSError as error:
        raise InputError(f"cannot read the key {path}: {error.strerror}") from error


def read_private_key(path: Path) -> Ed25519PrivateKey:
    data, password = _read(path), os.environ.get(PASSWORD_VARIABLE, "").encode()
    load = form.load_ssh_private_key if b"OPENSSH" in data[:40] else form.load_pem_private_key
    try:
        try:
            key = load(data, None)
        except TypeError:
            key = load(data, password)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise InputError(
            f"{path} is not a private key in PEM or OpenSSH form, or it needs its password in "
            f"{PASSWORD_VARIABLE}"
        ) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            f"{path} is not an Ed25519 key; `openssl genpkey -algorithm ed25519` makes one"
        )
    return key


def parse_public_key(data: bytes) -> Ed25519PublicKey | None:
    load = form.load_ssh_public_key if data.startswith(b"ssh-") else form.load_pem_public_key
    try:
        key = load(data)
    except (ValueError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, Ed25519PublicKey) else None


def read_public_key(path: Path) -> Ed25519PublicKey:
    if (key := parse_public_key(_read(path))) is None:
        raise InputError(f"{path} is not an Ed25519 public key in PEM or OpenSSH form")
    return key


def public_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(form.Encoding.PEM, form.PublicFormat.SubjectPublicKeyInfo).decode()


def key_fingerprint(key: Ed25519PublicKey) -> str:
    """SHA-256 of its DER form, as `openssl pkey -pubin -outform DER | sha256sum` gives."""
    der = key.public_bytes(form.Encoding.DER, form.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def signed_by(key: Ed25519PublicKey, signature: bytes, data: bytes) -> bool:
    try:
        key.verify(signature, data)
    except InvalidSignature:
        return False
    return True
