//! A comparison, for a terminal or a pull request.

use brownout_model::compare::{Change, Comparison, Line};
use brownout_policy::counted;
use console::Style;

use crate::table;
use crate::words::printable;
use brownout_model::text::escape;

pub fn text(comparison: &Comparison, colour: bool) -> String {
    let style = if comparison.verdict == Change::Regressed {
        Style::new().red()
    } else {
        Style::new().green()
    };
    let row = |line: &Line| {
        [
            line.change.name().into(),
            line.title(),
            format!("{} -> {}", line.before, line.after),
            line.note.clone(),
        ]
    };
    let mut sections = vec![table(&Vec::from_iter(comparison.lines.iter().map(row)))];
    sections.push(
        comparison.warnings.iter().map(|warning| format!("  warning: {warning}\n")).collect(),
    );
    sections.push(format!("  {}\n", provenance(comparison)));
    sections.retain(|section| !section.is_empty());
    let verdict =
        style.bold().force_styling(colour).apply_to(comparison.verdict.name().to_uppercase());
    format!(
        "{verdict}  {}",
        printable(&format!("{}\n\n{}", comparison.scenario.id, sections.join("\n")))
    )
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
            page += &format!(
                "| {change} | {} |\n",
                [&line.title(), &line.before, &line.after, &line.note]
                    .map(|cell| escape(cell))
                    .join(" | ")
            );
        }
        page += "\n";
    }
    page.extend(
        comparison.warnings.iter().map(|warning| format!("> Warning: {}\n\n", escape(warning))),
    );
    page + &format!("<sub>{}</sub>\n", escape(&provenance(comparison)))
}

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
