//! Reading the rows of extents.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, new_null_array};
use arrow::datatypes::SchemaRef;

use super::{Body, Extent, OpenPiece, Topic};
use crate::rows::batch_of;
use crate::{Error, Result, Rows};

/// Consecutive rows of one stored block.
struct Slice {
    piece: OpenPiece,
    block: usize,
    rows: Range<usize>,
}

impl Slice {
    fn block_key(&self) -> (u64, usize) {
        (self.piece.piece.extents.start, self.block)
    }
}

/// The columns asked for, and those to fetch for them.
struct Projection<'a> {
    schema: SchemaRef,
    requested: &'a [usize],
    /// Ascending and distinct.
    stored: Vec<usize>,
}

impl Topic {
    /// The columns at `projection` of the rows of `extents`, in that order.
    ///
    /// Only an extent's partition and offsets matter, so it may be clipped or widened. Each stored
    /// block is fetched once, and rows that all lie together in one block are not copied again.
    /// An empty projection fetches nothing, not even the lag.
    pub fn read(&self, extents: &[Extent], projection: &[usize]) -> Result<Rows> {
        self.segments.objects.check_open()?;
        extents.iter().try_for_each(|extent| self.check(extent))?;
        let projection = self.project(projection)?;
        if projection.requested.is_empty() {
            let rows = extents.iter().map(Extent::rows).sum::<u64>();
            return Ok(batch_of(&projection.schema, Vec::new(), rows as usize)?.into());
        }

        let mut blocks = HashMap::new();
        let mut parts = Vec::new();
        for slice in self.slices(extents)? {
            let block = match blocks.entry(slice.block_key()) {
                Entry::Occupied(block) => block.into_mut(),
                Entry::Vacant(slot) => slot.insert(self.read_block(&slice, &projection)?),
            };
            parts.push(block.slice(slice.rows));
        }
        let mut rows = Rows::concat(&projection.schema, parts)?;
        // Whether a neighbour in the block had a lag must not show.
        rows.lag.take_if(|lag| lag.iter().all(|lag| lag.is_none()));
        Ok(rows)
    }

    fn check(&self, extent: &Extent) -> Result<()> {
        let (partition, Range { start, end }) = (extent.partition, &extent.offsets);
        match self.head.end_offsets.get(partition as usize) {
            Some(stored) if start <= end && end <= stored => {
                self.check_not_removed(partition, *start)
            }
            _ => Err(Error::InvalidArgument(format!(
                "topic {} has no offsets {start}..{end} in partition {partition}",
                self.spec().name
            ))),
        }
    }

    fn project<'a>(&self, requested: &'a [usize]) -> Result<Projection<'a>> {
        let schema = self.spec().schema.project(requested).map_err(|cause| {
            Error::InvalidArgument(format!("cannot read topic {}: {cause}", self.spec().name))
        })?;
        let mut stored = requested.to_vec();
        stored.sort_unstable();
        stored.dedup();
        Ok(Projection { schema: Arc::new(schema), requested, stored })
    }

    fn slices(&self, extents: &[Extent]) -> Result<Vec<Slice>> {
        let mut slices = Vec::<Slice>::new();
        let mut current = None;
        for extent in extents {
            let mut offset = extent.offsets.start;
            while offset < extent.offsets.end {
                let piece = self.pieces.holding(extent.partition, offset);
                let open = self.reopen(&mut current, piece)?;
                let at = open.locate(extent.partition, offset)?;
                let end = at.extent_end.min(extent.offsets.end);
                let rows = at.row_in_block..at.row_in_block + (end - offset) as usize;
                let key = (open.piece.extents.start, at.block);
                match slices.last_mut() {
                    Some(last) if last.block_key() == key && last.rows.end == rows.start => {
                        last.rows.end = rows.end;
                    }
                    _ => slices.push(Slice { piece: open.clone(), block: at.block, rows }),
                }
                offset = end;
            }
        }
        Ok(slices)
    }

    /// All the rows of the block that `slice` lies in.
    fn read_block(&self, slice: &Slice, projection: &Projection) -> Result<Rows> {
        let (body, width) = slice.piece.piece.body.plain();
        let width = width.unwrap_or(self.first_columns);
        let present = projection.stored.partition_point(|&column| column < width);
        // The first column stands in for the row count where the block has none of those wanted.
        let visible = if present == 0 { &[0] } else { &projection.stored[..present] };
        let wanted = |has_lag: bool| {
            visible.iter().copied().chain(has_lag.then_some(width)).collect::<Vec<_>>()
        };
        let mut columns = Vec::new();
        if let Body::Inline { has_lag, data } = body {
            let layout = self.codec.whole_block(width, *has_lag)?;
            columns = layout.decode(data.0.clone(), Some(&wanted(*has_lag)))?;
        } else if let Some(footer) = &slice.piece.footer {
            let block = &footer.blocks[slice.block];
            let wanted = wanted(block.columns.len() > width);
            let fetched = self.segments.read_columns(footer, block, &wanted)?;
            for (&column, data) in wanted.iter().zip(fetched) {
                let column = if column == width { self.codec.lag_column() } else { column };
                columns.extend(self.codec.column(column)?.decode(data, None)?);
            }
        }
        let rows = columns[0].len();
        let requested = projection.requested.iter().zip(projection.schema.fields());
        let requested = requested.map(|(column, field)| match visible.binary_search(column) {
            Ok(position) => columns[position].clone(),
            Err(_) => new_null_array(field.data_type(), rows),
        });
        Ok(Rows {
            batch: batch_of(&projection.schema, requested.collect(), rows)?,
            lag: columns.get(visible.len()).map(|lag| lag.as_primitive().clone()),
        })
    }
}
