//! The table of routes under `/api/v1`, with who may use each, from which the OpenAPI document is generated too.
//!
//! The doc comments of handlers, parameters and schemas become the API reference that users read. A handler's name is
//! its operation id, unless it states one.

mod access;
mod backups;
mod datasets;
mod history;
mod history_csv;
pub mod links;
mod models;
mod origins;
mod predictions;
mod runs;
mod servers;
mod shares;
mod streams;
mod table;
mod team;
mod workers;

use axum::routing::{get, post};
use shoal_control::Settings;
use table::{RouteTable, operations};
use utoipa::{
    OpenApi,
    openapi::{
        ContentBuilder, Ref, RefOr, Required, ResponseBuilder,
        path::{Parameter, ParameterBuilder, ParameterIn},
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    auth::Allow::{self, Launch, Member, Owner, Script, Share, Ticket, Viewer, Worker, WorkerData},
    problem::Problem,
    state::AppState,
};

const ADMINS_ONLY: &[Allow] = &[];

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
    let table = RouteTable::new(ApiDoc::openapi())
        .upload(routes!(datasets::upload), &[Member])
        .read(routes!(predictions::predict), &[Member])
        .with_body_limit(max_upload_bytes);
    let mut router = [dataset_routes, run_routes, group_routes, history_routes, access_routes, link_routes]
        .into_iter()
        .fold(table, |table, add| add(table))
        .into_router();
    add_shared_definitions(router.get_openapi_mut());
    router
}

fn dataset_routes(table: RouteTable) -> RouteTable {
    table
        .read(routes!(datasets::list), &[Viewer])
        .read(routes!(datasets::show), &[Viewer])
        .read(routes!(datasets::images), &[Viewer])
        .change(routes!(datasets::edit), &[Owner])
        .change(routes!(datasets::delete), &[Owner])
        .read(routes!(datasets::file), &[Member, WorkerData])
        .read(routes!(datasets::validation_file), &[Member, WorkerData])
        .read(routes!(datasets::preview), &[Viewer])
        .upload(routes!(datasets::reread), &[Member])
}

fn run_routes(table: RouteTable) -> RouteTable {
    table
        .change(routes!(runs::create), &[Member])
        .change(routes!(runs::fork), &[Member])
        .read(routes!(runs::list), &[Viewer])
        .read(routes!(runs::show), &[Viewer, Share, Script])
        .change(routes!(runs::edit), &[Owner])
        .change(routes!(runs::delete), &[Owner])
        .change(routes!(runs::pause), &[Owner])
        .change(routes!(runs::resume), &[Owner])
        .change(routes!(runs::stop), &[Owner])
        .change(routes!(runs::pace), &[Owner])
        .read(routes!(models::weights), &[Viewer, Share, Script])
        .read(routes!(models::folder), &[Viewer, Share])
        .upload(routes!(origins::supply), &[Owner, Script])
        .read(routes!(origins::download), &[Viewer, Share, Script])
}

fn group_routes(table: RouteTable) -> RouteTable {
    table
        .read(routes!(workers::providers), &[Viewer])
        .read(routes!(workers::hardware), &[Viewer])
        .read(routes!(team::queue), &[Viewer])
        .change(routes!(workers::scale), &[Owner])
        .change(routes!(workers::add), &[Owner])
        .read(routes!(workers::list), &[Viewer, Share])
        .read(routes!(workers::show), &[Viewer, Share])
        .change(routes!(workers::remove), &[Owner])
        .read(routes!(workers::stats), &[Viewer, Share])
        .read(routes!(workers::logs), &[Viewer, Share])
        .read(routes!(servers::list), &[Viewer, Share])
        .read(routes!(servers::show), &[Viewer, Share])
        .change(routes!(servers::remove), &[Owner])
        .read(routes!(servers::blocks), &[Viewer, Share])
}

fn history_routes(table: RouteTable) -> RouteTable {
    table
        .read(routes!(history::steps), &[Viewer, Share])
        .read(routes!(history::snapshots), &[Viewer, Share])
        .read(routes!(history::costs), &[Viewer, Share])
        .read(routes!(history::validations), &[Viewer, Share])
        .read(routes!(history::checkpoints), &[Viewer, Share])
        .change(routes!(history::checkpoint), &[Owner])
        .read(routes!(models::checkpoint), &[Viewer, Share, Script])
        .read(routes!(history::series), &[Viewer, Share])
        .read(routes!(history_csv::export), &[Viewer, Share])
        .read(routes!(history::report), &[Viewer, Share])
        .read(routes!(history::timeline), &[Viewer, Share])
        .read(routes!(history::events), &[Viewer, Share])
        .read(routes!(streams::run_stream), &[Viewer, Share])
        .read(routes!(streams::state_stream), &[Viewer])
}

fn access_routes(table: RouteTable) -> RouteTable {
    table
        .read(routes!(access::session), &[Viewer, Share])
        .change(routes!(access::ticket), &[Owner])
        .change(routes!(shares::create), &[Owner])
        .read(routes!(shares::list), &[Viewer])
        .change(routes!(shares::revoke), &[Owner])
        .change(routes!(team::create_token), ADMINS_ONLY)
        .read(routes!(team::list_tokens), ADMINS_ONLY)
        .change(routes!(team::revoke_token), ADMINS_ONLY)
        .read(routes!(team::audit), ADMINS_ONLY)
        .upload(routes!(backups::backup), ADMINS_ONLY)
}

fn link_routes(table: RouteTable) -> RouteTable {
    let joiners = &[Owner, Worker, Ticket];
    table
        .internal("/lend", "lend", get(links::lend), &[Worker])
        .internal("/runs/{id}/admission", "admission", post(links::admission), &[Launch])
        .internal("/runs/{id}/link", "join", get(links::worker), joiners)
        .internal("/runs/{id}/heartbeat", "heartbeat", get(links::worker_heartbeat), joiners)
        .internal("/runs/{id}/server-link", "join_param_server", get(links::server), joiners)
        .internal("/runs/{id}/server-heartbeat", "heartbeat", get(links::server_heartbeat), joiners)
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
                "step" => "Step",
                "share" => "ShareId",
                "name" => "TokenName",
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
        for operation in operations(path) {
            let declared = operation.parameters.get_or_insert_default();
            declared.retain(|declared| {
                !matches!(declared, RefOr::T(Parameter { parameter_in: ParameterIn::Path, .. }))
            });
            declared.extend(names.clone().map(parameter).map(Into::into));
            operation.responses.responses.insert("default".to_owned(), error_response.clone().into());
        }
    }
}
