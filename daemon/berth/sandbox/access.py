"""The key and the kubeconfigs of a sandbox."""

from pathlib import Path

import yaml

from berth.sandbox.errors import NEEDS_EXTRA, SandboxError


def write_signing_key(file: Path) -> Path:
    """The key with which the API server signs service-account tokens."""
    try:
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
    except ImportError as error:
        raise SandboxError(f"the sandbox needs the package cryptography: {NEEDS_EXTRA}.") from error
    key = ec.generate_private_key(ec.SECP256R1())
    file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()))
    return file


def write_kubeconfig(file: Path, url: str, token: str, certificate: Path | None = None) -> Path:
    trust = {"certificate-authority": str(certificate)} if certificate else {}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": {"server": url, **trust}}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
    }
    file.touch(mode=0o600)
    file.write_text(yaml.safe_dump(kubeconfig))
    return file
