"""Which state directory a deployment of a spec has. No two environments share one."""

from contextlib import suppress
from pathlib import Path

import msgspec

from rowtailor.capture.state import PipelineState
from rowtailor.capture.state_store import POSITION_FILE
from rowtailor.connectors.postgres.options import to_own_name
from rowtailor.diagnostics import RowtailorError
from rowtailor.spec.model import Spec


class _Slot(msgspec.Struct):
    slot: str | None = None


def state_directory_of(spec: Spec, given: Path | None) -> Path:
    environment = spec.environment or ""
    if given is not None:
        state = PipelineState(given)
        owner = state.stored_environment() if (given / POSITION_FILE).exists() else None
        if owner not in (None, environment):
            whose = f'the environment "{owner}"' if owner else "the spec without an environment"
            fix = "Check --env, or give each environment its own --state-dir."
            raise RowtailorError(f"The state in {given} belongs to {whose}.", fix)
        return given
    plain = spec.source_map.folder / ".rowtailor" / spec.name
    own = plain.with_name(f"{spec.name}@{environment}")
    if own.exists():
        return own
    if not plain.exists():
        return own if environment else plain
    return plain if _is_ours(PipelineState(plain), spec, own) else own


def _is_ours(state: PipelineState, spec: Spec, own: Path) -> bool:
    """Release 0.1 kept any environment's state in the plain directory, and did not say whose."""
    if (owner := state.stored_environment()) is not None:
        return owner == (spec.environment or "")
    written = spec.source_map.written_environment
    if written == spec.environment:
        return True
    stored = None
    with suppress(RowtailorError):
        stored = state.load(_Slot)
    if stored is None or written is not None:
        return False
    if stored.slot in {to_own_name(spec.name, each) for each in (None, *spec.environments)}:
        return stored.slot == to_own_name(spec.name, spec.environment)
    raise RowtailorError(
        f"{state.path} has a position, and does not say of which environment.",
        f"If it is that of {spec.environment}, rename it to {own.name}. If not, make the empty"
        f" folder {own}.",
    )
