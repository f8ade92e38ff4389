//! The calls of the JSON API. The routes and the OpenAPI file are both made from this list.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{MethodFilter, MethodRouter, get, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use sinter_common::Error;

use super::call::{ApiCall, ApiError, Reply, json_response};
use super::{ApiBackend, api, openapi};

#[derive(Clone, Copy)]
pub(super) struct Parameter {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    pub(super) is_required: bool,
}

const fn optional(name: &'static str, help: &'static str) -> Parameter {
    Parameter { name, help, is_required: false }
}

const fn required(name: &'static str, help: &'static str) -> Parameter {
    Parameter { name, help, is_required: true }
}

/// A GET has its parameters in the query, and a POST in the body.
#[derive(Clone, Copy)]
pub(super) enum Input {
    Get(&'static [Parameter]),
    Post(&'static [Parameter]),
    /// The body has a stage and its flags. With `is_bulk`, it may also have `maintain` and a pattern.
    PostCommand {
        is_bulk: bool,
    },
}

pub(super) struct Operation {
    pub(super) name: &'static str,
    pub(super) path: &'static str,
    pub(super) summary: &'static str,
    pub(super) input: Input,
    pub(super) answer: fn(&mut SchemaGenerator) -> Schema,
    route: MethodRouter<Arc<ApiBackend>>,
}

fn operation<T, F>(
    (name, path, summary): (&'static str, &'static str, &'static str),
    input: Input,
    answer: fn(Arc<ApiBackend>, ApiCall) -> F,
) -> Operation
where
    T: JsonSchema + Serialize + 'static,
    F: Future<Output = Reply<T>> + Send + 'static,
{
    let handle = move |State(backend), call: ApiCall| async move {
        if let Input::Get(parameters) | Input::Post(parameters) = input {
            call.check_keys(&Vec::from_iter(parameters.iter().map(|own| own.name)))?;
        }
        let document = serde_json::to_vec(&answer(backend, call).await?).map_err(Error::internal)?;
        Reply::Ok(json_response(StatusCode::OK, document))
    };
    let method = if matches!(input, Input::Get(_)) { MethodFilter::GET } else { MethodFilter::POST };
    Operation {
        name,
        path,
        summary,
        input,
        answer: SchemaGenerator::subschema_for::<T>,
        route: on(method, handle),
    }
}

/// Appends the parameters that every call takes which opens a table.
macro_rules! with_table_options {
    ($($own:expr),+ $(,)?) => {
        &[
            $($own,)+
            optional("branch", "A branch of the table"),
            optional("output", "Where the versions of a plain folder are kept"),
            optional("conditional-puts", "Declare that every writer commits with conditional puts"),
            optional("no-other-writers", "Declare that nothing else writes to the table meanwhile"),
            optional("storage-lock", "Declare that every writer takes the storage-based lock"),
            optional("timeline-timezone", "The zone in which the writers stamp their commits"),
        ]
    };
}

const TABLE: Parameter = required("table", "A table's absolute path or URL, or catalog.namespace.table");
const ONE_OR_ALL: &[Parameter] = &[optional("table", "The table. Without it, the call is for all tables")];
pub(super) const NAME: &[Parameter] = with_table_options![TABLE];
const CHECK: &[Parameter] =
    with_table_options![TABLE, optional("stage", "The stage whose credentials and needs are checked")];
const DETAILS: &[Parameter] = &[TABLE, optional("limit", "How many partitions to list, the worst first")];
const INSPECTION: &[Parameter] = with_table_options![
    required("table", "A table, a catalog, a namespace, or a pattern such as lake.db.*"),
    optional("target-size", "The size of file to judge by"),
    optional("sort-by", "The order to judge by, in place of the policy's or the table's"),
];
const JOB_FILTERS: &[Parameter] = &[
    optional("table", "Only the jobs of this table"),
    optional("search", "Only the jobs of tables whose names contain this text"),
    optional("stage", "Only the jobs of this stage"),
    optional("state", "Only the jobs in this state, or with `open` those that have not ended"),
    optional("hide-idle", "With `true`, leave out the jobs that changed nothing and found nothing"),
    optional("limit", "How many jobs to list. Older ones that have not ended are listed too"),
];
const WAIT: &[Parameter] = &[optional("wait", "How long to wait for the job's end, up to 30s")];
const NOW: &[Parameter] =
    &[optional("now", "With `true`, the worker hands its tasks back instead of finishing them")];

#[rustfmt::skip]
pub(super) fn all() -> Vec<Operation> {
    use Input::{Get, Post, PostCommand};
    vec![
        operation(("start_job", "/jobs", "Start one stage on one table, or plan it with `dry-run`"), PostCommand { is_bulk: false }, api::submit),
        operation(("start_jobs", "/bulk-jobs", "Start a stage or `maintain` on a table, or on all that a pattern matches"), PostCommand { is_bulk: true }, api::submit_all),
        operation(("list_jobs", "/jobs", "List the jobs that the cluster remembers"), Get(JOB_FILTERS), api::jobs),
        operation(("show_job", "/jobs/{id}", "Show a job"), Get(WAIT), api::job),
        operation(("cancel_job", "/jobs/{id}/cancel", "Cancel a job, without waiting for its end"), Post(&[]), api::cancel),
        operation(("inspect", "/inspection", "Say what a table needs, or rank several"), Get(INSPECTION), api::inspection),
        operation(("check", "/check", "Try the coordinator's permissions on a table"), Post(CHECK), api::check),
        operation(("list_files", "/files", "List a table's live data files"), Get(NAME), api::files),
        operation(("list_tables", "/tables", "List the tables that policies watch"), Get(&[]), api::tables),
        operation(("show_table", "/table", "Show why a watched table is or is not being compacted"), Get(DETAILS), api::table),
        operation(("pause", "/pause", "Stop commits, and wait for any that is under way"), Post(ONE_OR_ALL), |backend, call| api::set_paused(backend, call, true)),
        operation(("resume", "/resume", "End a pause, and restart a table that Sinter has stopped"), Post(ONE_OR_ALL), |backend, call| api::set_paused(backend, call, false)),
        operation(("show_savings", "/savings", "Show what jobs have achieved over 30 days"), Get(&[]), api::savings),
        operation(("list_workers", "/workers", "List the leader's workers"), Get(&[]), api::workers),
        operation(("drain_worker", "/workers/{id}/drain", "Have a worker finish and exit, without waiting for that"), Post(NOW), api::drain),
        operation(("show_caller", "/caller", "Show whose token was sent"), Get(&[]), api::caller),
    ]
}

pub(super) fn routes() -> Router<Arc<ApiBackend>> {
    let unknown =
        |code| async move { ApiError(code, "the API has no such call; see /api/v1/openapi.json".to_owned()) };
    let described = get(|| async { json_response(StatusCode::OK, openapi().to_string()) });
    let routes = all().into_iter().fold(Router::new(), |routes, own| routes.route(own.path, own.route));
    routes
        .route("/openapi.json", described)
        .method_not_allowed_fallback(move || unknown(StatusCode::METHOD_NOT_ALLOWED))
        .fallback(move || unknown(StatusCode::NOT_FOUND))
}
