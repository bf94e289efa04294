//! `.sys/streaming_queries`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use serde_json::json;

use super::Columns;
use crate::Result;
use crate::access::Access;
use crate::query::{self, Live, QueryRecord, Status};

struct Row {
    record: Arc<QueryRecord>,
    live: Live,
}

pub(super) fn rows(access: &Access) -> Result<RecordBatch> {
    let engine = access.engine;
    let queries = query::visible(access);
    let rows: Vec<_> = queries
        .iter()
        .map(|query| Row { record: query.record(), live: query.live_for(access) })
        .collect();
    let is_executing = |row: &Row| {
        !matches!(row.live.status, Status::Creating | Status::Created | Status::Stopped)
    };
    let previous = |row: &Row| {
        let ids = row.record.executions.iter().skip(usize::from(is_executing(row)));
        json!(ids.map(u64::to_string).collect::<Vec<_>>()).to_string()
    };
    Columns::of(&rows)
        .text("Path", |row| row.record.name.clone())
        .text("Status", |row| row.live.status.to_string())
        .text("Issues", |row| issues(&row.live))
        .text("Plan", |row| {
            row.live
                .plan
                .as_ref()
                .map(|plan| json!({ "plan": plan.lines().collect::<Vec<_>>() }).to_string())
        })
        .text("Ast", |row| row.live.plan.as_deref().map(str::to_owned))
        .text("Text", |row| row.record.text.clone())
        .flag("Run", |row| row.record.options.run)
        .text("ResourcePool", |row| row.record.options.resource_pool.clone())
        .count("RetryCount", |row| row.live.retries)
        .time("LastFailAt", |row| row.live.last_fail_at)
        .time("SuspendedUntil", |row| row.live.suspended_until)
        .text("LastExecutionId", |row| {
            row.record
                .executions
                .first()
                .filter(|_| is_executing(row))
                .map_or_else(String::new, u64::to_string)
        })
        .text("PreviousExecutionIds", previous)
        .count("InputRows", |row| row.live.counters().input_rows)
        .count("OutputRows", |row| row.live.counters().output_rows)
        .count("LateRows", |row| row.live.counters().late_rows)
        .count("RejectedRows", |row| row.live.counters().rejected_rows)
        .count("LagRows", |row| row.live.lag(engine))
        .time("Watermark", |row| {
            row.live
                .progress
                .as_ref()
                .map(|progress| progress.watermark)
                .filter(|&time| time != i64::MIN)
        })
        .count("StateBytes", |row| row.live.state_bytes)
        .time("LastCheckpointAt", |row| row.live.last_checkpoint_at)
        .float("CpuSeconds", |row| row.live.counters().cpu_nanos as f64 / 1e9)
        .text("OpenWindows", |row| row.live.time.open_windows.clone())
        .text("Owner", |row| row.record.owner.clone())
        .text("RunsAs", |row| row.record.author().to_owned())
        .finish()
}

/// What is wrong now, in YDB's shape.
fn issues(live: &Live) -> String {
    let errors = live.failure.iter().map(|message| (message, "error"));
    let warnings = live
        .checkpoint_failure
        .iter()
        .chain(&live.queued)
        .chain(&live.time.warnings)
        .map(|message| (message, "warning"));
    let issues = errors
        .chain(warnings)
        .map(|(message, severity)| json!({ "message": message, "severity": severity }));
    match issues.collect::<Vec<_>>() {
        issues if issues.is_empty() => "{}".to_owned(),
        issues => json!({ "issues": issues }).to_string(),
    }
}
