//! The table of routes under `/api/v1`, from which the OpenAPI document is generated too.
//!
//! The doc comments of handlers, parameters and schemas become the API reference that users read. A handler's name is
//! its operation id, unless it states one.

mod access;
mod datasets;
mod history;
pub mod links;
mod models;
mod origins;
mod predictions;
mod runs;
mod servers;
mod shares;
mod streams;
mod workers;

use axum::{
    extract::DefaultBodyLimit,
    routing::{get, post},
};
use shoal_control::Settings;
use utoipa::{
    OpenApi,
    openapi::{
        ContentBuilder, Ref, RefOr, Required, ResponseBuilder,
        path::{Parameter, ParameterBuilder, ParameterIn},
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{problem::Problem, state::AppState};

#[derive(OpenApi)]
#[openapi(
    info(title = "Shoal", description = "Elastic distributed training."),
    servers((url = "/api/v1")),
    security(("token" = [])),
    components(schemas(Problem))
)]
struct ApiDoc;

pub fn all(settings: &Settings) -> OpenApiRouter<AppState> {
    let max_upload_bytes = usize::try_from(settings.limits.upload.as_u64()).unwrap_or(usize::MAX);
    let mut router = OpenApiRouter::with_openapi(ApiDoc::openapi())
        .routes(routes!(datasets::upload, datasets::list))
        .routes(routes!(predictions::predict))
        // A layer applies to the routes above it, so only those take large bodies.
        .layer(DefaultBodyLimit::max(max_upload_bytes))
        .routes(routes!(datasets::show, datasets::delete))
        .routes(routes!(datasets::file))
        .routes(routes!(datasets::validation_file))
        .routes(routes!(datasets::preview))
        .routes(routes!(datasets::reread))
        .routes(routes!(runs::create, runs::list))
        .routes(routes!(runs::show, runs::delete))
        .routes(routes!(runs::pause))
        .routes(routes!(runs::resume))
        .routes(routes!(runs::stop))
        .routes(routes!(runs::pace))
        .routes(routes!(models::weights))
        .routes(routes!(models::folder))
        .routes(routes!(origins::supply, origins::download))
        .routes(routes!(workers::providers))
        .routes(routes!(workers::hardware))
        .routes(routes!(workers::scale))
        .routes(routes!(workers::add, workers::list))
        .routes(routes!(workers::show, workers::remove))
        .routes(routes!(workers::stats))
        .routes(routes!(workers::logs))
        .routes(routes!(servers::list))
        .routes(routes!(servers::show, servers::remove))
        .routes(routes!(servers::blocks))
        .routes(routes!(history::steps))
        .routes(routes!(history::snapshots))
        .routes(routes!(history::validations))
        .routes(routes!(history::checkpoints, history::checkpoint))
        .routes(routes!(history::series))
        .routes(routes!(history::export))
        .routes(routes!(history::timeline))
        .routes(routes!(access::session))
        .routes(routes!(access::ticket))
        .routes(routes!(shares::create, shares::list))
        .routes(routes!(shares::revoke))
        .routes(routes!(history::events))
        .routes(routes!(streams::run_stream))
        .routes(routes!(streams::state_stream))
        // Only Shoal's own processes use these routes, so the OpenAPI document leaves them out.
        .route("/runs/{id}/admission", post(links::admission))
        .route("/runs/{id}/link", get(links::worker))
        .route("/runs/{id}/heartbeat", get(links::worker_heartbeat))
        .route("/runs/{id}/server-link", get(links::server))
        .route("/runs/{id}/server-heartbeat", get(links::server_heartbeat));
    add_shared_definitions(router.get_openapi_mut());
    router
}

/// Adds what every operation has in common: the bearer token, the types of path parameters, and the error response.
fn add_shared_definitions(openapi: &mut utoipa::openapi::OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    openapi.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let error_response =
        ResponseBuilder::new().description("A refusal").content("application/problem+json", problem).build();
    for (template, path) in &mut openapi.paths.paths {
        let names = template.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name: &str| {
            let schema = Ref::from_schema_name(match name {
                "worker" => "WorkerId",
                "server" => "ServerId",
                "share" => "ShareId",
                _ if template.starts_with("/datasets") => "DatasetId",
                _ => "RunId",
            });
            ParameterBuilder::new()
                .name(name)
                .parameter_in(ParameterIn::Path)
                .required(Required::True)
                .schema(Some(schema))
                .build()
        };
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten()
        {
            let declared = operation.parameters.get_or_insert_default();
            declared.retain(|declared| {
                !matches!(declared, RefOr::T(Parameter { parameter_in: ParameterIn::Path, .. }))
            });
            declared.extend(names.clone().map(parameter).map(Into::into));
            operation.responses.responses.insert("default".to_owned(), error_response.clone().into());
        }
    }
}
