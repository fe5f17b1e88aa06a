"""The logical types that Debezium's connectors for PostgreSQL and MySQL both use."""

from dataclasses import replace

from rowtailor.events.types import FieldType

BYTES, INT32 = FieldType("bytes"), FieldType("int32")


def logical(wire: str, name: str, **parameters: str) -> FieldType:
    return FieldType(wire, f"io.debezium.{name}", parameters=parameters, version=1)


def struct(name: str, doc: str, **fields: FieldType) -> FieldType:
    return replace(logical("struct", name), doc=doc, fields=fields)


def required(wire: str) -> FieldType:
    return FieldType(wire, optional=False)


def decimal(scale: int | str, precision: int | None = None) -> FieldType:
    parameters = {"scale": str(scale)}
    if precision is not None:
        parameters["connect.decimal.precision"] = str(precision)
    name = "org.apache.kafka.connect.data.Decimal"
    return FieldType("bytes", name, parameters=parameters, version=1)


def geometry(name: str) -> FieldType:
    return struct(f"data.geometry.{name}", name, wkb=required("bytes"), srid=INT32)


_AXIS = required("double")
POINT = struct("data.geometry.Point", "Geometry (POINT)", x=_AXIS, y=_AXIS, wkb=BYTES, srid=INT32)
FLOAT_VECTOR = replace(logical("array", "data.FloatVector"), items=required("float"))
