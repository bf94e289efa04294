//! Numbers as spreadsheets show them: `1,234.5`, `1.234,5`, `1 234,5`, `(12)`.

use super::Flaw;

/// What is known about the character that starts a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DecimalMark {
    /// The user said that it is a point.
    Point,
    /// The user said that it is a comma.
    Comma,
    /// Nobody said. `1.234` is taken as written, so any sign of a decimal comma has to be an error.
    AssumedPoint,
    /// Nobody said and both are common, so each value has to speak for itself.
    Either,
}

/// Calls `parse` on `text`, rewritten as a plain number if it is not one.
#[inline]
pub(crate) fn parse_with<T>(
    text: &[u8],
    mark: Option<DecimalMark>,
    parse: impl Fn(&[u8]) -> Result<T, Flaw>,
) -> Result<T, Flaw> {
    let Some(mark) = mark else { return parse(text) };
    // Only the sign is rewritten, so its spelling cannot change how the digits are read.
    match strip_other_minus(text) {
        Some(unsigned) => parse_signed(&[b"-", unsigned].concat(), mark, parse),
        None => parse_signed(text, mark, parse),
    }
}

/// What is left of `−12`, `12-` or `(12)` without the sign.
#[inline]
fn strip_other_minus(text: &[u8]) -> Option<&[u8]> {
    text.strip_prefix("\u{2212}".as_bytes())
        .or_else(|| text.strip_suffix(b"-"))
        .or_else(|| text.strip_prefix(b"(")?.strip_suffix(b")"))
}

/// Reads a number whose sign, if it has one, is a leading `+` or `-`.
#[inline]
fn parse_signed<T>(
    text: &[u8],
    mark: DecimalMark,
    parse: impl Fn(&[u8]) -> Result<T, Flaw>,
) -> Result<T, Flaw> {
    let point_is_safe = matches!(mark, DecimalMark::Point | DecimalMark::AssumedPoint);
    if point_is_safe || !text.contains(&b'.') {
        match parse(text) {
            Err(Flaw::NotANumber) => {}
            verdict => return verdict,
        }
    }
    parse(to_plain(text, mark)?.as_bytes())
}

fn to_plain(text: &[u8], mark: DecimalMark) -> Result<String, Flaw> {
    let text = str::from_utf8(text).map_err(|_| Flaw::NotANumber)?;
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(unsigned) => ("-", unsigned),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let plain = match (mark, ungroup(digits, '.'), ungroup(digits, ',')) {
        (_, None, None) => return Err(Flaw::NotANumber),
        (DecimalMark::Point, Some(plain), _) | (DecimalMark::Comma, _, Some(plain)) => plain,
        (DecimalMark::Comma, Some(_), None) => return Err(Flaw::DecimalPoint),
        (DecimalMark::Point | DecimalMark::AssumedPoint, None, Some(_)) => {
            return Err(Flaw::DecimalComma);
        }
        (_, Some(by_point), Some(by_comma)) if by_point != by_comma => {
            return Err(Flaw::AmbiguousNumber);
        }
        (_, Some(plain), _) | (_, _, Some(plain)) => plain,
    };
    Ok([sign, &plain, exponent].concat())
}

/// `text` as a plain number, if it is well formed with `mark` before its fraction.
fn ungroup(text: &str, mark: char) -> Option<String> {
    let all_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    if !all_digits(fraction) {
        return None;
    }
    let Some(separator) = whole.chars().find(|c| !c.is_ascii_digit()) else {
        return Some([whole, ".", fraction].concat());
    };
    let mut groups = whole.split(separator);
    let first = groups.next()?;
    let well_formed = ".,' \u{A0}\u{2009}\u{202F}\u{2019}".contains(separator)
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && all_digits(group));
    well_formed.then(|| [&whole.replace(separator, ""), ".", fraction].concat())
}
