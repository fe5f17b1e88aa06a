from tests.verify.conftest import copy, in_sqlite, mirror, mysql, mysql_database, other_database  # noqa: F401
