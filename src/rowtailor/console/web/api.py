"""The API. Each route is one action of `console.core`, and takes that action's parameters."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response
from pydantic import BaseModel, TypeAdapter, create_model

from rowtailor.console.core import (
    accounts,
    alerts,
    audit,
    catalog,
    deployments,
    drafts,
    edits,
    environments,
    policy,
    recovery,
    samples,
    schema_files,
    secrets,
    templates,
    verification,
    versions,
)
from rowtailor.console.core.access import REQUIRED_ROLES
from rowtailor.console.web.middleware import actor_of
from rowtailor.options import Unquoted

PREFIX = "/api/v1"
_PIPELINE = "/pipelines/{pipeline}"
_VERSION = _PIPELINE + "/versions/{version}"
_INSTANCE = _PIPELINE + "/environments/{environment}"

Action = Callable[..., Any]
ROUTES: dict[str, Action] = {
    "GET /pipelines": deployments.list_pipelines,
    "POST /pipelines": drafts.create_pipeline,
    f"GET {_PIPELINE}": drafts.get_draft,
    f"PUT {_PIPELINE}": drafts.save_draft,
    f"DELETE {_PIPELINE}": deployments.delete_pipeline,
    f"GET {_PIPELINE}/edit": edits.get_edit,
    f"PUT {_PIPELINE}/edit": edits.keep_edit,
    f"DELETE {_PIPELINE}/edit": edits.discard_edit,
    f"GET {_PIPELINE}/schema-file": schema_files.get_schema_file,
    f"PUT {_PIPELINE}/schema-file": schema_files.put_schema_file,
    f"DELETE {_PIPELINE}/schema-file": schema_files.delete_schema_file,
    f"POST {_PIPELINE}/test-connection": catalog.test_connection,
    f"POST {_PIPELINE}/check": catalog.check_text,
    f"POST {_PIPELINE}/preview": catalog.preview_text,
    f"POST {_PIPELINE}/preflight": versions.preflight,
    f"POST {_PIPELINE}/deploy": versions.deploy,
    f"GET {_PIPELINE}/versions": versions.list_versions,
    f"GET {_VERSION}": versions.get_version,
    f"GET {_VERSION}/diff": versions.diff_versions,
    f"POST {_VERSION}/approve": versions.approve,
    f"POST {_VERSION}/reject": versions.reject,
    "GET /approvals": versions.list_approvals,
    f"GET {_PIPELINE}/environments": deployments.list_overviews,
    f"GET {_INSTANCE}/connection": deployments.get_connection,
    f"GET {_INSTANCE}/metrics": deployments.read_metrics,
    f"GET {_INSTANCE}/events": samples.list_events,
    f"POST {_INSTANCE}/pause": deployments.pause,
    f"POST {_INSTANCE}/resume": deployments.resume,
    f"POST {_INSTANCE}/start-over": deployments.start_over,
    f"POST {_INSTANCE}/verify": verification.verify,
    f"GET {_INSTANCE}/verify": verification.get_verification,
    f"DELETE {_INSTANCE}/verify": verification.stop_verification,
    f"GET {_INSTANCE}/dead-letter-count": recovery.count_dead_letters,
    f"GET {_INSTANCE}/dead-letters": recovery.list_dead_letters,
    f"GET {_INSTANCE}/dead-letters/{{letter}}": recovery.show_dead_letter,
    f"POST {_INSTANCE}/dead-letters/replay": recovery.replay_dead_letters,
    f"POST {_INSTANCE}/dead-letters/discard": recovery.discard_dead_letters,
    f"GET {_INSTANCE}/tables": recovery.list_captured_tables,
    f"POST {_INSTANCE}/resnapshot": recovery.resnapshot,
    f"DELETE {_INSTANCE}": deployments.undeploy,
    "GET /templates": templates.list_templates,
    "POST /templates": templates.save_template,
    "POST /templates/{template}/pipelines": templates.start_from_template,
    "DELETE /templates/{name}": templates.delete_template,
    "GET /alerts": alerts.list_alerts,
    "GET /webhook": alerts.get_webhook,
    "PUT /webhook": alerts.set_webhook,
    "GET /environments": environments.list_environments,
    "POST /environments": environments.add_environment,
    "PUT /environments/{name}": environments.put_environment,
    "DELETE /environments/{name}": environments.delete_environment,
    "GET /secrets": secrets.list_secrets,
    "POST /secrets": secrets.add_secret,
    "PUT /secrets/{name}": secrets.put_secret,
    "DELETE /secrets/{name}": secrets.delete_secret,
    "GET /policy": policy.get_policy,
    "PUT /policy": policy.set_policy,
    "POST /policy/hosts": policy.allow_hosts,
    "GET /me": accounts.get_me,
    "PUT /me/password": accounts.change_password,
    "POST /me/logout": accounts.log_out,
    "GET /tokens": accounts.list_tokens,
    "POST /tokens": accounts.create_token,
    "DELETE /tokens/{token_id}": accounts.revoke_token,
    "GET /users": accounts.list_users,
    "POST /users": accounts.add_user,
    "PUT /users/{name}/role": accounts.set_role,
    "PUT /users/{name}/password": accounts.reset_password,
    "DELETE /users/{name}": accounts.remove_user,
    "GET /audit": audit.read_audit_log,
}


def api_routes() -> APIRouter:
    router = APIRouter(prefix=PREFIX)
    for route, action in ROUTES.items():
        method, path = route.split()
        router.add_api_route(
            path,
            _to_endpoint(action, method, path),
            methods=[method],
            name=action.__name__,
            operation_id=action.__name__,
            tags=[action.__module__.rpartition(".")[2]],
            description=f"{inspect.getdoc(action)}\n\nNeeds the role {REQUIRED_ROLES[action]}.",
        )
    return router


def describe_responses(app: FastAPI) -> None:
    """Add to the OpenAPI document what FastAPI cannot infer: responses and authentication."""
    document = app.openapi()
    responses, components = msgspec.json.schema_components(
        [inspect.signature(action).return_annotation for action in ROUTES.values()],
        schema_hook=lambda model: TypeAdapter(model).json_schema(),
        ref_template="#/components/schemas/{name}",
    )
    for route, response in zip(ROUTES, responses, strict=True):
        method, path = route.split()
        document["paths"][PREFIX + path][method.lower()]["responses"] = {
            "200": {"description": "Done.", "content": {"application/json": {"schema": response}}},
            "4XX": {"description": "Refused, with a `message`, a `fix` and the spec's `problems`."},
        }
    document["components"]["schemas"] = components | document["components"]["schemas"]
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]


def _to_endpoint(action: Action, method: str, path: str) -> Callable[..., Response]:
    """Parameters outside the path come from the query for GET and DELETE, else from JSON."""

    def endpoint(request: Request, body: Any = None, **arguments: Any) -> Response:
        response = action(actor_of(request), **arguments, **dict(body or {}))
        return Response(_ENCODER.encode(response), media_type="application/json")

    actor, *others = inspect.signature(action).parameters.values()
    in_url = [each for each in others if method in ("GET", "DELETE") or f"{{{each.name}}}" in path]
    parameters = [actor.replace(name="request", annotation=Request), *in_url]
    if in_body := [each for each in others if each not in in_url]:
        parameters.append(_to_body(action.__name__, in_body))
    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return endpoint


def _to_body(name: str, parameters: list[Parameter]) -> Parameter:
    """Unknown keys are refused: a rollback with `version` misspelt would deploy the draft."""
    fields: dict[str, Any] = {
        each.name: (each.annotation, ... if each.default is each.empty else each.default)
        for each in parameters
    }
    model = create_model(f"{name}_body", __config__={"extra": "forbid"}, **fields)
    is_needed = any(each.default is each.empty for each in parameters)
    default = Parameter.empty if is_needed else None
    return Parameter("body", Parameter.KEYWORD_ONLY, annotation=model, default=default)


def _to_plain(value: BaseModel | Unquoted) -> Any:
    return value.model_dump() if isinstance(value, BaseModel) else str(value)


# Pydantic would write a row's decimals as strings, so msgspec encodes the responses.
_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=_to_plain)
