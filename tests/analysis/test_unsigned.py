from rowtailor.analysis.check import check_spec
from tests.analysis.shop import spec_of, table, write_schemas
from tests.support.saved import column


def test_precise_mode_is_recommended_for_an_unsigned_bigint(tmp_path):
    unsigned = column("int64", parameters={"__debezium.source.column.type": "BIGINT UNSIGNED"})
    schemas = write_schemas(tmp_path, table("parts", serial_no=unsigned, count=column("int64")))
    (found,) = check_spec(spec_of("", "{type: file}"), schemas)
    assert not found.is_error
    assert '"serial_no" of public.parts' in found.message
    assert "bigint.unsigned.handling.mode=precise" in found.fix
    excluding = spec_of("columns: {exclude: parts.serial_no}", "{type: file}")
    assert check_spec(excluding, schemas) == []
