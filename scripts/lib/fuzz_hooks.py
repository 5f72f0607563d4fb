"""Keeps the requests of Schemathesis harmless. Loaded by scripts/check-sdks."""

import os

import schemathesis

# The settings of a cluster that make the server call an address.
ADDRESSES = ("kubeconfig", "prometheus")
OWN_TOKEN = ("current", os.environ["OWN_TOKEN_ID"])


@schemathesis.hook
def before_call(context, case, kwargs):
    operation = case.operation.definition.raw["operationId"]
    if operation in ("create_cluster", "update_cluster"):
        # Anything but an object might be read as YAML that holds one.
        body = case.body if isinstance(case.body, dict) else {}
        case.body = {name: value for name, value in body.items() if name not in ADDRESSES}
    elif operation == "get_logs" and case.query:
        case.query.pop("follow", None)  # no job ever runs, so it would wait for ever
    elif operation == "revoke_token" and case.path_parameters.get("id") in OWN_TOKEN:
        case.path_parameters["id"] = "another"
    elif operation in ("update_user", "delete_user") and case.path_parameters.get("name") == "root":
        case.path_parameters["name"] = "nightly"  # of the example for create_user
