//! The place in a log from which a client can resume, on any replica.

use std::str::FromStr;

use regatta_model::page::{decode_cursor, encode_cursor};
use regatta_model::problem::ValidationErrors;

#[derive(Clone, Copy)]
pub struct Cursor {
    /// The first run to read, unless the query names one.
    pub run: i32,
    /// The number of the next entry to read.
    pub next: i64,
}

impl Cursor {
    pub fn encode(self) -> String {
        encode_cursor(format!("{}.{}", self.run, self.next))
    }

    pub fn decode(text: &str) -> Result<Self, ValidationErrors> {
        decode_cursor("cursor", text)
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (run, next) = text.split_once('.').ok_or(())?;
        Ok(Self {
            run: run.parse().map_err(|_| ())?,
            next: next.parse().map_err(|_| ())?,
        })
    }
}
