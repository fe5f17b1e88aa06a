version: 1
name: cache
source:
  type: postgres
  url: {env: SHOP_URL}
  tables: [public.customers, public.orders]
  snapshot: never  # Rows that have not changed have no stale entries.
sink:
  type: python
  call: invalidate:Invalidator
  secrets:
    url: {env: CACHE_URL}
