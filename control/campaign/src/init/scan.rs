//! Reads a project's files, and gathers what they say about its service and its dependencies.

use std::path::Path;

use super::compose::Compose;
use super::discovered::DiscoveredProject;
use super::files::{FileKind, list_files};
use super::read::read_text;
use super::routes::RouteReader;
use super::variables::{parse_env_file, read_variables};
use super::{compose_file, source, spring, spring_file};

pub(super) fn scan_project(root: &Path) -> DiscoveredProject {
    let mut project = DiscoveredProject::default();
    let (mut env_files, mut compose_files, mut documents) = (Vec::new(), Vec::new(), Vec::new());
    let (mut routes, mut from_source) = (RouteReader::default(), DiscoveredProject::default());
    for (kind, entry) in list_files(root, &mut project.notes) {
        let relative_path = entry.path().strip_prefix(root).unwrap_or(entry.path());
        let name = relative_path.to_string_lossy().replace(char::is_control, "?");
        let Some(text) = read_text(entry.path()) else {
            if kind != FileKind::Source {
                project.notes.push(format!("{name} cannot be read, or is over 1 MiB."));
            }
            continue;
        };
        // The parser's message is not shown, because it quotes the file, which may hold passwords.
        let bad_yaml = format!("{name} is not YAML that can be read, and was left out.");
        match kind {
            FileKind::Environment | FileKind::EnvironmentExample => {
                env_files.push((name, parse_env_file(&text)))
            }
            FileKind::Compose => match serde_saphyr::from_str(&text) {
                Ok(document) => compose_files.push((name, document)),
                Err(_) => project.notes.push(bad_yaml),
            },
            FileKind::Spring => match spring_file::parse(&text, &name) {
                Some(parsed) => documents.extend(parsed),
                None => project.notes.push(bad_yaml),
            },
            FileKind::Procfile if entry.depth() == 1 => project.service.read_procfile(&text),
            FileKind::Procfile => {}
            FileKind::Source => {
                let code = source::without_comments(&text);
                routes.read(&code, relative_path);
                for dependency in source::dependencies_in(&code, &name) {
                    from_source.add_dependency(dependency);
                }
            }
        }
    }
    project.service.routes = routes.into_routes();

    // Which service is the project's own decides which of the other files count.
    let services = compose_file::merge_services(root, compose_files);
    let compose = Compose::new(services, &project.service.routes, &from_source.dependencies);
    project.service.routes.retain(|route| compose.serves(&route.file));
    for (name, variables) in &env_files {
        let mut neighbour = DiscoveredProject::default();
        let is_own = !compose.belongs_to_neighbour(Path::new(name));
        read_variables(variables, name, if is_own { &mut project } else { &mut neighbour });
        project.keep_for_map(neighbour.dependencies);
    }
    compose.read_services(&mut project);
    compose.use_published_ports(&mut project);
    spring::read_settings(&documents, &mut project);
    from_source.set_aside(|found| compose.belongs_to_neighbour(Path::new(&found.found_in)));
    project.keep_for_map(from_source.unused);
    for dependency in from_source.dependencies {
        project.add_dependency(dependency);
    }
    compose.use_published_ports(&mut project);
    compose.leave_out_own_addresses(&mut project);
    compose.check_service_port(&mut project);
    compose.note_unpublished(&mut project);
    project
}
