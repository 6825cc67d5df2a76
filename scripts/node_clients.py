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
    if all((MODULES / name).exists() for name in PACKAGES):
        return
    if not (npm := shutil.which("npm")):
        sys.exit("Codex and the Node SDKs are installed with npm, which is not on PATH. Install Node 20 or later.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--prefix", FOLDER]
    subprocess.run([npm, "install", *options, *map("@".join, PACKAGES.items())], check=True)


if __name__ == "__main__":
    install()
