BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE alerts (
	id INTEGER NOT NULL, 
	pipeline TEXT NOT NULL, 
	environment TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	message TEXT NOT NULL, 
	problems JSON NOT NULL, 
	raised_at DATETIME NOT NULL, 
	cleared_at DATETIME, 
	sent_at DATETIME, send_error TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(environment) REFERENCES environments (name) ON DELETE CASCADE, 
	FOREIGN KEY(pipeline) REFERENCES pipelines (name) ON DELETE CASCADE
);
CREATE TABLE audit (
	id INTEGER NOT NULL, 
	at DATETIME NOT NULL, 
	user TEXT NOT NULL, 
	action TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	details JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,'2027-01-01 06:02:44.682184','viewer','log_in','done','{}');
INSERT INTO "audit" VALUES(2,'2027-01-01 06:02:44.686927','editor','log_in','done','{}');
INSERT INTO "audit" VALUES(3,'2027-01-01 06:02:44.690995','expert','log_in','done','{}');
INSERT INTO "audit" VALUES(4,'2027-01-01 06:02:44.694317','admin','log_in','done','{}');
INSERT INTO "audit" VALUES(5,'2027-01-01 06:02:44.713924','admin','set_policy','done','{"policy":{"hosts":["127.0.0.1:42925"],"variables":[],"folders":[],"advanced":[],"allows_custom_steps":false,"lag_alert_bytes":100000000,"lag_alert_offsets":100000,"lag_alert_seconds":300,"wal_alert_bytes":1000000000}}');
INSERT INTO "audit" VALUES(6,'2027-01-01 06:02:44.720455','admin','put_secret','done','{"name":"SECRET_SHOP","hosts":["127.0.0.1:42925"]}');
INSERT INTO "audit" VALUES(7,'2027-01-01 06:02:44.751281','editor','create_pipeline','done','{"name":"shop"}');
INSERT INTO "audit" VALUES(8,'2027-01-01 06:02:44.957595','editor','deploy','done','{"pipeline":"shop","environment":"development","version":1,"status":"deployed"}');
INSERT INTO "audit" VALUES(9,'2027-01-01 06:02:44.964270','editor','pause','done','{"pipeline":"shop","environment":"development"}');
INSERT INTO "audit" VALUES(10,'2027-01-01 06:02:45.008513','admin','save_template','done','{"name":"orders","pipeline":"shop"}');
INSERT INTO "audit" VALUES(11,'2027-01-01 06:02:45.018780','viewer','create_token','done','{"label":"dashboard","token_id":"9733872177d05d53"}');
CREATE TABLE credentials (
	id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	user TEXT NOT NULL, 
	label TEXT, 
	created_at DATETIME NOT NULL, 
	expires_at DATETIME, 
	PRIMARY KEY (id), 
	FOREIGN KEY(user) REFERENCES users (name) ON DELETE CASCADE, 
	UNIQUE (digest)
);
INSERT INTO "credentials" VALUES('f6091c29ab98a853','414aaf7929575122556028f892350156da874419e72fd613ecfa65435f0e3a3a','viewer',NULL,'2027-01-01 06:02:44.684416','2027-01-01 18:02:44.683492');
INSERT INTO "credentials" VALUES('6976b732724acee5','e0c13b66b6fa0f67518c67406e2856bf3dde6d1b584014728ec6fb2979e4b559','editor',NULL,'2027-01-01 06:02:44.688345','2027-01-01 18:02:44.687892');
INSERT INTO "credentials" VALUES('96fbcffe88396503','716d4e10e31566f49494823156385a73b2aedf8c5c5141dbc127963e08b68225','expert',NULL,'2027-01-01 06:02:44.691926','2027-01-01 18:02:44.691729');
INSERT INTO "credentials" VALUES('e24f9e6193c1ac30','c7630ab65f27b264fe4a09460d57f30025c51e9c2209399f57f3abef09b25121','admin',NULL,'2027-01-01 06:02:44.695843','2027-01-01 18:02:44.695646');
INSERT INTO "credentials" VALUES('9733872177d05d53','1ce589d49569ca6e513c7a98e2a78281bf05c6624fddde2ad86e91055a6fc729','viewer','dashboard','2027-01-01 06:02:45.012942',NULL);
CREATE TABLE deployments (
	pipeline TEXT NOT NULL, 
	environment TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	previous_version INTEGER, 
	is_paused BOOLEAN NOT NULL, 
	deployed_at DATETIME NOT NULL, 
	PRIMARY KEY (pipeline, environment), 
	FOREIGN KEY(environment) REFERENCES environments (name) ON DELETE CASCADE, 
	FOREIGN KEY(pipeline) REFERENCES pipelines (name) ON DELETE CASCADE
);
INSERT INTO "deployments" VALUES('shop','development',1,NULL,1,'2027-01-01 06:02:44.948731');
CREATE TABLE edits (
	pipeline TEXT NOT NULL, 
	user TEXT NOT NULL, 
	environment TEXT NOT NULL, 
	base TEXT NOT NULL, 
	encrypted BLOB NOT NULL, 
	PRIMARY KEY (pipeline, user, environment), 
	FOREIGN KEY(pipeline) REFERENCES pipelines (name) ON DELETE CASCADE, 
	FOREIGN KEY(user) REFERENCES users (name) ON DELETE CASCADE
);
CREATE TABLE environments (
	name TEXT NOT NULL, 
	needs_approval BOOLEAN NOT NULL, 
	created_at DATETIME NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "environments" VALUES('development',0,'2027-01-01 06:02:44.659633');
INSERT INTO "environments" VALUES('production',1,'2027-01-01 06:02:44.659633');
CREATE TABLE metrics (
	pipeline TEXT NOT NULL, 
	environment TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	events_per_s FLOAT NOT NULL, 
	lag_bytes BIGINT, 
	retained_wal_bytes BIGINT, lag_offsets BIGINT, lag_seconds BIGINT, 
	PRIMARY KEY (pipeline, environment, at), 
	FOREIGN KEY(environment) REFERENCES environments (name) ON DELETE CASCADE, 
	FOREIGN KEY(pipeline) REFERENCES pipelines (name) ON DELETE CASCADE
);
CREATE TABLE pipelines (
	name TEXT NOT NULL, 
	text TEXT NOT NULL, 
	revision INTEGER NOT NULL, 
	author TEXT NOT NULL, 
	updated_at DATETIME NOT NULL, id TEXT DEFAULT '' NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "pipelines" VALUES('shop','source:
  type: postgres
  host: 127.0.0.1
  port: 42925
  database: test_1
  user: postgres
  password:
    env: SECRET_SHOP
  tables:
    - public.orders
transforms:
  - type: Shape
    as: row
  - type: RenameFields
    fields:
      email: contact
sink:
  type: file
  path: out.jsonl
name: shop
',1,'editor','2027-01-01 06:02:44.746289','dcf03f47b1ade232');
CREATE TABLE schema_files (
	pipeline TEXT NOT NULL, 
	content BLOB NOT NULL, 
	author TEXT NOT NULL, 
	updated_at DATETIME NOT NULL, 
	PRIMARY KEY (pipeline), 
	FOREIGN KEY(pipeline) REFERENCES pipelines (name) ON DELETE CASCADE
);
CREATE TABLE secrets (
	name TEXT NOT NULL, 
	encrypted BLOB NOT NULL, 
	hosts JSON NOT NULL, 
	author TEXT NOT NULL, 
	updated_at DATETIME NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "secrets" VALUES('SECRET_SHOP',CAST('gAAAAABrN0GEGZkesciEHHvly4xm_t0z7KiIAQo5yb9n5h-jtFNalHi81F3hvkoej6VZ7oWCYhAgkan7GphqC88T1LlgiZH6chaP7ja3iqax_Lpw749ETQA=' AS BLOB),'["127.0.0.1:42925"]','admin','2027-01-01 06:02:44.716187');
CREATE TABLE settings (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "settings" VALUES('policy','{"hosts":["127.0.0.1:42925"],"variables":[],"folders":[],"advanced":[],"allows_custom_steps":false,"lag_alert_bytes":100000000,"lag_alert_offsets":100000,"lag_alert_seconds":300,"wal_alert_bytes":1000000000}');
CREATE TABLE templates (
	name TEXT NOT NULL, 
	description TEXT NOT NULL, 
	text TEXT NOT NULL, 
	author TEXT NOT NULL, 
	updated_at DATETIME NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "templates" VALUES('orders','Orders as rows','source:
  type: postgres
  tables:
    - public.orders
transforms:
  - type: Shape
    as: row
  - type: RenameFields
    fields:
      email: contact
sink:
  type: file
  path: out.jsonl
name: shop
','admin','2027-01-01 06:02:45.001711');
CREATE TABLE users (
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	password_hash TEXT NOT NULL, 
	created_at DATETIME NOT NULL, subject TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "users" VALUES('viewer','viewer','$argon2id$v=19$m=64,t=1,p=4$uIi6EUv/n4ZKgaiQSxsGvg$wJ7t5jIUYGs+AsVepGn4cbK/OexuU8jw6rP+rpbh23o','2027-01-01 06:02:44.674779',NULL);
INSERT INTO "users" VALUES('editor','editor','$argon2id$v=19$m=64,t=1,p=4$uIi6EUv/n4ZKgaiQSxsGvg$wJ7t5jIUYGs+AsVepGn4cbK/OexuU8jw6rP+rpbh23o','2027-01-01 06:02:44.675633',NULL);
INSERT INTO "users" VALUES('expert','expert','$argon2id$v=19$m=64,t=1,p=4$uIi6EUv/n4ZKgaiQSxsGvg$wJ7t5jIUYGs+AsVepGn4cbK/OexuU8jw6rP+rpbh23o','2027-01-01 06:02:44.676312',NULL);
INSERT INTO "users" VALUES('admin','admin','$argon2id$v=19$m=64,t=1,p=4$uIi6EUv/n4ZKgaiQSxsGvg$wJ7t5jIUYGs+AsVepGn4cbK/OexuU8jw6rP+rpbh23o','2027-01-01 06:02:44.677036',NULL);
CREATE TABLE versions (
	pipeline TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	environment TEXT NOT NULL, 
	author TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	note TEXT NOT NULL, 
	proposal JSON NOT NULL, 
	schemas BLOB NOT NULL, 
	status TEXT NOT NULL, 
	reviewer TEXT, 
	comment TEXT, 
	PRIMARY KEY (pipeline, number), 
	FOREIGN KEY(pipeline) REFERENCES pipelines (name) ON DELETE CASCADE
);
INSERT INTO "versions" VALUES('shop',1,'development','editor','2027-01-01 06:02:44.947030','First','{"environment":"development","origin":"draft","from_version":null,"replaces":null,"text":"source:\n  type: postgres\n  host: 127.0.0.1\n  port: 42925\n  database: test_1\n  user: postgres\n  password:\n    env: SECRET_SHOP\n  tables:\n    - public.orders\ntransforms:\n  - type: Shape\n    as: row\n  - type: RenameFields\n    fields:\n      email: contact\nsink:\n  type: file\n  path: out.jsonl\nname: shop\nenvironment: development\n","diff":"--- old\n+++ new\n@@ -0,0 +1,21 @@\n+source:\n+  type: postgres\n+  host: 127.0.0.1\n+  port: 42925\n+  database: test_1\n+  user: postgres\n+  password:\n+    env: SECRET_SHOP\n+  tables:\n+    - public.orders\n+transforms:\n+  - type: Shape\n+    as: row\n+  - type: RenameFields\n+    fields:\n+      email: contact\n+sink:\n+  type: file\n+  path: out.jsonl\n+name: shop\n+environment: development","problems":[],"changes":[{"kind":"additive","table":"public.orders","field":null,"message":"Its events are new, at shop.public.orders.","sink":null}],"needs_approval":false,"fingerprint":"8a31fa01af7152ede3609a001daf57c0cf615ead61093021e824a070c357e93e"}',CAST('{
  "version": 1,
  "tables": [
    {
      "name": "public.orders",
      "connector": "postgresql",
      "key": [
        "id"
      ],
      "replica_identity": [
        "id"
      ],
      "columns": [
        {
          "name": "id",
          "database_type": "integer",
          "schema": {
            "type": "int32",
            "optional": false
          }
        },
        {
          "name": "email",
          "database_type": "text",
          "schema": {
            "type": "string",
            "optional": true
          }
        },
        {
          "name": "card",
          "database_type": "text",
          "schema": {
            "type": "string",
            "optional": true
          }
        },
        {
          "name": "total",
          "database_type": "numeric(8,2)",
          "schema": {
            "type": "bytes",
            "optional": true,
            "name": "org.apache.kafka.connect.data.Decimal",
            "version": 1,
            "parameters": {
              "scale": "2",
              "connect.decimal.precision": "8"
            }
          }
        }
      ]
    }
  ]
}
' AS BLOB),'deployed',NULL,NULL);
CREATE INDEX audit_by_user ON audit (user, at);
COMMIT;
PRAGMA user_version = 0;
