//! Formats the API's responses as tables.

use brownout_report::table;
use brownout_report::words::printable;
use serde_json::Value;

/// A heading, and the JSON pointer of the value to show under it.
pub type Column = (&'static str, &'static str);

#[derive(clap::Args)]
pub struct PagingArgs {
    /// At most this many, up to 1000 [default: 50]
    #[arg(long)]
    pub limit: Option<u64>,
    /// Where the last page said to go on
    #[arg(long)]
    pub cursor: Option<u64>,
}

pub fn format_page<const N: usize>(page: &Value, columns: [Column; N], if_empty: &str) -> String {
    let mut rows = vec![columns.map(|(heading, _)| heading.to_owned())];
    for item in page["items"].as_array().into_iter().flatten() {
        rows.push(columns.map(|(_, pointer)| format_cell(item.pointer(pointer))));
    }
    if rows.len() == 1 {
        return format!("{if_empty}\n");
    }
    let mut text = table(&rows);
    if let Some(next) = page["next"].as_u64() {
        text += &format!("  there are more: --cursor {next}\n");
    }
    text
}

/// Puts each field on a row of its own.
pub fn format_record(record: &Value, fields: &[Column]) -> String {
    let mut rows = Vec::new();
    for &(label, pointer) in fields {
        rows.push([label.to_owned(), format_cell(record.pointer(pointer))]);
    }
    table(&rows)
}

pub fn format_cell(value: Option<&Value>) -> String {
    match value.unwrap_or(&Value::Null) {
        Value::Null => "-".into(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::String(text) => printable(text).replace('\n', " "),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => {
            // An item that has a name is shown by that name alone.
            let cells: Vec<_> =
                items.iter().map(|item| format_cell(item.get("name").or(Some(item)))).collect();
            cells.join("; ")
        }
        Value::Object(entries) => {
            let pairs =
                entries.iter().map(|(key, value)| format!("{key}={}", format_cell(Some(value))));
            format_cell(Some(&pairs.collect()))
        }
        other => other.to_string(),
    }
}
