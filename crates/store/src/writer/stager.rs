//! Deciding whether blocks go into the log or into segments, and writing the segments.

use std::sync::Arc;

use super::cutter::Block;
use super::{Reservation, Resources, TailMemory, Upload};
use crate::codec::Codec;
use crate::envelope::Payload;
use crate::segment::{SegmentBuilder, Uncommitted};
use crate::topic::{Body, Content, PIECE_OVERHEAD};
use crate::{Result, StoreOptions, Topic};

pub(super) struct Stager {
    codec: Arc<Codec>,
    first_columns: usize,
    memory: Arc<TailMemory>,
    options: StoreOptions,
    /// The blocks so far, while they are few enough for the log.
    held: Vec<Block>,
    size: u64,
    builder: Option<SegmentBuilder>,
    contents: Vec<Content>,
    /// Declared before `uncommitted`, so that a write ends before its segment is deleted.
    upload: Option<Upload<()>>,
    uncommitted: Uncommitted,
}

impl Stager {
    pub fn new(topic: &Topic, memory: Arc<TailMemory>, mut options: StoreOptions) -> Self {
        // A segment is deleted only when all of it is past the cap.
        if let Some(cap) = topic.spec().retention_bytes {
            options.segment_bytes = options.segment_bytes.min((cap / 2).max(1 << 20));
        }
        Self {
            codec: topic.codec.clone(),
            first_columns: topic.first_columns,
            memory,
            options,
            held: Vec::new(),
            size: 0,
            builder: None,
            contents: Vec::new(),
            upload: None,
            uncommitted: Uncommitted::new(topic.segments.clone()),
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.uncommitted.segments.objects.check_writable()
    }

    pub fn push(&mut self, block: Block) -> Result<()> {
        self.size += block.bytes + PIECE_OVERHEAD;
        self.held.push(block);
        if self.size > self.options.inline_bytes {
            self.move_held_to_segments()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(Vec<Content>, Resources)> {
        let mut memory = None;
        if !self.held.is_empty() {
            let inline: Vec<_> = (self.held.iter())
                .map(|block| inline(&self.codec, block))
                .collect::<Result<_>>()?;
            let bytes = inline.iter().map(|block| block.body.tail_bytes()).sum();
            memory = Reservation::try_new(&self.memory, bytes, self.options.max_tail_bytes);
            match memory {
                Some(_) => self.contents = inline,
                None => self.move_held_to_segments()?,
            }
        }
        if let Some(builder) = self.builder.take() {
            let (id, parts, content) = builder.finish()?;
            self.uncommitted.segments.objects.put(&id.path(), parts)?;
            self.contents.push(content);
        }
        self.upload.take().map_or(Ok(()), Upload::wait)?;
        let marked =
            |content: Content| content.of_width(self.codec.lag_column(), self.first_columns);
        let contents = self.contents.into_iter().map(marked).collect();
        Ok((contents, Resources::new(self.uncommitted, memory)))
    }

    fn move_held_to_segments(&mut self) -> Result<()> {
        for block in std::mem::take(&mut self.held) {
            let is_full =
                |builder: &mut SegmentBuilder| builder.len() >= self.options.segment_bytes;
            if let Some(full) = self.builder.take_if(is_full) {
                self.start_upload(full)?;
            }
            let builder =
                (self.builder).get_or_insert_with(|| SegmentBuilder::new(self.uncommitted.add()));
            let index = builder.add_block(&self.codec, block.partition, &block.rows)?;
            builder.add_new_extent(index, block.rows.len(), block.bytes);
        }
        Ok(())
    }

    fn start_upload(&mut self, builder: SegmentBuilder) -> Result<()> {
        let (id, parts, content) = builder.finish()?;
        self.contents.push(content);
        self.upload.take().map_or(Ok(()), Upload::wait)?;
        let segments = self.uncommitted.segments.clone();
        let put = move || segments.objects.put(&id.path(), parts);
        self.upload = Some(Upload::start(put)?);
        Ok(())
    }
}

fn inline(codec: &Codec, block: &Block) -> Result<Content> {
    let has_lag = block.rows.lag.is_some();
    let parts =
        (codec.whole_block(codec.lag_column(), has_lag)?).encode(&block.rows.stored_columns())?;
    Ok(Content {
        extents: 1,
        bytes: block.bytes,
        rows: vec![(block.partition, block.rows.len() as u64)],
        body: Body::Inline { has_lag, data: Payload(parts.concat().into()) },
    })
}
