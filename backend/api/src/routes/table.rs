//! A table of routes that takes none without saying who may use it.

use axum::{extract::DefaultBodyLimit, routing::MethodRouter};
use serde_json::json;
use utoipa::openapi::{OpenApi, PathItem, path::Operation};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::{
    auth::{Allow, Auditing, Rule},
    state::AppState,
};

pub struct RouteTable(OpenApiRouter<AppState>);

impl RouteTable {
    pub fn new(openapi: OpenApi) -> Self {
        Self(OpenApiRouter::with_openapi(openapi))
    }

    pub fn into_router(self) -> OpenApiRouter<AppState> {
        self.0
    }

    /// Adds a route that changes nothing.
    pub fn read(self, route: UtoipaMethodRouter<AppState>, allowed: &'static [Allow]) -> Self {
        self.add(route, allowed, Auditing::Never)
    }

    pub fn change(self, route: UtoipaMethodRouter<AppState>, allowed: &'static [Allow]) -> Self {
        self.add(route, allowed, Auditing::Always)
    }

    /// Adds a route that makes a change, unless its client leaves before the response.
    pub fn upload(self, route: UtoipaMethodRouter<AppState>, allowed: &'static [Allow]) -> Self {
        self.add(route, allowed, Auditing::UnlessAborted)
    }

    /// Adds a route that the OpenAPI document leaves out, because only Shoal's own processes use it. `action` names it in
    /// the audit log.
    pub fn internal(
        self,
        path: &str,
        action: &str,
        route: MethodRouter<AppState>,
        allowed: &'static [Allow],
    ) -> Self {
        let rule = Rule { allowed, action: action.to_owned(), auditing: Auditing::IfMarked };
        Self(self.0.route(path, rule.guard(route)))
    }

    /// Sets the limit on the bodies of the routes that have been added so far.
    pub fn with_body_limit(self, bytes: usize) -> Self {
        Self(self.0.layer(DefaultBodyLimit::max(bytes)))
    }

    fn add(self, route: UtoipaMethodRouter<AppState>, allowed: &'static [Allow], auditing: Auditing) -> Self {
        let (schemas, mut paths, route) = route;
        let operation =
            paths.paths.values_mut().flat_map(operations).next().expect("a route has an operation");
        operation.extensions.get_or_insert_default().insert("x-allow".to_owned(), json!(allowed));
        let rule = Rule { allowed, action: operation.operation_id.clone().unwrap_or_default(), auditing };
        Self(self.0.routes((schemas, paths, rule.guard(route))))
    }
}

pub fn operations(path: &mut PathItem) -> impl Iterator<Item = &mut Operation> {
    [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete].into_iter().flatten()
}
