//! Reads the inside of strings that have been validated.

use std::borrow::Cow;

/// The place after the quote that closes the string whose inside starts at `at`.
#[inline]
pub(super) fn end(text: &[u8], mut at: usize) -> usize {
    while let Some(found) = text
        .get(at..)
        .and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
    {
        at += found + 1;
        if text[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    text.len()
}

pub enum Piece<'a> {
    /// UTF-8 that stands for itself.
    Plain(&'a [u8]),
    Escaped(char),
    /// Half of a surrogate pair. JSON allows it, but UTF-8 cannot hold it.
    Unpaired(u16),
}

pub fn pieces(mut rest: &[u8]) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        if *rest.first()? != b'\\' {
            let plain = memchr::memchr(b'\\', rest).unwrap_or(rest.len());
            return rest.split_off(..plain).map(Piece::Plain);
        }
        let Some(unit) = code_unit(rest) else {
            return Some(Piece::Escaped(match rest.split_off(..2)?[1] {
                b'b' => '\u{8}',
                b'f' => '\u{c}',
                b'n' => '\n',
                b'r' => '\r',
                b't' => '\t',
                itself => itself.into(),
            }));
        };
        rest = &rest[6..];
        let units = std::iter::once(unit).chain(code_unit(rest));
        Some(match char::decode_utf16(units).next()? {
            Ok(character) => {
                rest = &rest[6 * (character.len_utf16() - 1)..];
                Piece::Escaped(character)
            }
            Err(_) => Piece::Unpaired(unit),
        })
    })
}

fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// The UTF-8 that the inside of a string stands for, unless it has half a surrogate pair.
#[inline]
pub fn text(inside: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !inside.contains(&b'\\') {
        return Some(Cow::Borrowed(inside));
    }
    unescape(inside).map(Cow::Owned)
}

fn unescape(inside: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::with_capacity(inside.len());
    for piece in pieces(inside) {
        match piece {
            Piece::Plain(plain) => text.extend_from_slice(plain),
            Piece::Escaped(character) => text.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            Piece::Unpaired(_) => return None,
        }
    }
    Some(text)
}
