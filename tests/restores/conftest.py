from tests.verify.conftest import copy, in_sqlite, mysql, mysql_database  # noqa: F401
