//! Parses Spring's `application.yml` and `application.properties`, and those of its profiles.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::variables::{Variables, scalar_text};

/// A file holds one of these, or several with `---` between them.
pub(super) struct Document {
    pub file: String,
    /// The folder that holds the module's `src`.
    pub module: PathBuf,
    /// If there are none, the settings always apply.
    pub profiles: Vec<String>,
    /// Each is under the name of the variable that overrides it.
    pub settings: Variables,
}

/// Returns `None` for YAML that cannot be read.
pub(super) fn parse(text: &str, file: &str) -> Option<Vec<Document>> {
    let path = Path::new(file);
    let parts =
        if file.ends_with(".properties") { parse_properties(text) } else { parse_yaml(text)? };
    let file_profile = path.file_stem()?.to_str()?.strip_prefix("application-");
    let source_folder = path.ancestors().find(|folder| folder.ends_with("src"));
    let config_folder = path.parent().filter(|folder| folder.ends_with("config"));
    let module = source_folder.or(config_folder).unwrap_or(path).parent()?;
    let documents = parts.into_iter().map(|settings| {
        let condition = ["SPRING_CONFIG_ACTIVATE_ONPROFILE", "SPRING_PROFILES"]
            .iter()
            .find_map(|name| settings.get(*name));
        let profiles = condition.map(String::as_str).or(file_profile);
        let profiles = profiles.into_iter().flat_map(|list| list.split([',', '|']));
        let profiles = profiles.map(|name| name.trim().to_owned()).collect();
        Document { file: file.into(), module: module.into(), profiles, settings }
    });
    Some(documents.collect())
}

/// Returns `SPRING_DATASOURCE_URL` for `spring.datasource.url`, as Spring binds them.
pub(super) fn variable_name(key: &str) -> String {
    let kept = key.chars().filter(|c| c.is_ascii_alphanumeric() || "._".contains(*c));
    kept.map(|c| if c == '.' { '_' } else { c.to_ascii_uppercase() }).collect()
}

fn parse_properties(text: &str) -> Vec<Variables> {
    let (mut documents, mut settings) = (Vec::new(), Variables::new());
    let mut lines = text.lines().map(str::trim);
    while let Some(line) = lines.next() {
        if line == "#---" || line == "!---" {
            documents.push(std::mem::take(&mut settings));
        }
        if line.starts_with(['#', '!']) {
            continue;
        }
        let mut line = line.to_owned();
        while line.ends_with('\\') {
            line.pop();
            line += lines.next().unwrap_or_default();
        }
        if let Some((key, value)) = line.split_once(['=', ':']) {
            settings.insert(variable_name(key), value.trim().replace('\\', ""));
        }
    }
    documents.push(settings);
    documents
}

fn parse_yaml(text: &str) -> Option<Vec<Variables>> {
    // Maven fills in `@name@` before Spring reads the file, and YAML does not allow it.
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text.replace(": @", ": $")).ok()?;
    let documents = documents.iter().map(|document| {
        let mut settings = Variables::new();
        flatten("", document, &mut settings);
        settings
    });
    Some(documents.collect())
}

fn flatten(key: &str, value: &Value, settings: &mut Variables) {
    let text = match value {
        Value::Object(entries) => {
            for (name, value) in entries {
                flatten(format!("{key}.{name}").trim_start_matches('.'), value, settings);
            }
            return;
        }
        Value::Array(items) if items.iter().any(Value::is_object) => return,
        Value::Array(items) => Vec::from_iter(items.iter().map(scalar_text)).join(","),
        scalar => scalar_text(scalar),
    };
    settings.insert(variable_name(key), text);
}
