import pytest
from support import answer

pytestmark = pytest.mark.vcr


def test_refund():
    assert answer("How do I get a refund for a lamp that arrived broken?")


@pytest.mark.inferock(budget=0.01)
def test_parcel(inferock_calls):
    assert answer("Where is my parcel?")
    assert len(inferock_calls) == 1
    assert inferock_calls.signals == []
