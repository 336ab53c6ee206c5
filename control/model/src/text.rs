//! Keeping users' text plain on a terminal and in Markdown.

use std::collections::BTreeMap;

/// Such as "200: 95, 404: 5".
pub fn status_counts(statuses: &BTreeMap<String, u64>) -> String {
    if statuses.is_empty() {
        return "-".into();
    }
    Vec::from_iter(statuses.iter().map(|(status, count)| format!("{status}: {count}"))).join(", ")
}

/// Text that came over a link, without the characters that would steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n', "\u{fffd}")
}

/// A name must not become markup, a link, or a mention of a person or an issue.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(text)
        .replace('\n', " ")
        .replace("://", ":\u{2060}//")
        .replace("www.", "www\u{2060}.")
        .chars()
    {
        match letter {
            '@' | '#' => escaped.extend([letter, '\u{2060}']),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '~' | '&' | '$' => {
                escaped.extend(['\\', letter])
            }
            _ => escaped.push(letter),
        }
    }
    escaped
}

/// Every cell is escaped.
pub fn markdown_table<R: AsRef<[String]>>(heading: &[impl AsRef<str>], rows: &[R]) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let mut lines = vec![
        line(heading.iter().map(|cell| escape(cell.as_ref())).collect()),
        line(vec!["---".into(); heading.len()]),
    ];
    lines.extend(
        rows.iter().map(|row| line(row.as_ref().iter().map(|cell| escape(cell)).collect())),
    );
    lines.join("\n")
}
