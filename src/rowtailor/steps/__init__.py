"""One module per step. A step that is listed here can stand under a spec's `transforms`."""

from rowtailor.compiler.step import Transform
from rowtailor.steps.add_fields import AddFields
from rowtailor.steps.cast_fields import CastFields
from rowtailor.steps.dpath_flatten_fields import DpathFlattenFields
from rowtailor.steps.flatten import Flatten
from rowtailor.steps.flatten_fields import FlattenFields
from rowtailor.steps.java import Java
from rowtailor.steps.keep import Keep
from rowtailor.steps.keys_replace import KeysReplace
from rowtailor.steps.keys_to_lower import KeysToLower
from rowtailor.steps.keys_to_snake_case import KeysToSnakeCase
from rowtailor.steps.merge import Merge
from rowtailor.steps.outbox import Outbox
from rowtailor.steps.python import Python
from rowtailor.steps.remove_fields import RemoveFields
from rowtailor.steps.rename_fields import RenameFields
from rowtailor.steps.route import Route
from rowtailor.steps.shape import Shape

BUILT_IN_TRANSFORMS: tuple[type[Transform], ...] = (
    Keep,
    Shape,
    RenameFields,
    AddFields,
    RemoveFields,
    CastFields,
    Flatten,
    FlattenFields,
    DpathFlattenFields,
    KeysToLower,
    KeysToSnakeCase,
    KeysReplace,
    Route,
    Merge,
    Outbox,
    Python,
    Java,
)
