# Writes the topic masked.public.customers, in Debezium's format. No email or card reaches Kafka.
version: 1
name: masked
source:
  type: postgres
  url: {env: SHOP_URL}
  tables: [public.customers]
columns:
  exclude: [public.customers.card]
  mask:
    public.customers.name: redact
    public.customers.email: hash  # Equal emails give equal hashes, so consumers can still join.
  salt: {env: SHOP_SALT}
sink:
  type: kafka
  brokers: [localhost:9092]
