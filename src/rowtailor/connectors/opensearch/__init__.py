"""The `opensearch` sink. It keeps to the API that Elasticsearch shares."""
