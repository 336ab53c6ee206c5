//! Parses the services of compose files, and merges those that several files describe.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::front_end::is_front_end;
use super::read::read_text;
use super::role::{Role, role_of};
use super::variables::{Variables, scalar_text};

pub(super) struct Service {
    pub name: String,
    /// The first file that describes it.
    pub file: String,
    pub role: Role,
    pub is_built: bool,
    /// Where its source is, from the project's root.
    pub folder: Option<PathBuf>,
    /// Each container port, with its port on this machine.
    pub ports: Vec<(u16, u16)>,
    pub depends_on: Vec<String>,
    pub variables: Variables,
}

pub(super) fn merge_services(root: &Path, mut files: Vec<(String, Value)>) -> Vec<Service> {
    // The first value found counts, so the files that compose reads by default come first.
    files.sort_by_key(|(file, _)| {
        let path = Path::new(file);
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        (path.components().count(), !stem.ends_with("override"), !stem.ends_with("compose"))
    });
    let mut descriptions: BTreeMap<String, Vec<(&str, &Value)>> = BTreeMap::new();
    for (file, document) in &files {
        for (name, service) in document["services"].as_object().into_iter().flatten() {
            descriptions.entry(name.to_ascii_lowercase()).or_default().push((file, service));
        }
    }
    descriptions.into_iter().map(|(name, parts)| merge(root, name, &parts)).collect()
}

fn merge(root: &Path, name: String, parts: &[(&str, &Value)]) -> Service {
    let values = |key: &'static str| parts.iter().map(move |(_, service)| &service[key]);
    let image = values("image").find_map(Value::as_str).map(image_name).unwrap_or_default();
    let build = parts.iter().find_map(|(file, service)| Some((*file, service.get("build")?)));
    let (folder, image) = match build {
        Some((file, build)) => {
            let folder = build_folder(file, build);
            let dockerfile = build["dockerfile"].as_str().unwrap_or("Dockerfile");
            let text = folder.as_ref().and_then(|it| read_text(&root.join(it).join(dockerfile)));
            (folder, text.as_deref().and_then(base_image).unwrap_or_default().to_owned())
        }
        // An image that is built by another tool is often named after its folder.
        None => {
            let is_folder = |it: &&str| !it.is_empty() && root.join(it).is_dir();
            let is_application = role_of(&name, image) == Role::Application;
            let folder = [image, &name].into_iter().find(is_folder).filter(|_| is_application);
            (folder.map(PathBuf::from), image.to_owned())
        }
    };
    let is_browser_code = folder.as_ref().is_some_and(|folder| {
        build.is_some() && *folder != Path::new("") && is_front_end(&root.join(folder))
    });
    let ports = values("ports").filter_map(Value::as_array).flatten();
    Service {
        file: parts[0].0.into(),
        role: if is_browser_code { Role::FrontEnd } else { role_of(&name, &image) },
        is_built: build.is_some(),
        folder,
        ports: ports.filter_map(parse_port_mapping).collect(),
        depends_on: values("depends_on").flat_map(listed_names).collect(),
        variables: parts.iter().rev().flat_map(|(_, service)| service_variables(service)).collect(),
        name,
    }
}

/// Returns `None` for a folder outside the project.
fn build_folder(file: &str, build: &Value) -> Option<PathBuf> {
    let context = build.as_str().or(build["context"].as_str()).unwrap_or(".");
    let mut folder = Path::new(file).parent()?.to_owned();
    for component in Path::new(context).components() {
        match component {
            Component::Normal(name) => folder.push(name),
            Component::CurDir => {}
            Component::ParentDir => folder.pop().then_some(())?,
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(folder)
}

/// The image of a Dockerfile's last stage.
fn base_image(dockerfile: &str) -> Option<&str> {
    let line = dockerfile.lines().rev().find_map(|line| line.strip_prefix("FROM "))?;
    line.split_whitespace().find(|word| !word.starts_with("--")).map(image_name)
}

/// Returns `redis` for the image `docker.io/library/redis:8`.
fn image_name(image: &str) -> &str {
    let last_part = image.rsplit('/').next().unwrap_or(image);
    last_part.split([':', '@']).next().unwrap_or(last_part)
}

fn listed_names(list_or_map: &Value) -> Vec<String> {
    match list_or_map {
        Value::Array(names) => names.iter().map(scalar_text).collect(),
        Value::Object(entries) => entries.keys().cloned().collect(),
        _ => Vec::new(),
    }
}

/// Returns the container port and the host port of `"127.0.0.1:8080:80/tcp"`, `"${PORT:-8080}:80"`
/// or the long form.
fn parse_port_mapping(entry: &Value) -> Option<(u16, u16)> {
    let short_form = if entry.is_object() {
        format!("{}:{}", scalar_text(&entry["published"]), scalar_text(&entry["target"]))
    } else {
        scalar_text(entry)
    };
    let mut parts_from_end = short_form.split('/').next()?.rsplit(':');
    let mut next_port = || parts_from_end.next()?.trim_matches(['-', '}']).parse().ok();
    Some((next_port()?, next_port()?))
}

/// Compose takes either a list of `NAME=value` or a map.
fn service_variables(service: &Value) -> Variables {
    let mut variables = Variables::new();
    match &service["environment"] {
        Value::Array(entries) => {
            for (name, value) in entries.iter().filter_map(|entry| entry.as_str()?.split_once('='))
            {
                variables.insert(name.into(), value.into());
            }
        }
        Value::Object(entries) => {
            for (name, value) in entries {
                variables.insert(name.clone(), scalar_text(value));
            }
        }
        _ => {}
    }
    variables
}
