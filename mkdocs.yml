site_name: Rowtailor
site_description: Change data capture with exact types, shaped by a YAML spec.
strict: true
theme:
  name: readthedocs
  # The theme would load its highlighter from another host.
  highlightjs: false
  navigation_depth: 2
extra_css: [site.css]
hooks: [tools/site_hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /examples/

nav:
  - index.md
  - Start:
      - quickstart.md
      - install.md
      - Examples: examples/README.md
  - "Guides: build a pipeline":
      - copy-and-prove.md
      - history.md
      - hiding.md
      - routing.md
      - outbox.md
      - several-sinks.md
      - lake.md
      - search.md
      - saved-events.md
      - console.md
  - "Guides: write Python":
      - python.md
      - custom-steps.md
      - testing.md
      - plugins.md
  - "Guides: run in production":
      - preview-and-check.md
      - ci.md
      - deploy.md
      - on-call.md
      - operations.md
      - schema-changes.md
      - dead-letters.md
      - failover.md
      - scaling.md
      - console-team.md
      - single-sign-on.md
  - "Guides: move to Rowtailor":
      - takeover.md
      - airbyte.md
  - "Reference: specs":
      - spec.md
      - steps.md
      - templates.md
      - connections.md
      - diagnostics.md
      - limits.md
  - "Reference: sources and sinks":
      - postgres.md
      - mysql.md
      - mongodb.md
      - vitess.md
      - other-databases.md
      - kafka.md
      - avro.md
      - sinks.md
      - mirror.md
  - "Reference: behaviour":
      - guarantees.md
      - snapshots.md
      - verify.md
      - debezium.md
      - differences.md
  - The project:
      - benchmarks.md
      - CHANGELOG.md
      - architecture.md
      - CONTRIBUTING.md
