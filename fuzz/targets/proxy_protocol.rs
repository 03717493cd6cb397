//! The PROXY protocol's header.
#![no_main]

use ringgate_fuzz::proxy_protocol::parse;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // A header is found exactly when its last byte arrives, whatever follows it.
    if let Ok(Some((length, client))) = parse(input) {
        assert_eq!(parse(&input[..length]), Ok(Some((length, client))));
        assert!((0..length).all(|cut| parse(&input[..cut]) == Ok(None)));
    }
});
