"""What every sink promises, as tests for pytest.

Subclass `LogContract` for a sink that keeps each event, or `MirrorContract` for one that keeps
each row's last state, and give the class a `target` fixture: a `Target` that starts empty.
"""

import pytest

# A failed assertion then shows its values.
pytest.register_assert_rewrite(f"{__name__}.suites")

from rowtailor.testing.contract.harness import Delivering, Target, events_in  # noqa: E402
from rowtailor.testing.contract.suites import LogContract, MirrorContract  # noqa: E402

__all__ = ["Delivering", "LogContract", "MirrorContract", "Target", "events_in"]
