//! Formats a comparison for a terminal or a pull request.

use brownout_model::compare::{Change, Comparison, ComparisonLine};
use brownout_model::text::escape;
use brownout_policy::counted;
use console::Style;

use crate::text::table;
use crate::words::printable;

pub fn text(comparison: &Comparison, colour: bool) -> String {
    let style = if comparison.verdict == Change::Regressed {
        Style::new().red()
    } else {
        Style::new().green()
    };
    let row = |line: &ComparisonLine| {
        [
            line.change.name().into(),
            line.title(),
            format!("{} -> {}", line.before, line.after),
            line.note.clone(),
        ]
    };
    let rows: Vec<_> = comparison.lines.iter().map(row).collect();
    let warnings = comparison.warnings.iter().map(|warning| format!("  warning: {warning}\n"));
    let mut sections =
        vec![table(&rows), warnings.collect(), format!("  {}\n", provenance(comparison))];
    sections.retain(|section| !section.is_empty());
    let verdict =
        style.bold().force_styling(colour).apply_to(comparison.verdict.name().to_uppercase());
    let body = format!("{}\n\n{}", comparison.scenario.id, sections.join("\n"));
    format!("{verdict}  {}", printable(&body))
}

pub fn markdown(comparison: &Comparison) -> String {
    let mut page = format!(
        "### Brownout: {} **{}**\n\n",
        escape(&comparison.scenario.id),
        comparison.verdict.name()
    );
    if !comparison.lines.is_empty() {
        page += "| | what | before | after | |\n| --- | --- | --- | --- | --- |\n";
        for line in &comparison.lines {
            let change = if line.change == Change::Unchanged {
                String::new()
            } else {
                format!("**{}**", line.change.name())
            };
            let cells =
                [&line.title(), &line.before, &line.after, &line.note].map(|cell| escape(cell));
            page += &format!("| {change} | {} |\n", cells.join(" | "));
        }
        page += "\n";
    }
    for warning in &comparison.warnings {
        page += &format!("> Warning: {}\n\n", escape(warning));
    }
    page + &format!("<sub>{}</sub>\n", escape(&provenance(comparison)))
}

/// The footer, which says which runs were compared.
fn provenance(Comparison { before, after, environment, scenario, .. }: &Comparison) -> String {
    let side = |ids: &[String]| {
        if let [only] = ids { only.clone() } else { counted(ids.len() as u64, "run") }
    };
    format!(
        "{} before, {} after, version {}, in {environment}",
        side(before),
        side(after),
        scenario.version
    )
}
