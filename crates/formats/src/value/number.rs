//! Plain numbers: an optional sign, digits, a point and an exponent.

use arrow::array::ArrowNativeTypeOp;

use super::Flaw;
use crate::simd::{skip_digits, window};

/// The integer that starts at `at`, and where its digits end.
///
/// This is a short cut: `None` (no digits, a leading zero, too large) leaves the verdict to
/// [`parse_scaled`].
#[inline(always)]
pub(crate) fn integer_prefix(bytes: &[u8], at: usize) -> Option<(i64, usize)> {
    let negative = *bytes.get(at)? == b'-';
    if negative {
        digits_prefix(bytes, at + 1).map(|(value, end)| (-value, end))
    } else {
        digits_prefix(bytes, at)
    }
}

#[inline(always)]
fn digits_prefix(bytes: &[u8], start: usize) -> Option<(i64, usize)> {
    let end = skip_digits(bytes, start);
    let count = end - start;
    if !(1..=19).contains(&count) || (bytes[start] == b'0' && count > 1) {
        return None;
    }
    let head = (count - 1) % 8 + 1;
    let mut value = eight_digits(u64::from_le_bytes(window(bytes, start)) << (64 - 8 * head));
    let mut at = start + head;
    while at < end {
        value = value * 100_000_000 + eight_digits(u64::from_le_bytes(window(bytes, at)));
        at += 8;
    }
    Some((i64::try_from(value).ok()?, end))
}

/// Joins neighbouring digits, then pairs, then fours. A zero byte counts as the digit 0.
#[inline(always)]
fn eight_digits(word: u64) -> u64 {
    let digits = word & 0x0F0F_0F0F_0F0F_0F0F;
    let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    (fours & 0xFFFF_FFFF) * 10_000 + (fours >> 32)
}

/// The number times ten to the power of `scale`, which must come out whole. No float is involved.
pub(crate) fn parse_scaled<T: ArrowNativeTypeOp>(text: &[u8], scale: i8) -> Result<T, Flaw> {
    let (negative, text) = split_sign(text);
    let (whole, rest) = split_digits(text);
    let (fraction, rest) = match rest {
        [b'.', rest @ ..] => split_digits(rest),
        _ => (&[][..], rest),
    };
    let exponent = match rest {
        _ if whole.is_empty() && fraction.is_empty() => return Err(Flaw::NotANumber),
        [] => 0,
        [b'e' | b'E', rest @ ..] => parse_exponent(rest)?,
        _ => return Err(Flaw::NotANumber),
    };

    let append = |value: T, digit: u8| {
        let (shifted, digit) = (value.mul_checked(T::usize_as(10)), T::usize_as(digit.into()));
        let sum = shifted.and_then(|value| {
            if negative { value.sub_checked(digit) } else { value.add_checked(digit) }
        });
        sum.map_err(|_| Flaw::OutOfRange)
    };
    let mut places = whole.len() as i64 + exponent + i64::from(scale);
    let mut value = T::ZERO;
    for digit in whole.iter().chain(fraction).map(|digit| digit - b'0') {
        if places > 0 {
            value = append(value, digit)?;
        } else if digit != 0 {
            return Err(Flaw::LostFraction);
        }
        places -= 1;
    }
    // Anything but zero soon overflows, so a huge exponent does not make this loop long.
    while places > 0 && !value.is_zero() {
        value = append(value, 0)?;
        places -= 1;
    }
    Ok(value)
}

/// The nearest float. Infinity has to be spelt out: digits that overflow are an error.
pub(crate) fn parse_float<T: lexical_core::FromLexical + Into<f64>>(
    text: &[u8],
) -> Result<T, Flaw> {
    let value: T = lexical_core::parse(text).map_err(|_| Flaw::NotANumber)?;
    if value.into().is_infinite() && text.iter().any(u8::is_ascii_digit) {
        return Err(Flaw::OutOfRange);
    }
    Ok(value)
}

fn parse_exponent(text: &[u8]) -> Result<i64, Flaw> {
    let (negative, text) = split_sign(text);
    let (digits @ [_, ..], []) = split_digits(text) else {
        return Err(Flaw::NotANumber);
    };
    let size =
        digits.iter().fold(0, |size, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 40));
    Ok(if negative { -size } else { size })
}

/// Whether `text` starts with a minus, and what follows its sign.
pub(super) fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

pub(super) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}
