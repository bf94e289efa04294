//! Searches that look at many bytes at once, on the vector instructions every target has.
//!
//! They read a fixed window that may pass the end of the slice, where it is filled with zeros.
//! That case is slow, so hot callers pass a slice that goes on beyond the text they care about.

use wide::u8x16;

/// The `N` bytes from `at` on.
#[inline(always)]
pub(crate) fn window<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    match bytes.get(at..at + N).and_then(<[u8]>::first_chunk) {
        Some(window) => *window,
        None => padded_window(bytes, at),
    }
}

#[cold]
#[inline(never)]
fn padded_window<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let rest = bytes.get(at..).unwrap_or_default();
    let mut window = [0; N];
    window[..rest.len()].copy_from_slice(rest);
    window
}

/// The 32 bytes from `at` on.
#[inline(always)]
pub(crate) fn vectors(bytes: &[u8], at: usize) -> [u8x16; 2] {
    match bytes.get(at..at + 32) {
        Some(both) => [u8x16::from_array(window(both, 0)), u8x16::from_array(window(both, 16))],
        None => [u8x16::from_array(window(bytes, at)), u8x16::from_array(window(bytes, at + 16))],
    }
}

/// One bit for each of 32 comparisons.
#[inline(always)]
pub(crate) fn bitmask(low: u8x16, high: u8x16) -> u32 {
    low.to_bitmask() | high.to_bitmask() << 16
}

#[inline(always)]
pub(crate) fn at_most(lanes: u8x16, limits: u8x16) -> u8x16 {
    lanes.min(limits).simd_eq(lanes)
}

#[inline(always)]
fn equal(lanes: u8x16, byte: u8) -> u8x16 {
    lanes.simd_eq(u8x16::splat(byte))
}

/// The first byte from `at` on that a JSON string cannot hold as it is, or the end.
#[inline(always)]
pub(crate) fn find_json_special(bytes: &[u8], mut at: usize) -> usize {
    let special =
        |lanes| equal(lanes, b'"') | equal(lanes, b'\\') | at_most(lanes, u8x16::splat(0x1F));
    loop {
        let [low, high] = vectors(bytes, at);
        let found = bitmask(special(low), special(high));
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 32;
    }
}

/// The first delimiter or line end from `at` on, or the end.
#[inline(always)]
pub(crate) fn find_cell_end(bytes: &[u8], mut at: usize, delimiter: u8) -> usize {
    while at < bytes.len() {
        let lanes = u8x16::from_array(window(bytes, at));
        let found =
            (equal(lanes, delimiter) | equal(lanes, b'\n') | equal(lanes, b'\r')).to_bitmask();
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 16;
    }
    bytes.len()
}

/// The first byte from `at` on that is no digit, or the end.
#[inline(always)]
pub(crate) fn skip_digits(bytes: &[u8], mut at: usize) -> usize {
    loop {
        let lanes = u8x16::from_array(window(bytes, at)) - u8x16::splat(b'0');
        let others = at_most(lanes, u8x16::splat(9)).to_bitmask() ^ 0xFFFF;
        if others != 0 {
            return at + others.trailing_zeros() as usize;
        }
        at += 16;
    }
}
