# The pipeline whose consumers a migration must not break.
version: 1
name: contacts
source:
  type: postgres
  url: {env: SHOP_URL}
  tables: [public.customers]
columns:
  exclude: [public.customers.card]
transforms:
  - {type: Shape, as: row}
  - {type: RenameFields, fields: {email: contact}}
sink: {type: file, path: contacts.jsonl}
