"""The console's pages. They call the actions of `console.core`, and hold no rules of their own."""

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from nicegui import app as pages
from nicegui import ui

# Importing a module adds its pages to `router`.
from rowtailor.console.pages import (  # noqa: F401
    admin,
    alerts,
    dead_letters,
    events,
    history,
    overview,
    pipelines,
    policy,
    promotion,
    settings,
    verification,
    wizard,
)
from rowtailor.console.pages.layout import handle_not_found, router


def mount_pages(app: FastAPI) -> None:
    """Mount the pages at `/`. The middleware lets only logged-in users reach them."""
    pages.include_router(router)
    pages.add_exception_handler(404, handle_not_found)
    pages.add_exception_handler(RequestValidationError, handle_not_found)
    ui.run_with(
        app,
        title="Rowtailor",
        favicon="✂️",
        dark=None,
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        reconnect_timeout=30,
        show_welcome_message=False,
    )
