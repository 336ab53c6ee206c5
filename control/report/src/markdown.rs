//! Writes the report as Markdown, for a pull request.

use brownout_model::Run;
use brownout_model::text::{escape, markdown_table};

use crate::chart;
use crate::outline::{Section, outline};

pub fn markdown(run: &Run) -> String {
    let outline = outline(run);
    let mut blocks =
        vec![format!("### Brownout: {} **{}**", escape(&outline.name), outline.headline)];
    // A label comes first, since a reason at the start of a line could read as a list.
    blocks.extend(outline.reason.iter().map(|reason| format!("Why: {}", escape(reason))));
    // The chart holds nothing that a user wrote, so it needs no escaping.
    let chart = run.result.as_ref().map(chart::sparkline_rows).filter(|rows| !rows.is_empty());
    blocks.extend(chart.map(|rows| format!("```text\n{}```", crate::table(&rows))));
    blocks.extend(outline.sections.iter().map(section));
    blocks.push(format!("<sub>{}</sub>\n", escape(&outline.provenance)));
    blocks.join("\n\n")
}

fn section(Section { title, heading, rows, .. }: &Section) -> String {
    let blank = vec![String::new(); rows.first().map_or(0, Vec::len)];
    let heading = if heading.is_empty() { &blank } else { heading };
    format!("#### {}\n\n{}", escape(title), markdown_table(heading, rows))
}
