# SPDX-License-Identifier: GPL-2.0-only
"""The keys behind reports, derived as docs/reference/formats.md says."""

import hmac

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

MACHINE_SALT = b"KrustVM machine"
SEALING_SALT = b"KrustVM"


def derive(salt: bytes, secret: bytes, info: bytes) -> bytes:
    return hmac.digest(hmac.digest(salt, secret, "sha256"), info + b"\x01", "sha256")


def machine_seed(secret: bytes) -> bytes:
    return derive(MACHINE_SALT, secret, b"machine\0")


def platform_seed(secret: bytes, rcore: bytes) -> bytes:
    return derive(MACHINE_SALT, secret, b"attestation\0" + rcore)


def public(seed: bytes) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()
