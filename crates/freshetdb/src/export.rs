//! `COPY ... TO`.

use std::path::PathBuf;

use freshetdb_formats::{FileFormat, FileWriter, WriteOptions};
use freshetdb_sql::sqlparser::ast::Spanned;
use freshetdb_sql::{Options, Query};
use futures::TryStreamExt;

use crate::planner::Planner;
use crate::{Error, ProgressUnit, Result, Session, Span, write};

/// Writes the file whole or not at all, and returns the number of rows.
pub(crate) async fn copy_to(
    session: &Session,
    query: &Query,
    path: PathBuf,
    mut options: Options,
) -> Result<u64> {
    let engine = &session.engine;
    let format = write::take_format(&mut options)?.or_else(|| FileFormat::from_path(&path));
    let mut write_options = WriteOptions::new(
        format.ok_or_else(|| write::unclear_format(&path.display(), Span::empty()))?,
    );
    for setting in WriteOptions::KEYS.iter().filter_map(|key| options.take(key)) {
        write_options
            .set(&setting.key, &setting.text()?)
            .map_err(|error| Error::sql(error.to_string(), setting.span))?;
    }
    options.finish("COPY ... TO", &[&["format"][..], WriteOptions::KEYS].concat())?;

    let state = session.state();
    let plan = Planner::finite(engine, &state).query(query)?;
    let mut batches = write::execute(state, plan, query.ast.span()).await?;
    let schema = batches.schema();
    let mut file =
        engine.blocking(move || Ok(FileWriter::create(&path, schema, &write_options)?)).await?;
    let (mut rows, mut next) = (0, batches.try_next().await?);
    while let Some(batch) = next {
        rows += batch.num_rows() as u64;
        let written = engine.blocking(move || Ok(file.write(&batch).map(|()| file)?));
        let (written, read) = tokio::join!(written, batches.try_next());
        (file, next) = (written?, read?);
        session.reporter.progress(rows, None, ProgressUnit::Rows);
    }
    let escaped = file.escaped_cells();
    engine.blocking(move || Ok(file.finish()?)).await?;
    if escaped > 0 {
        session.reporter.notice(format!(
            "{escaped} cell(s) got a leading ' so that a spreadsheet does not run them as formulas; \
             COPY ... FROM takes it off WITH (ESCAPE_FORMULAS = TRUE)"
        ));
    }
    Ok(rows)
}
