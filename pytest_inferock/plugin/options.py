"""The --inferock-* options as typed values. A bad one is a SettingsError that names it."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pytest

from pytest_inferock.core.errors import InferockError
from pytest_inferock.core.labels import Labels, labels_of_run, parse_labels
from pytest_inferock.core.money import parse_usd
from pytest_inferock.core.secrets import redact
from pytest_inferock.core.text import printable
from pytest_inferock.records.surfaces import Surface

if TYPE_CHECKING:
    from pytest_inferock.ledger.gates import FailOn
    from pytest_inferock.recording.active_run import Export


@contextmanager
def as_usage_errors() -> Iterator[None]:
    """Have pytest show an InferockError as one message, and exit 4."""
    try:
        yield
    except InferockError as error:
        raise pytest.UsageError("\n".join(map(printable, redact(str(error)).splitlines()))) from None


def report_dir(config: pytest.Config) -> Path | None:
    typed: str | None = config.option.inferock_report
    return config.invocation_params.dir / Path(typed).expanduser() if typed else None


def spend_cap(config: pytest.Config) -> Decimal | None:
    typed: str | None = config.option.inferock_spend_cap
    return None if typed is None else parse_usd(typed, "--inferock-spend-cap")


def labels(config: pytest.Config) -> Labels:
    """With the variable's, so that a mistake in either is refused before any call."""
    return labels_of_run(parse_labels(",".join(config.option.inferock_label or ()), "--inferock-label"))


def export(config: pytest.Config, *, simulated: bool = False) -> "Export | None":
    if not config.option.inferock_otel:
        return None
    from pytest_inferock.recording.otel.export import ExportAtEnd

    return ExportAtEnd(simulated=simulated)


def fail_on(config: pytest.Config, default: "FailOn") -> "FailOn":
    return cast("FailOn", config.option.inferock_fail_on or default)


def require(config: pytest.Config) -> tuple[Surface, ...]:
    if not config.option.inferock_require:
        return ()
    from pytest_inferock.ledger.gates import parse_surfaces

    return parse_surfaces(",".join(config.option.inferock_require))
