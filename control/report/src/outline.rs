//! A report as titled tables, which the Markdown and HTML reports and the console all show.

use serde::Serialize;

use crate::words::printable;

#[derive(Serialize)]
pub struct Outline {
    pub(crate) headline: &'static str,
    pub(crate) name: String,
    pub(crate) reason: Option<String>,
    pub(crate) provenance: String,
    pub(crate) sections: Vec<Section>,
}

#[derive(Serialize)]
pub(crate) struct Section {
    pub title: String,
    pub is_alarm: bool,
    /// If there is no heading, each row starts with its label.
    pub heading: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Section {
    pub fn labelled(title: &str, rows: &[impl AsRef<[String]>]) -> Self {
        let rows = rows
            .iter()
            .map(|row| row.as_ref().iter().map(|cell| printable(cell)).collect())
            .collect();
        Self { title: printable(title), is_alarm: false, heading: Vec::new(), rows }
    }

    /// Uses the first row as the heading.
    pub fn headed(title: &str, rows: &[impl AsRef<[String]>]) -> Self {
        let heading = rows.first().map(|row| row.as_ref().to_vec()).unwrap_or_default();
        Self { heading, ..Self::labelled(title, rows.get(1..).unwrap_or_default()) }
    }
}
