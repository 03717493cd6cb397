//! REST Proxy v2, with Strimzi's text format, headers and timestamps.

use super::builder::{Builder, Data};
use super::reply::{Failure, append, end_list, number, quoted, spilled_to};
use super::{REPLY_BYTES_PER_RECORD, Rejection};
use crate::json::Cursor;
use crate::outcome::Results;
use crate::records::Record;

/// The brackets of `{"records":[`, and of `{"records":[{`.
const LIST_DEPTH: usize = 2;
const ENVELOPE_DEPTH: usize = 3;

pub(super) fn read(builder: &mut Builder, data: Data) -> Result<(), Rejection> {
    if builder.text.trim_ascii_start().is_empty() {
        return Err(no_records());
    }
    let document = builder.document(ENVELOPE_DEPTH, LIST_DEPTH)?;
    // Each record ends a member and is an element itself; the list and the envelope end too.
    builder.reserve(document.size_hint().saturating_sub(1) / 2);
    if data == Data::Binary {
        builder.set.decoded.reserve(builder.text.len() / 4 * 3);
    }
    let mut cursor = document.cursor();
    builder.enter(
        &mut cursor,
        b'{',
        r#"{"records":[...]}; /ingest takes bare JSON"#,
    )?;
    while cursor.more() {
        if cursor.eat_name(br#""records":"#) {
            read_records(builder, &mut cursor, data)?;
            continue;
        }
        match &*cursor.name() {
            b"records" => read_records(builder, &mut cursor, data)?,
            // REST Proxy ignores these too, outside the Schema Registry formats.
            b"key_schema" | b"key_schema_id" | b"value_schema" | b"value_schema_id" => {
                cursor.value();
            }
            field => return Err(builder.unrecognized(422, cursor.position(), field)),
        }
    }
    if builder.set.records.is_empty() {
        return Err(no_records());
    }
    Ok(())
}

fn no_records() -> Rejection {
    let message = r#""records" is missing or empty: send {"records":[{"value":...}]}"#;
    Rejection::plain(422, message)
}

fn read_records(builder: &mut Builder, cursor: &mut Cursor, data: Data) -> Result<(), Rejection> {
    // If the last list won, the records of the first would vanish under a 200.
    if !builder.set.records.is_empty() {
        return Err(builder.wrong(cursor.position(), r#""records" appears twice"#));
    }
    if cursor.eat_null() {
        return Ok(());
    }
    builder.enter(cursor, b'[', "an array of records")?;
    builder.in_records = true;
    while cursor.more() {
        builder.enter(cursor, b'{', r#"a record such as {"value":...}"#)?;
        let mut record = builder.blank_record();
        while cursor.more() {
            if cursor.eat_name(br#""value":"#) {
                record.value = builder.value(cursor.value(), data)?;
            } else if cursor.eat_name(br#""key":"#) {
                record.key = builder.key(cursor.value(), data)?;
            } else {
                read_field(builder, cursor, data, &mut record)?;
            }
        }
        builder.push(record)?;
    }
    builder.in_records = false;
    Ok(())
}

fn read_field(
    builder: &mut Builder,
    cursor: &mut Cursor,
    data: Data,
    record: &mut Record,
) -> Result<(), Rejection> {
    match &*cursor.name() {
        b"value" => record.value = builder.value(cursor.value(), data)?,
        b"key" => record.key = builder.key(cursor.value(), data)?,
        b"partition" => record.partition = builder.partition(cursor.value())?,
        b"headers" => builder.headers(cursor, "key", record)?,
        b"timestamp" => {
            let timestamp = builder.number(cursor.value(), "milliseconds since 1970")?;
            record.timestamp_ms = timestamp.unwrap_or(Record::NOW);
        }
        field => return Err(builder.unrecognized(422, cursor.position(), field)),
    }
    Ok(())
}

pub fn reply(results: &Results) -> Vec<u8> {
    let mut out = Vec::with_capacity((results.outcomes.len() + 1) * REPLY_BYTES_PER_RECORD);
    append(&[r#"{"offsets":["#], &mut out);
    for (index, outcome) in results.outcomes.iter().enumerate() {
        match Failure::check(*outcome) {
            Ok((partition, offset)) => {
                number(r#"{"partition":"#, partition, &mut out);
                number(r#","offset":"#, offset, &mut out);
                append(&[r#","error_code":null,"error":null"#], &mut out);
            }
            Err(failure) => {
                append(&[r#"{"partition":null,"offset":null,"#], &mut out);
                failure.write_v2(&mut out);
            }
        }
        if let Some(topic) = spilled_to(results, index) {
            append(&[r#","topic":"#, &quoted(topic)], &mut out);
        }
        append(&["},"], &mut out);
    }
    end_list(
        r#"],"key_schema_id":null,"value_schema_id":null}"#,
        &mut out,
    );
    out
}
