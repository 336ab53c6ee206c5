//! The report for a pull request.

use brownout_model::Run;

use crate::chart;
use crate::outline::{Section, outline};
use crate::words::printable;

pub fn markdown(run: &Run) -> String {
    let outline = outline(run);
    let mut blocks =
        vec![format!("### Brownout: {} **{}**", escape(&outline.name), outline.headline)];
    // A label comes first, since a reason at the start of a line could read as a list.
    blocks.extend(outline.reason.iter().map(|reason| format!("Why: {}", escape(reason))));
    // The chart holds nothing that a user wrote.
    let chart = run.result.as_ref().map(chart::rows).filter(|rows| !rows.is_empty());
    blocks.extend(chart.map(|rows| format!("```text\n{}```", crate::table(&rows))));
    blocks.extend(outline.sections.iter().map(section));
    blocks.push(format!("<sub>{}</sub>\n", escape(&outline.provenance)));
    blocks.join("\n\n")
}

fn section(Section { title, heading, rows, .. }: &Section) -> String {
    let line = |cells: &[String]| {
        format!("| {} |", Vec::from_iter(cells.iter().map(|cell| escape(cell))).join(" | "))
    };
    let width = rows.first().map_or(0, Vec::len);
    let heading =
        if heading.is_empty() { line(&vec![String::new(); width]) } else { line(heading) };
    let rows = Vec::from_iter(rows.iter().map(|row| line(row))).join("\n");
    format!("#### {}\n\n{heading}\n|{}\n{rows}", escape(title), " --- |".repeat(width))
}

/// A name must not become markup, a link, or a mention of a person or an issue.
pub(crate) fn escape(text: &str) -> String {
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
