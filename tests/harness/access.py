"""Finds out which routes a token may use."""

from harness.run import Run
from harness.standard import StandardServer


def route_statuses(server: StandardServer, token: str, run: Run) -> dict[tuple[str, str], int]:
    """Calls every documented route and the workers' link with `token`, and returns each status by method and path."""
    paths = server.call("GET", "/openapi.json")["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods] + [("get", "/runs/{id}/link")]
    headers = {"Authorization": f"Bearer {token}"}

    def status(method: str, path: str) -> int:
        resource = server.data["dataset"] if path.startswith("/datasets") else run.id
        url = path.format(id=resource, worker=1, server=0, share="s", name="n", step=1)
        return server.http.request(method, url, headers=headers).status_code

    return {route: status(*route) for route in routes}
