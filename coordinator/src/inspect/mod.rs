//! Says from metadata alone what is wrong with a table, why, and what to do.

mod advice;
mod causes;
mod findings;
mod queries;
mod ranking;
pub(crate) mod statistics;

use std::sync::Arc;
use std::time::Instant;

use sinter_common::options::{Mode, Options};
use sinter_common::{Error, ErrorKind, Result, now_ms, table_name};
use sinter_formats::{Activity, History, SurveyScope, Table, TableSettings};
use sinter_proto::{CompactRequest, InspectRequest, Inspection, Inspections, Order, Rules, TableName};

use self::findings::Findings;
use crate::planner::{rules, sorting, validate, with_new_sources};
use crate::settings::complete_compaction;
use crate::tables::TableResolver;

/// The metadata and the settings from which one table's inspection is worked out.
struct Inspector<'a> {
    name: &'a TableName,
    files: &'a Findings,
    history: &'a History,
    activity: &'a Activity,
    rules: Rules,
    order: Option<&'a Order>,
    settings: TableSettings,
    has_reservations: bool,
    /// Whether a policy watches the table.
    is_watched: bool,
    /// Whether the rules have the policy's number of small files.
    follows_policy: bool,
    policy: Options,
    now_ms: i64,
}

/// Inspects a table, or ranks those of a catalog, a namespace or a pattern.
pub async fn inspect(request: &InspectRequest, tables: &Arc<dyn TableResolver>) -> Result<Inspections> {
    let name = request.table.as_ref().ok_or_else(|| Error::usage("the request names no table"))?;
    let compact = request.compact.clone().unwrap_or_default();
    validate::check_compaction(&compact)?;
    if request.pattern.is_some() || (name.location.is_empty() && name.name.is_empty()) {
        if request.queries.is_some() {
            return Err(Error::usage("--queries is for one table; name one, or leave it out"));
        }
        return ranking::rank(request.pattern.as_deref(), name, &compact, tables).await;
    }
    let one = async {
        let (handle, policies) = (tables.find(name)?, tables.policies());
        let table = handle.open().await?;
        let mut found = read(name, &*table, &compact, &**tables).await?;
        if let Some(queries) = &request.queries {
            let reader = tables.column_reader()?;
            let (access, settings) = ((&*reader, &handle.resolved().storage), (compact.clone(), &policies));
            found.queries = Some(queries::advise(queries, (name, &*table), access, settings).await?);
        }
        Result::<_>::Ok(found)
    };
    match one.await {
        Ok(found) => Ok(Inspections { tables: vec![found], is_ranking: false }),
        // The last part of the name may be a namespace too.
        Err(error)
            if error.kind() == ErrorKind::NotFound
                && name.location.is_empty()
                && request.queries.is_none() =>
        {
            let namespace = [&name.namespace[..], std::slice::from_ref(&name.name)].concat();
            ranking::rank(None, &TableName { namespace, ..name.clone() }, &compact, tables)
                .await
                .or(Err(error))
        }
        Err(error) => Err(error),
    }
}

/// Finds a declaration about the table's writers with which Sinter could commit. Returns the name with it, and what
/// the operator must make sure of.
async fn find_declaration(name: &TableName, tables: &dyn TableResolver) -> Option<(TableName, &'static str)> {
    for (declared, condition) in sinter_formats::possible_declarations(name) {
        let try_it = async { tables.find(&declared)?.open().await?.head().await?.check_writable() };
        if try_it.await.is_ok() {
            return Some((declared, condition));
        }
    }
    None
}

async fn read(
    name: &TableName,
    table: &dyn Table,
    compact: &CompactRequest,
    tables: &dyn TableResolver,
) -> Result<Inspection> {
    let (started, head) = (Instant::now(), table.head().await?);
    let table_settings = head.settings();
    let policies = tables.policies();
    let (policy, mut compact) = (policies.settings_with(name, &head.properties()), compact.clone());
    complete_compaction(&mut compact, &policy);
    // A policy merges fewer files than the command does by default, and the advice must not promise less than it.
    let is_watched =
        policy.mode != Mode::Off && policies.patterns().any(|pattern| pattern.matches_location(name));
    let follows_policy = is_watched
        && compact.min_input_files.is_none()
        && policy.small_files != table_settings.min_input_files;
    compact.min_input_files = compact.min_input_files.or(follows_policy.then_some(policy.small_files));
    let order =
        compact.sorting.as_ref().map(|sorting| sorting::order(sorting, &*head)).transpose()?.flatten();
    let order = order.as_ref();
    let (rules, settings) = rules::resolve(&compact, &table_settings, order)?;
    let (mut survey, now_ms) =
        (head.survey(SurveyScope { order, ..SurveyScope::default() }).await?, now_ms());
    let files = Findings::of(&mut survey, order, rules, policy.cold_for_ms.unwrap_or(0), now_ms).await?;
    let plan_ms = started.elapsed().as_millis() as u64;
    let (history, activity) = match head.diagnostics() {
        Some(diagnostics) => futures::try_join!(diagnostics.history(), diagnostics.activity())?,
        None => Default::default(),
    };
    let is_writable = head.check_writable().is_ok();
    let declared = if is_writable { None } else { find_declaration(name, tables).await };
    let inspector = Inspector {
        name: declared.as_ref().map_or(name, |(declared, _)| declared),
        is_watched,
        follows_policy,
        files: &files,
        history: &history,
        activity: &activity,
        rules,
        order,
        settings: table_settings,
        has_reservations: table.capabilities().reservations.is_some(),
        policy,
        now_ms,
    };
    let mut found = Inspection {
        table: table_name::argument(name),
        format: history.format.clone(),
        totals: Some(with_new_sources(head.totals(), survey.new_sources.as_ref())),
        logs: files.logs,
        rows: files.rows,
        deleted_rows: files.deleted_rows,
        equality_delete_files: history.equality_delete_files,
        sizes: files.sizes.finish(),
        partitions: Some(inspector.spread()),
        history: Some(inspector.history_facts()),
        plan_ms,
        clustering: files.overlap.finish(),
        query_files: files.query_files(|_| false),
        overlap: files.picture.clone(),
        skipped: survey.left_out.lock().skipped.clone(),
        ..Inspection::default()
    };
    let target_source =
        settings.into_iter().find(|setting| setting.name == "target-size").unwrap_or_default().source;
    let over_partitioned = inspector.over_partitioned(&*head, &found).await?;
    found.advice = match over_partitioned.is_some() && files.of_old_specs.files > 0 {
        true => Some(inspector.advise_moves(&found, target_source)),
        false => inspector.advise(&*head, &found, target_source),
    };
    match (&mut found.advice, &declared) {
        (Some(advice), Some((_, condition))) => {
            advice.risks.insert(0, format!("First make sure that {condition}"))
        }
        (Some(advice), None) if !is_writable => (advice.commands, advice.way_back) = (Vec::new(), None),
        _ => {}
    }
    found.causes = inspector.causes(&found, over_partitioned);
    found.warnings = inspector.warnings(&*head);
    Ok(found)
}
