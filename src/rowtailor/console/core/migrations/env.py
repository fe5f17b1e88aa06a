"""Alembic runs this file, on the connection that `store.Store` hands it."""

from alembic import context

from rowtailor.console.core.tables import metadata

context.configure(context.config.attributes["connection"], target_metadata=metadata)
with context.begin_transaction():
    context.run_migrations()
