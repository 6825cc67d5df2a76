"""Real calls, graded by `inferock audit`, against exports made up from their own usage."""

from collections import Counter

from msgspec.structs import replace

from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import Settings
from pytest_inferock.reconcile.compare import reconcile
from pytest_inferock.records.call import LineItem
from tests.support import exports
from tests.support.cli import inferock
from tests.support.traffic import TRAFFIC, needs_traffic


def as_a_provider_sees(call):
    """Tokens by class alone, with no fees and with OpenRouter's own stated cost."""
    if call.charge:
        return replace(call, price=replace(call.price, items=(LineItem("input", 1, call.charge.usd * 10**6),)))
    classes = {"cache_audio_read": "cache_read", **{name: name for name in exports.RATES}}
    items = [
        LineItem(name, item.quantity, item.rate)
        for item in call.price.items
        for kind, name in classes.items()
        if item.kind.startswith(kind)
    ]
    return replace(call, price=replace(call.price, items=tuple(items)))


@needs_traffic
def test_faithful_exports_raise_nothing_and_a_markup_reaches_the_receipt(workspace):
    assert inferock("audit", *sorted(TRAFFIC.glob("*.jsonl.gz"))).returncode in (0, 1)
    unique = {(call.response_id or call.id, call.fingerprint): call for call in workspace.calls().values()}
    billed = [as_a_provider_sees(call) for call in unique.values() if call.price and call.usage and call.started_at]
    writers = [
        exports.STATEMENTS[name] for name in ("openai-json", "anthropic-json", "cloud-billing", "openrouter-csv")
    ]

    def statement(cost):
        return [write([c for c in billed if c.provider == provider], cost) for provider, ws in writers for write in ws]

    before = workspace.receipt().totals
    faithful = workspace.reconcile(*statement(exports.honest))
    assert faithful.totals.overcharged_usd == faithful.totals.undercharged_usd == 0
    matched = Counter(line.provider for line in faithful.lines if line.verdict == "matched")
    assert min(matched[provider] for provider, _ in writers) >= 10
    after = workspace.receipt().totals
    assert after.exposure_usd < before.exposure_usd / 2
    assert after.signals == before.signals
    # Nor do the same exports raise anything where no call was recorded.
    alone = reconcile(
        workspace.save(*statement(exports.honest)),
        Home(workspace.folder / "empty"),
        Settings(),
        usd=True,
        same_filters=True,
    ).result
    assert alone.totals.overcharged_usd == 0
    assert sum(line.is_checked for line in alone.lines) > 100

    dear = workspace.reconcile(*statement(lambda _, usd: usd * 2), usd=True, same_filters=True)
    recognized = workspace.receipt().totals.provider_recognized_usd - before.provider_recognized_usd
    assert dear.totals.lines["overcharged"] > 250
    assert recognized == sum(line.overcharge_usd for line in dear.lines if not line.rates)
