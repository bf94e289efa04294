//! Write streams. The store counts each one's rows, and judges every call in its commit. The rows
//! of a `PENDING` or `BUFFERED` stream wait in a hidden table, numbered by their offsets.

mod ddl;
mod handle;
mod publish;

use freshetdb_sql::Name;
use freshetdb_store::Stream;

pub(crate) use ddl::{create, remove, report_hidden_rows};
pub use handle::{Acknowledged, PendingAppend, WriteStream};
pub(crate) use publish::{commit, finalize, flush};

use crate::access::{Access, Space};
use crate::engine::Engine;
use crate::{Error, Result, WriteCode, catalog};

/// What `STREAM` may call the stream that every table and topic has.
pub(crate) fn is_default(name: &Name) -> bool {
    name.text.eq_ignore_ascii_case("_default")
}

pub(crate) fn no_offsets() -> Error {
    Error::refused(
        WriteCode::InvalidArgument,
        "the default stream has no offsets; CREATE WRITE STREAM makes one that has",
    )
}

pub(crate) fn named(engine: &Engine, name: &Name) -> Result<Stream> {
    let stream = engine
        .store
        .stream_named(&name.text)
        .filter(|stream| !stream.has_expired(engine.clock.now()));
    stream.ok_or_else(|| Error::from(freshetdb_store::Error::no_stream(name)).at(name.span))
}

/// Those of [`all`] whose target the user may describe.
pub(crate) fn visible(access: &Access) -> Vec<Stream> {
    let mut streams = all(access.engine);
    streams.retain(|stream| {
        catalog::name_of(access.engine, stream.spec.target)
            .is_some_and(|target| access.may_describe(Space::Object, &target))
    });
    streams
}

/// The streams that have not expired, by name.
pub(crate) fn all(engine: &Engine) -> Vec<Stream> {
    let (mut streams, now) = (engine.store.streams(), engine.clock.now());
    streams.retain(|stream| !stream.has_expired(now));
    streams.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
    streams
}
