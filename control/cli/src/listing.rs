//! The API's answers as tables. Under `--json` they are printed as they came.

use brownout_report::table;
use brownout_report::words::printable;
use serde_json::Value;

use crate::exit::{Error, Exit};
use crate::output::Output;

/// A heading, and the JSON pointer of what stands under it.
pub type Column = (&'static str, &'static str);

#[derive(clap::Args)]
pub struct Paging {
    /// At most this many, up to 1000 [default: 50]
    #[arg(long)]
    pub limit: Option<u64>,
    /// Where the last page said to go on
    #[arg(long)]
    pub cursor: Option<u64>,
}

impl Output {
    pub fn page<const N: usize>(
        &self,
        page: &Value,
        columns: [Column; N],
        if_empty: &str,
    ) -> Result<Exit, Error> {
        let items = page["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| columns.map(|(_, pointer)| cell(item.pointer(pointer))));
        let rows: Vec<_> =
            std::iter::once(columns.map(|(heading, _)| heading.to_owned())).chain(items).collect();
        let more = page["next"]
            .as_u64()
            .map(|next| format!("  there are more: --cursor {next}\n"))
            .unwrap_or_default();
        self.result(
            if rows.len() == 1 { format!("{if_empty}\n") } else { table(&rows) + &more },
            page,
        )
        .map(|()| Exit::Passed)
    }

    pub fn record(&self, record: &Value, fields: &[Column]) -> Result<Exit, Error> {
        let rows: Vec<_> = fields
            .iter()
            .map(|(label, pointer)| [(*label).to_owned(), cell(record.pointer(pointer))])
            .collect();
        self.result(table(&rows), record).map(|()| Exit::Passed)
    }

    pub fn done(&self, answer: &Value, words: impl std::fmt::Display) -> Result<Exit, Error> {
        self.result(printable(&format!("{words}\n")), answer).map(|()| Exit::Passed)
    }
}

pub fn cell(value: Option<&Value>) -> String {
    match value.unwrap_or(&Value::Null) {
        Value::Null => "-".into(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::String(text) => printable(text).replace('\n', " "),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items
            .iter()
            .map(|item| cell(item.get("name").or(Some(item))))
            .collect::<Vec<_>>()
            .join("; "),
        Value::Object(entries) => cell(Some(
            &entries.iter().map(|(key, value)| format!("{key}={}", cell(Some(value)))).collect(),
        )),
        other => other.to_string(),
    }
}
