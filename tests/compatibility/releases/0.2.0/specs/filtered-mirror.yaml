# Keeps open_orders.db equal to: SELECT * FROM orders WHERE status IN ('open', 'paid')
version: 1
name: open_orders
source:
  type: postgres
  url: {env: SHOP_URL}
  tables: [public.orders]
transforms:
  - type: Keep
    rules:
      - {column: status, is_one_of: [open, paid]}
    on_leave: delete  # A shipped order leaves the mirror. This is the default for a mirror.
sink:
  type: table
  url: sqlite:///open_orders.db
