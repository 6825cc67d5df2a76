from pathlib import Path

VOCABULARIES = Path(__file__).parents[2] / ".tools" / "vocabularies"
OUTSIDE_INFLUENCES = (
    *("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENROUTER_", "INFEROCK_"),
    *("AWS_", "AZURE_", "CLOUD_ML_", "CLOUDSDK_", "CODEX_", "OTEL_"),
    *("GITHUB_", "PYTEST_XDIST_", "FORCE_COLOR"),
    # Each subprocess would compile the package again.
    "PYTHONDONTWRITEBYTECODE",
)
_OF_ANY_HOST = ("_API_KEY", "_BASE_URL", "_API_BASE", "HF_TOKEN")


def isolate(environ):
    """Leave no way to reach a real key or host."""
    for name in [name for name in environ if name.startswith(OUTSIDE_INFLUENCES) or name.endswith(_OF_ANY_HOST)]:
        del environ[name]
    environ["AWS_EC2_METADATA_DISABLED"] = environ["NO_GCE_CHECK"] = "true"
    environ["TIKTOKEN_CACHE_DIR"] = str(VOCABULARIES)
