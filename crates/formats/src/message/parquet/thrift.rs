//! Walks a struct in Thrift's compact protocol, as Parquet's footer and page headers are, without
//! allocating for anything that it claims.

/// Parquet's own structs nest less deeply than this.
const MAX_DEPTH: usize = 16;

/// What a walk meets. A path has the id of each field on the way there.
pub(super) enum Found<'a> {
    Integer(&'a [i16], i64),
    EndOfStruct(&'a [i16]),
}

/// The length of the struct that `bytes` start with. `None` if it is malformed or cut short.
pub(super) fn walk(bytes: &[u8], visit: impl FnMut(Found)) -> Option<usize> {
    let mut walk = Walk { rest: bytes, path: Vec::new(), visit };
    walk.fields(0)?;
    Some(bytes.len() - walk.rest.len())
}

// The types of values. In a field, a boolean is its type; in a list, it is a byte.
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const STRUCT: u8 = 12;

struct Walk<'a, V> {
    rest: &'a [u8],
    path: Vec<i16>,
    visit: V,
}

impl<V: FnMut(Found)> Walk<'_, V> {
    fn fields(&mut self, depth: usize) -> Option<()> {
        let mut id = 0i16;
        loop {
            let (step, kind) = self.nibbles()?;
            if kind == 0 {
                (self.visit)(Found::EndOfStruct(&self.path));
                return Some(());
            }
            id = match step {
                0 => self.integer()?.try_into().ok()?,
                _ => id.checked_add(step.into())?,
            };
            if !matches!(kind, TRUE | FALSE) {
                self.path.push(id);
                self.value(kind, depth + 1)?;
                self.path.pop();
            }
        }
    }

    /// Every value takes at least a byte, so a list cannot be longer than the input.
    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            TRUE | FALSE | BYTE => self.skip(1),
            I16..=I64 => {
                let value = self.integer()?;
                (self.visit)(Found::Integer(&self.path, value));
                Some(())
            }
            DOUBLE => self.skip(8),
            BINARY => self.varint().and_then(|length| self.skip(length)),
            LIST | SET => {
                let (short_length, item) = self.nibbles()?;
                let length = if short_length == 15 { self.varint()? } else { short_length.into() };
                (0..length).try_for_each(|_| self.value(item, depth + 1))
            }
            STRUCT => self.fields(depth),
            _ => None,
        }
    }

    fn nibbles(&mut self) -> Option<(u8, u8)> {
        self.rest.split_off_first().map(|byte| (byte >> 4, byte & 0x0F))
    }

    fn skip(&mut self, bytes: u64) -> Option<()> {
        self.rest.split_off(..usize::try_from(bytes).ok()?).map(drop)
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.rest.split_off_first()?;
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn integer(&mut self) -> Option<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }
}
