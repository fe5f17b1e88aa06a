version: 1
name: shop
source: {type: file, paths: [events.jsonl]}
transforms:
  - {type: Shape, as: row}
  - {type: CastFields, tables: [items], fields: {size: integer}}
on_error: dead_letter
