//! The PROXY protocol's header, versions 1 and 2.

use std::net::IpAddr;

const V1_START: &[u8] = b"PROXY ";
const V1_MAX_LENGTH: usize = 107;
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_FIXED_LENGTH: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

type Parsed = Result<Option<(usize, Option<IpAddr>)>, Malformed>;

/// Gives the header's length and the client's address, which a proxy's own health check lacks.
/// `None` means that more bytes are needed.
pub fn parse(bytes: &[u8]) -> Parsed {
    if bytes.starts_with(V1_START) {
        parse_text(bytes)
    } else if bytes.starts_with(V2_SIGNATURE) {
        parse_binary(bytes)
    } else if V1_START.starts_with(bytes) || V2_SIGNATURE.starts_with(bytes) {
        Ok(None)
    } else {
        Err(Malformed)
    }
}

fn parse_text(bytes: &[u8]) -> Parsed {
    let bytes = &bytes[..bytes.len().min(V1_MAX_LENGTH)];
    let Some(end) = bytes.windows(2).position(|pair| pair == b"\r\n") else {
        return if bytes.len() < V1_MAX_LENGTH {
            Ok(None)
        } else {
            Err(Malformed)
        };
    };
    let line = std::str::from_utf8(&bytes[..end]).map_err(|_| Malformed)?;
    let client = match line.split(' ').collect::<Vec<_>>()[1..] {
        ["UNKNOWN", ..] => None,
        ["TCP4" | "TCP6", client, _, _, _] => Some(client.parse().map_err(|_| Malformed)?),
        _ => return Err(Malformed),
    };
    Ok(Some((end + 2, client)))
}

fn parse_binary(bytes: &[u8]) -> Parsed {
    let Some(&[command, family, high, low]) = bytes.get(V2_SIGNATURE.len()..V2_FIXED_LENGTH) else {
        return Ok(None);
    };
    let length = V2_FIXED_LENGTH + usize::from(u16::from_be_bytes([high, low]));
    let Some(addresses) = bytes.get(V2_FIXED_LENGTH..length) else {
        return Ok(None);
    };
    let client = match (command, family >> 4) {
        (0x21, 1) => Some(IpAddr::from(
            *addresses.first_chunk::<4>().ok_or(Malformed)?,
        )),
        (0x21, 2) => Some(IpAddr::from(
            *addresses.first_chunk::<16>().ok_or(Malformed)?,
        )),
        (0x20 | 0x21, _) => None,
        _ => return Err(Malformed),
    };
    Ok(Some((length, client)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_found_only_once_it_is_whole() {
        let binary = |rest: &[u8]| [V2_SIGNATURE, rest].concat();
        for (header, client) in [
            (
                b"PROXY TCP4 192.0.2.7 192.0.2.1 5000 80\r\n".to_vec(),
                Some("192.0.2.7"),
            ),
            (
                b"PROXY TCP6 2001:db8::7 2001:db8::1 5000 80\r\n".to_vec(),
                Some("2001:db8::7"),
            ),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (
                binary(&[0x21, 0x11, 0, 12, 192, 0, 2, 7, 192, 0, 2, 1, 1, 1, 0, 80]),
                Some("192.0.2.7"),
            ),
            (binary(&[0x20, 0, 0, 0]), None),
        ] {
            for cut in 0..header.len() {
                assert_eq!(parse(&header[..cut]), Ok(None));
            }
            let client = client.map(|address| address.parse().unwrap());
            assert_eq!(
                parse(&[&header, &b"GET /"[..]].concat()),
                Ok(Some((header.len(), client)))
            );
        }
    }

    #[test]
    fn anything_else_is_malformed() {
        let endless = [V1_START, &[b'x'; 200]].concat();
        let short = [V2_SIGNATURE, &[0x21, 0x11, 0, 2, 1, 2]].concat();
        for bytes in [
            &b"POST / HTTP/1.1\r\n"[..],
            b"PROXY TCP4 x y 1 2\r\n",
            b"PROXY \r\n",
            &endless,
            &short,
        ] {
            assert_eq!(parse(bytes), Err(Malformed));
        }
    }
}
