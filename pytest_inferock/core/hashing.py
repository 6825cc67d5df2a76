"""Short hashes of a user's text, under a key that no report holds."""

from base64 import urlsafe_b64encode
from hashlib import blake2b

KEY_BYTES = 32


class Hasher:
    def __init__(self, key: bytes) -> None:
        self._keyed = blake2b(key=key, digest_size=18)
        # It tells which hashes can be compared, and gives nothing of the key away.
        self.name = self.short(b"name", 4)

    def digest(self, data: bytes) -> bytes:
        running = self._keyed.copy()
        running.update(data)
        return running.digest()

    def short(self, data: bytes, characters: int = 8) -> str:
        """Six bits a character."""
        return urlsafe_b64encode(self.digest(data))[:characters].decode()
