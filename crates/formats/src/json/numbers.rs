//! Writing decimals and durations over their whole range, with no allocation.

use std::iter;

use arrow::datatypes::{TimeUnit, i256};

use crate::value::time::places;

/// Writes `value` divided by ten to the power of `scale`, with `scale` digits of fraction.
pub(super) fn write_decimal(value: i256, scale: i8, out: &mut Vec<u8>) {
    if value.is_negative() {
        out.push(b'-');
    }
    let fraction = scale.max(0) as usize;
    write_digits(value, fraction + 1, out);
    if scale > 0 {
        out.insert(out.len() - fraction, b'.');
    } else if value != i256::ZERO {
        out.extend(iter::repeat_n(b'0', scale.unsigned_abs().into()));
    }
}

/// Writes the digits of `value` without its sign, after enough zeros to make `width`.
fn write_digits(value: i256, width: usize, out: &mut Vec<u8>) {
    const LOW_DIGITS: usize = 38;
    let Some(small) = value.to_i128() else {
        let base = i256::from_i128(10_i128.pow(LOW_DIGITS as u32));
        write_digits(value / base, width.saturating_sub(LOW_DIGITS), out);
        return write_digits(value % base, LOW_DIGITS, out);
    };
    let mut buffer = [0; lexical_core::BUFFER_SIZE];
    let digits = lexical_core::write(small.unsigned_abs(), &mut buffer);
    out.extend(iter::repeat_n(b'0', width.saturating_sub(digits.len())));
    out.extend_from_slice(digits);
}

/// Writes a string such as `"-PT1.5S"`.
pub(super) fn write_duration(count: i64, unit: TimeUnit, out: &mut Vec<u8>) {
    out.extend_from_slice(match count {
        0 => return out.extend_from_slice(b"\"P0D\""),
        ..0 => b"\"-PT",
        _ => b"\"PT",
    });
    let (mut size, mut scale) = (count.unsigned_abs(), places(unit));
    while scale > 0 && size.is_multiple_of(10) {
        (size, scale) = (size / 10, scale - 1);
    }
    write_decimal(i256::from_i128(size.into()), scale, out);
    out.extend_from_slice(b"S\"");
}
