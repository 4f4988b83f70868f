//! A defmt table with an argument of every type, for tests and fuzzing.

use defmt_decoder::{Encoding, Table};
use serde_json::{Map, json};

/// A string's index is its place here, from 1.
const STRINGS: [(&str, &str); 15] = [
    ("Info", "{=[?]}"),
    ("Info", "{}"),
    (
        "Warn",
        "{=u8} {=i16:x} {=u32:#b} {=u64:iso8601ms} {=u128} {=f32} {=bool} {=char}",
    ),
    ("Println", "{=str} {=[u8]:a} {=[u8; 3]} {=istr}"),
    ("Error", "{0=0..3} {0=6..20} {1=60..70}"),
    (
        "Debug",
        "{=__internal_Debug} {=__internal_FormatSequence} {=[?; 2]:a}",
    ),
    ("Derived", "Unit"),
    ("Derived", "None|Some({=?})"),
    ("Write", "{0} and {0}"),
    ("Prim", "{=u8}"),
    ("Prim", "{=[?]}"),
    ("Str", "interned"),
    ("Write", "({})"),
    ("Prim", "{=u64:us} {=f64} {=usize:?}"),
    ("Info", "{=[u8]:cbor}"),
];

pub(crate) fn table(encoding: Encoding) -> Table {
    let entry = |(index, (tag, string)): (usize, _)| {
        let entry = json!({"string": {"tag": tag, "string": string}, "raw_symbol": ""});
        (index.to_string(), entry)
    };
    let entries: Map<_, _> = (1..).zip(STRINGS).map(entry).collect();
    let table = json!({"entries": entries, "bitflags": {}, "encoding": encoding});
    serde_json::from_value(table).expect("it is laid out as a table is")
}
