"""Installs Portkey's gateway into .tools/portkey, for a benchmark."""

from pathlib import Path

from scripts.node_clients import npm_install

VERSION = "1.15.2"
FOLDER = Path(__file__).resolve().parent.parent / ".tools" / "portkey"
PROGRAM = FOLDER / "node_modules" / "@portkey-ai" / "gateway" / "build" / "start-server.js"


def install() -> None:
    if not PROGRAM.exists():
        npm_install(FOLDER, {"@portkey-ai/gateway": VERSION})


if __name__ == "__main__":
    install()
