//! Writes the report as Markdown, for a pull request.

use brownout_model::text::{escape, markdown_table};
use brownout_model::{Exploration, Run};

use crate::outline::{Outline, Section};
use crate::run_outline::outline;
use crate::{chart, exploration};

pub fn markdown(run: &Run) -> String {
    let result = run.result.as_ref().filter(|result| result.exploration.is_none());
    let chart = result.map(chart::sparkline_rows).filter(|rows| !rows.is_empty());
    // The chart holds nothing that a user wrote, so it needs no escaping.
    document(&outline(run), chart.map(|rows| format!("```text\n{}```", crate::table(&rows))))
}

pub fn exploration_markdown(exploration: &Exploration) -> String {
    document(&exploration::outline(exploration, exploration.run.as_deref()), None)
}

fn document(outline: &Outline, chart: Option<String>) -> String {
    let mut blocks =
        vec![format!("### Brownout: {} **{}**", escape(&outline.name), outline.headline)];
    // A label comes first, since a reason at the start of a line could read as a list.
    blocks.extend(outline.reason.iter().map(|reason| format!("Why: {}", escape(reason))));
    blocks.extend(chart);
    blocks.extend(outline.sections.iter().map(section));
    blocks.push(format!("<sub>{}</sub>\n", escape(&outline.provenance)));
    blocks.join("\n\n")
}

fn section(Section { title, heading, rows, .. }: &Section) -> String {
    let blank = vec![String::new(); rows.first().map_or(0, Vec::len)];
    let heading = if heading.is_empty() { &blank } else { heading };
    format!("#### {}\n\n{}", escape(title), markdown_table(heading, rows))
}
