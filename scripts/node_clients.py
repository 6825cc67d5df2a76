"""Installs Codex and the Node SDKs into .tools/node-clients, for the tests that send them through the proxy."""

import shutil
import subprocess
import sys
from pathlib import Path

PACKAGES = {
    "@openai/codex": "0.177.4",
    "ai": "6.0.347",
    "@ai-sdk/anthropic": "3.0.146",
    "@ai-sdk/google": "3.0.152",
    "@ai-sdk/openai": "3.0.141",
    "openai": "7.83.0",
    "@anthropic-ai/sdk": "1.25.0",
    "@google/genai": "3.12.0",
}
FOLDER = Path(__file__).resolve().parent.parent / ".tools" / "node-clients"
MODULES = FOLDER / "node_modules"
CODEX = MODULES / ".bin" / "codex"


def install() -> None:
    if not all((MODULES / name).exists() for name in PACKAGES):
        npm_install(FOLDER, PACKAGES)


def npm_install(folder: Path, versions: dict[str, str]) -> None:
    if not (npm := shutil.which("npm")):
        sys.exit(f"npm is not on PATH, and is needed to install {', '.join(versions)}. Install Node 20 or later.")
    folder.mkdir(parents=True, exist_ok=True)
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--prefix", folder]
    subprocess.run([npm, "install", *options, *map("@".join, versions.items())], check=True)


if __name__ == "__main__":
    install()
