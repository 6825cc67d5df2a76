"""The folder that holds the store and each run's report."""

import os
from contextlib import suppress
from pathlib import Path

from pytest_inferock.core.encoding import new_id
from pytest_inferock.core.errors import StoreError
from pytest_inferock.core.hashing import KEY_BYTES

_PROCESS_KEY = os.urandom(KEY_BYTES)


class Home:
    def __init__(self, path: Path | None = None) -> None:
        self.path = (path or Path(os.environ.get("INFEROCK_HOME") or ".inferock")).expanduser().absolute()
        self.database = self.path / "inferock.db"
        self.journal = self.path / "journal"
        self.prices = self.path / "prices.json"
        self._secret = self.path / "secret"

    def create(self) -> None:
        """Make it, private to its owner and ignored by git. A folder that the user made keeps its mode."""
        try:
            if not self.path.exists() or not any(self.path.iterdir()):
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.path / ".gitignore").write_text("*\n")
            for folder in (self.path / "runs", self.journal):
                folder.mkdir(mode=0o700, exist_ok=True)
            self.database.touch(mode=0o600)
            self._make_secret()
        except OSError as error:
            raise StoreError(
                f"Cannot use {self.path} as the home: {error.strerror}. Set INFEROCK_HOME to a writable folder."
            ) from None

    def key(self) -> bytes:
        """The key of every hash of a user's text. Without a usable secret, one that ends with this process."""
        with suppress(OSError, ValueError):
            if len(secret := bytes.fromhex(self._secret.read_text())) == KEY_BYTES:
                return secret
        return _PROCESS_KEY

    def _make_secret(self) -> None:
        if self._secret.exists():
            return
        draft = self.path / f".secret.{new_id()}"
        try:
            draft.touch(mode=0o600)
            draft.write_text(os.urandom(KEY_BYTES).hex())
            try:
                # Of processes that start together, the first wins, and none reads half of it.
                os.link(draft, self._secret)
            except OSError:
                # Some file systems have no links.
                if not self._secret.exists():
                    draft.replace(self._secret)
        finally:
            draft.unlink(missing_ok=True)

    def run_folder(self, run_id: str) -> Path:
        return self.path / "runs" / run_id
