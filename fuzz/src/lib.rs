//! The gateway's parsers, and the checks that its property tests make of them.

#[path = "../../src/formats/mod.rs"]
pub mod formats;
#[path = "../../src/http/head.rs"]
pub mod head;
#[path = "../../src/json/mod.rs"]
pub mod json;
#[path = "../../src/formats/tests/oracle.rs"]
pub mod oracle;
#[path = "../../src/outcome.rs"]
pub mod outcome;
pub mod producer;
#[path = "../../src/http/proxy_protocol.rs"]
pub mod proxy_protocol;
#[path = "../../src/records.rs"]
pub mod records;
#[path = "../../src/http/usual.rs"]
pub mod usual;
