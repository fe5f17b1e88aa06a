BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0005');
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
INSERT INTO "audit" VALUES(1,'2027-01-01 06:53:47.240545','viewer','log_in','done','{}');
INSERT INTO "audit" VALUES(2,'2027-01-01 06:53:47.272945','editor','log_in','done','{}');
INSERT INTO "audit" VALUES(3,'2027-01-01 06:53:47.290636','expert','log_in','done','{}');
INSERT INTO "audit" VALUES(4,'2027-01-01 06:53:47.300513','admin','log_in','done','{}');
INSERT INTO "audit" VALUES(5,'2027-01-01 06:53:47.338947','admin','set_policy','done','{"policy":{"hosts":["127.0.0.1:37861"],"variables":[],"folders":[],"advanced":[],"allows_custom_steps":false,"lag_alert_bytes":100000000,"lag_alert_offsets":100000,"lag_alert_seconds":300,"wal_alert_bytes":1000000000}}');
INSERT INTO "audit" VALUES(6,'2027-01-01 06:53:47.363410','admin','put_secret','done','{"name":"SECRET_SHOP","hosts":["127.0.0.1:37861"]}');
INSERT INTO "audit" VALUES(7,'2027-01-01 06:53:47.442494','editor','create_pipeline','done','{"name":"shop"}');
INSERT INTO "audit" VALUES(8,'2027-01-01 06:53:47.992844','editor','deploy','done','{"pipeline":"shop","environment":"development","version":1,"status":"deployed"}');
INSERT INTO "audit" VALUES(9,'2027-01-01 06:53:48.004338','editor','pause','done','{"pipeline":"shop","environment":"development"}');
INSERT INTO "audit" VALUES(10,'2027-01-01 06:53:48.074209','admin','save_template','done','{"name":"orders","pipeline":"shop"}');
INSERT INTO "audit" VALUES(11,'2027-01-01 06:53:48.083622','viewer','create_token','done','{"label":"dashboard","token_id":"d4eab37cce7caab8"}');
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
INSERT INTO "credentials" VALUES('aa08f1975480892d','e083cd99bf40c66abdeaeae6788db71b29f985d768dc886fc66ee8e528fefe48','viewer',NULL,'2027-01-01 06:53:47.250998','2027-01-01 18:53:47.243816');
INSERT INTO "credentials" VALUES('88e4444c9d39159d','5b0fbbcfc260ecfeebc09feb42e7f054b4fe8f832bb80d534894c03ee60a92d3','editor',NULL,'2027-01-01 06:53:47.279699','2027-01-01 18:53:47.279393');
INSERT INTO "credentials" VALUES('598051f3d9149b3f','f31f609923f5f7e2440d2916cdc35934fdcd0427a8108252a83807f1b0f5ab13','expert',NULL,'2027-01-01 06:53:47.293440','2027-01-01 18:53:47.293141');
INSERT INTO "credentials" VALUES('24c0b58705c42022','0fb227df56cd997869f296de5f912f5b35594a21425c00d3954032780b43a8a5','admin',NULL,'2027-01-01 06:53:47.303548','2027-01-01 18:53:47.303309');
INSERT INTO "credentials" VALUES('d4eab37cce7caab8','7f7a550ecca02c81ab3520976d749639f101aa28106f12b461f78fa37f5a7025','viewer','dashboard','2027-01-01 06:53:48.081416',NULL);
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
INSERT INTO "deployments" VALUES('shop','development',1,NULL,1,'2027-01-01 06:53:47.969301');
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
INSERT INTO "environments" VALUES('development',0,'2027-01-01 06:53:47.155321');
INSERT INTO "environments" VALUES('production',1,'2027-01-01 06:53:47.155321');
CREATE TABLE known_drafts (
	pipeline TEXT NOT NULL, 
	user TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	PRIMARY KEY (pipeline, user)
);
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
  port: 37861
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
',1,'editor','2027-01-01 06:53:47.419237','6289832149284881');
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
INSERT INTO "secrets" VALUES('SECRET_SHOP',CAST('gAAAAABrN017BRnqWa3frwoHifCKhijxXH3ieNDMV2puO3RW54LBh2rWw21XFpsxxTbPjeqzGS0kqT1CVHWlPjjSnrm3Km5tZu5-FOsYOtCRpPYEPruZc2A=' AS BLOB),'["127.0.0.1:37861"]','admin','2027-01-01 06:53:47.344381');
CREATE TABLE settings (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "settings" VALUES('policy','{"hosts":["127.0.0.1:37861"],"variables":[],"folders":[],"advanced":[],"allows_custom_steps":false,"lag_alert_bytes":100000000,"lag_alert_offsets":100000,"lag_alert_seconds":300,"wal_alert_bytes":1000000000}');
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
','admin','2027-01-01 06:53:48.068403');
CREATE TABLE users (
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	password_hash TEXT NOT NULL, 
	created_at DATETIME NOT NULL, subject TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "users" VALUES('viewer','viewer','$argon2id$v=19$m=64,t=1,p=4$Et+5uz3ZPoUMjUXy3vmEqA$T8TdpUaMtsFYjBXZ6orAM3OKP/4oq61bThA1gax+9O8','2027-01-01 06:53:47.194802',NULL);
INSERT INTO "users" VALUES('editor','editor','$argon2id$v=19$m=64,t=1,p=4$Et+5uz3ZPoUMjUXy3vmEqA$T8TdpUaMtsFYjBXZ6orAM3OKP/4oq61bThA1gax+9O8','2027-01-01 06:53:47.208936',NULL);
INSERT INTO "users" VALUES('expert','expert','$argon2id$v=19$m=64,t=1,p=4$Et+5uz3ZPoUMjUXy3vmEqA$T8TdpUaMtsFYjBXZ6orAM3OKP/4oq61bThA1gax+9O8','2027-01-01 06:53:47.214291',NULL);
INSERT INTO "users" VALUES('admin','admin','$argon2id$v=19$m=64,t=1,p=4$Et+5uz3ZPoUMjUXy3vmEqA$T8TdpUaMtsFYjBXZ6orAM3OKP/4oq61bThA1gax+9O8','2027-01-01 06:53:47.219713',NULL);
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
INSERT INTO "versions" VALUES('shop',1,'development','editor','2027-01-01 06:53:47.967879','First','{"environment":"development","origin":"draft","from_version":null,"replaces":null,"text":"source:\n  type: postgres\n  host: 127.0.0.1\n  port: 37861\n  database: test_1\n  user: postgres\n  password:\n    env: SECRET_SHOP\n  tables:\n    - public.orders\ntransforms:\n  - type: Shape\n    as: row\n  - type: RenameFields\n    fields:\n      email: contact\nsink:\n  type: file\n  path: out.jsonl\nname: shop\nenvironment: development\n","diff":"--- old\n+++ new\n@@ -0,0 +1,21 @@\n+source:\n+  type: postgres\n+  host: 127.0.0.1\n+  port: 37861\n+  database: test_1\n+  user: postgres\n+  password:\n+    env: SECRET_SHOP\n+  tables:\n+    - public.orders\n+transforms:\n+  - type: Shape\n+    as: row\n+  - type: RenameFields\n+    fields:\n+      email: contact\n+sink:\n+  type: file\n+  path: out.jsonl\n+name: shop\n+environment: development","problems":[],"changes":[{"kind":"additive","table":"public.orders","field":null,"message":"Its events are new, at shop.public.orders.","sink":null}],"needs_approval":false,"fingerprint":"eed46ffc3c2fbdb802276a0f14abad6c5b2df3eb1439d267962474898c4248f9"}',CAST('{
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
