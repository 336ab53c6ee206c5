//! Formats untrusted text so that it stays plain on a terminal and in Markdown.

use std::collections::BTreeMap;

/// Formats counts by status, as in "200: 95, 404: 5".
pub fn status_counts(statuses: &BTreeMap<String, u64>) -> String {
    if statuses.is_empty() {
        return "-".into();
    }
    Vec::from_iter(statuses.iter().map(|(status, count)| format!("{status}: {count}"))).join(", ")
}

/// Replaces the control characters with which text could steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n', "\u{fffd}")
}

/// Escapes text so that it cannot become Markdown, a link, or a mention of a person or an issue.
pub fn escape(text: &str) -> String {
    // U+2060 is an invisible joiner, which keeps links and mentions from being recognised.
    let one_line = printable(text).replace('\n', " ");
    let unlinked = one_line.replace("://", ":\u{2060}//").replace("www.", "www\u{2060}.");
    let mut escaped = String::new();
    for letter in unlinked.chars() {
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

/// Formats a table, and escapes every cell.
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
