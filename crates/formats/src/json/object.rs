//! Reading an object into one row of a set of columns.
//!
//! Messages from one producer repeat their keys, in the same order and with the same spacing. So
//! the text between two values, such as `,"price":`, is remembered, and the next time one vector
//! comparison stands in for parsing the key and looking it up.

use std::sync::Arc;

use arrow::datatypes::Fields;
use wide::u8x16;

use super::fault::{Fault, Step};
use super::scan::{check_depth, each_item, peek, read_key, skip_space, skip_value};
use super::value::read_value;
use crate::column::Column;
use crate::error::excerpt;
use crate::names::Names;
use crate::simd::{bitmask, vectors};

/// The column of a field that is not wanted. No set of columns is long enough to have it.
const SKIP: u32 = u32::MAX;

/// Undeclared fields are told apart by their position in the object, modulo this.
const UNDECLARED_STATES: usize = 512;

/// Takes the keys of objects to columns, and learns their order as it goes.
#[derive(Clone, Debug)]
pub(crate) struct ObjectKeys {
    declared: Arc<Declared>,
    /// What came next the last time, by state. State 0 is the start of an object, then comes one
    /// for the end of each declared field, and then those for undeclared fields.
    guesses: Vec<Guess>,
}

#[derive(Debug)]
struct Declared {
    names: Names,
    /// For each field, its column or [`SKIP`].
    columns: Vec<u32>,
    strict: bool,
}

/// The text that leads up to a value, and what it means.
#[derive(Clone, Copy, Debug)]
struct Guess {
    text: [u8x16; 2],
    /// One bit for each byte of `text` that counts. Any bit beyond those makes it match nothing.
    mask: u64,
    length: usize,
    column: u32,
    next_state: u32,
}

impl Guess {
    const NONE: Self = Self {
        text: [u8x16::from_array([0; 16]); 2],
        mask: u64::MAX,
        length: 0,
        column: SKIP,
        next_state: 0,
    };

    #[inline(always)]
    fn matches(&self, text: &[u8], at: usize) -> bool {
        let [low, high] = vectors(text, at);
        let same = bitmask(low.simd_eq(self.text[0]), high.simd_eq(self.text[1]));
        self.mask & !u64::from(same) == 0
    }
}

impl ObjectKeys {
    /// Sends the field `projection[i]` to column `i`. No field may be listed twice.
    pub fn new(fields: &Fields, projection: &[usize], strict: bool) -> Self {
        let mut columns = vec![SKIP; fields.len()];
        for (column, &field) in projection.iter().enumerate() {
            columns[field] = column as u32;
        }
        Self {
            declared: Arc::new(Declared { names: Names::new(fields), columns, strict }),
            guesses: Vec::new(),
        }
    }

    /// Adds the object that opens at `at` as row `row`. On failure the caller truncates `columns`.
    pub(super) fn read(
        &mut self,
        columns: &mut [Column],
        row: usize,
        text: &[u8],
        mut at: usize,
        depth: usize,
    ) -> Step {
        check_depth(depth)?;
        let (mut state, mut position, mut filled) = (0, 0, 0);
        while peek(text, at) != b'}' {
            let guess = match self.guesses.get(state) {
                Some(guess) if guess.matches(text, at) => guess,
                _ => match self.learn(state, position, text, &mut at)? {
                    Some(guess) => guess,
                    None => break,
                },
            };
            at += guess.length;
            state = guess.next_state as usize;
            position += 1;
            at = match columns.get_mut(guess.column as usize) {
                None => skip_value(text, at, depth + 1)?,
                Some(column) if column.len() > row => {
                    return Err(Fault::field("it is given twice").within(column.field.name()));
                }
                Some(column) => {
                    filled += 1;
                    read_value(column, text, at, depth + 1)
                        .map_err(|fault| fault.within(column.field.name()))?
                }
            };
        }
        if filled < columns.len() {
            fill_missing(columns, row)?;
        }
        Ok(at + 1)
    }

    /// Parses what stands between `at` and the next value, and expects it in this state from now
    /// on. If the object ends instead, moves `at` to its closing brace.
    #[inline(always)]
    fn learn(
        &mut self,
        state: usize,
        position: usize,
        text: &[u8],
        at: &mut usize,
    ) -> Step<Option<&Guess>> {
        match self.parse_guess(state, position, text, *at)? {
            Some(closing_brace) => {
                *at = closing_brace;
                Ok(None)
            }
            None => Ok(self.guesses.get(state)),
        }
    }

    #[inline(never)]
    fn parse_guess(
        &mut self,
        state: usize,
        position: usize,
        text: &[u8],
        start: usize,
    ) -> Step<Option<usize>> {
        let mark = skip_space(text, start);
        let key_start = skip_space(text, mark + 1);
        match peek(text, mark) {
            b'{' if state == 0 && peek(text, key_start) == b'}' => return Ok(Some(key_start)),
            b'{' if state == 0 => {}
            b',' => {}
            b'}' => return Ok(Some(mark)),
            _ => return Err(Fault::syntax(mark, "`,` or `}`")),
        }
        let mut scratch = Vec::new();
        let (key, value_start) = read_key(text, key_start, &mut scratch)?;
        let Declared { names, columns, strict } = &*self.declared;
        let (column, next_state) = match names.find(key) {
            Some(field) => (columns[field], 1 + field),
            None if *strict => {
                return Err(
                    Fault::field("it is not declared, and STRICT is set").within(&excerpt(key))
                );
            }
            None => (SKIP, 1 + columns.len() + position % UNDECLARED_STATES),
        };
        if self.guesses.len() <= state {
            self.guesses.resize(state.max(columns.len()) + 1, Guess::NONE);
        }
        let length = value_start - start;
        let mask = (1 << length.min(33)) - 1;
        self.guesses[state] = Guess {
            text: vectors(text, start),
            mask,
            length,
            column,
            next_state: next_state as u32,
        };
        Ok(None)
    }
}

fn fill_missing(columns: &mut [Column], row: usize) -> Step<()> {
    for column in columns.iter_mut().filter(|column| column.len() == row) {
        if let Some(absent) = &mut column.absent {
            absent.push(row);
        } else if !column.field.is_nullable() {
            return Err(
                Fault::field("it is missing, but is declared NOT NULL").within(column.field.name())
            );
        }
        column.push_null();
    }
    Ok(())
}

/// The keys of `message`, if it starts with a valid object.
pub(crate) fn keys_of(message: &[u8]) -> Option<Vec<Vec<u8>>> {
    let start = Some(skip_space(message, 0)).filter(|&at| peek(message, at) == b'{')?;
    let (mut keys, mut scratch) = (Vec::new(), Vec::new());
    let read = each_item(message, start, 0, b'}', |at| {
        let (key, value) = read_key(message, at, &mut scratch)?;
        keys.push(key.to_vec());
        skip_value(message, value, 1)
    });
    read.is_ok().then_some(keys)
}
