version: 1
name: shop
environment: production
source: {type: file, paths: [events.jsonl]}
