"""The `inferock` command, taking 127.0.0.1 for OpenAI's own host, since input is recounted on no other."""

import sys

from msgspec.structs import replace

from pytest_inferock.cli.main import main
from pytest_inferock.providers.registry import BUILT_IN

BUILT_IN["openai"] = replace(BUILT_IN["openai"], hosts=r"127\.0\.0\.1")
sys.exit(main())
