"""Which records are copies of one reply."""

from pytest_inferock.records.call import Call, Usage


class Copies:
    """Feed it the records that share an id.

    Fingerprints are compared only under one key and within one run: another door or release may see the same reply
    scrubbed, or read it differently. Otherwise replies with the same usage are paired off.
    """

    def __init__(self) -> None:
        self._seen: dict[tuple[Usage | None, str, str], dict[str | None, int]] = {}

    def reply_of(self, call: Call) -> tuple[Usage | None, int]:
        """Equal for copies."""
        key_name = (call.fingerprint or "").rpartition("-")[0]
        numbers = self._seen.setdefault((call.usage, key_name, key_name and call.run_id), {})
        return call.usage, numbers.setdefault(call.fingerprint, len(numbers))
