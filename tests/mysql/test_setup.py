import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from rowtailor.connectors.mysql.connection import connect
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.diagnostics import Outage
from tests.support.certificates import client_tls, write_certificates
from tests.support.pipeline import changes, values


@pytest.fixture(autouse=True)
def pets(db):
    db.execute("CREATE TABLE pets (id int PRIMARY KEY); INSERT INTO pets VALUES (1)")


def problems(pipeline, tables="pets", **source):
    report = json.loads(pipeline.write(tables, source).command("check", "--json").stdout)
    return [f"{each['message']} {each['fix']}" for each in report["diagnostics"]]


def test_each_mistake_has_one_clear_message(pipeline, db):
    assert problems(pipeline) == []
    (message,) = problems(pipeline, password="wrong")
    assert "Access denied" in message
    assert "source.password" in message
    (message,) = problems(pipeline, "pest")
    assert f'Did you mean "{db.name}.pets"?' in message
    db.execute("SET GLOBAL binlog_row_image = MINIMAL")
    try:
        (message,) = problems(pipeline)
    finally:
        db.execute("SET GLOBAL binlog_row_image = FULL")
    assert re.search("binlog_row_image = '?FULL", message)


def test_the_grants_that_check_names_are_enough_and_tls_is_checked(pipeline, db, tmp_path):
    write_certificates(tmp_path)
    files = {"ssl-ca": "ca.pem", "ssl-cert": "server.crt", "ssl-key": "server.key"}
    with patch.dict(db.server.settings, {name: tmp_path / each for name, each in files.items()}):
        db.server.restart("immediate")
    db.execute("CREATE USER cdc IDENTIFIED BY 'sésame' REQUIRE X509; GRANT INSERT ON pets TO cdc")
    login = {"host": "localhost", "user": "cdc", "password": "sésame", "tls": client_tls(tmp_path)}
    for wrong in ({"host": "127.0.0.1"}, {"tls": client_tls(tmp_path, ca="other.pem")}):
        (message,) = problems(pipeline, **login | wrong)
        assert "certificate verify failed" in message
    grants = [message.partition("Run: ")[2] for message in problems(pipeline, **login)]
    assert len(grants) == 2
    db.execute(" ".join(grants))

    assert changes(pipeline.catch_up()) == [("r", {"id": 1})]
    db.execute("INSERT INTO pets VALUES (2)")
    assert changes(pipeline.catch_up()) == [("c", {"id": 2})]


def test_a_server_s_limits_and_modes_change_no_row(pipeline, db):
    db.execute("""
        ALTER TABLE pets CHARSET latin1; ALTER TABLE pets ADD tag char(3) DEFAULT 'é';
        INSERT INTO pets (id) VALUES (2)""")
    modes = "'ANSI,PAD_CHAR_TO_FULL_LENGTH'"
    settings = {"sql_select_limit": 1, "sql_mode": modes}
    with db.connect() as connection, connection.cursor() as admin:
        admin.execute("SET " + ",".join(f"GLOBAL {name} = {to}" for name, to in settings.items()))
        try:
            pipeline.write("pets").catch_up()
            db.execute('ALTER TABLE "pets" ADD "legs" int; INSERT INTO pets (id) VALUES (3)')
            pipeline.catch_up()
        finally:
            admin.execute("SET " + ",".join(f"GLOBAL {name} = DEFAULT" for name in settings))
    assert [each["after"] for each in values(pipeline.events())] == [
        *({"id": 1, "tag": "é"}, {"id": 2, "tag": "é"}, {"id": 3, "tag": "é", "legs": None})
    ]


def test_a_mirror_s_chosen_key_is_judged_by_the_constraints_and_then_the_rows(pipeline, db):
    def severities(*key):
        pipeline.write("toys", keys={"toys": key}, sink={"type": "table", "url": "sqlite:///m.db"})
        report = json.loads(pipeline.command("check", "--json").stdout)
        return [each["severity"] for each in report["diagnostics"]]

    db.execute("""
        CREATE TABLE toys (tag int NOT NULL UNIQUE, name varchar(9) CHARSET latin1, `kind%` text);
        INSERT INTO toys VALUES (1, 'ball', 'soft'), (2, 'BALL', 'soft')""")
    assert severities("tag", "kind%") == []
    assert severities("name") == ["warning"]
    assert severities("kind%") == ["error"]


@pytest.mark.parametrize("version", ["9"], indirect=True)
def test_a_server_that_stops_during_the_tls_handshake_is_waited_for(db):
    def greet_and_hang_up():
        with listener.accept()[0] as client, socket.create_connection(address) as server:
            client.sendall(server.recv(4096))
            client.shutdown(socket.SHUT_WR)
            while client.recv(4096):
                pass

    address = (db.server.host, db.server.port)
    with socket.create_server((db.server.host, 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(greet_and_hang_up)
        options = MySqlOptions(**db.source | {"port": listener.getsockname()[1]})
        with pytest.raises(Outage, match="EOF"), connect(options, may_be_away=True):
            pass


def test_a_replica_that_does_not_log_what_it_applies_is_refused(pipeline, db):
    server = db.server
    with patch.dict(server.settings, {"log-slave-updates": "OFF"}):
        server.restart("immediate")
    try:
        assert problems(pipeline) == []
        place = f"SOURCE_HOST = '{server.host}', SOURCE_PORT = {server.port}"
        change = f"CHANGE REPLICATION SOURCE TO {place}"
        in_mariadb = change.replace("REPLICATION ", "").replace("SOURCE", "MASTER")
        db.execute(in_mariadb if server.is_mariadb else change)
        (message,) = problems(pipeline)
    finally:
        db.execute("RESET REPLICA ALL")
    assert re.search("log_(replica|slave)_updates", message)


def test_without_gtids_or_tls_it_resumes_until_the_log_is_purged(pipeline, db):
    has_gtids = db.execute("SHOW VARIABLES LIKE 'gtid_mode'") == [("gtid_mode", "ON")]
    modes = ("ON", "ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF") * has_gtids
    for mode in modes:
        db.execute(f"SET GLOBAL gtid_mode = {mode}")
    try:
        pipeline.write("pets", {"tls": {"mode": "disable"}}).catch_up()
        db.execute("ALTER TABLE pets ADD legs int; INSERT INTO pets VALUES (2, 4)")
        assert changes(pipeline.catch_up()) == [("c", {"id": 2})]
    finally:
        for mode in reversed(modes):
            db.execute(f"SET GLOBAL gtid_mode = {mode}")
    db.execute("INSERT INTO pets VALUES (3, 4)")
    # A restart ends the server's thread that still reads the old file.
    db.server.restart("immediate")
    db.execute(f"PURGE BINARY LOGS TO '{db.execute('SHOW BINARY LOGS')[-1][0]}'")
    message = pipeline.failure()
    assert "has purged its binary log" in message
    assert "rowtailor reset" in message
