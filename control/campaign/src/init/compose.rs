//! Picks the project's own service among those of its compose files, and reads the others for it.

use std::path::Path;

use brownout_policy::address::Endpoint;

use super::compose_file::Service;
use super::dependency::Dependency;
use super::discovered::DiscoveredProject;
use super::role::Role;
use super::routes::Route;
use super::variables::read_variables;
use super::words::has_word;

const SERVICE_WORDS: [&str; 5] = ["api", "backend", "app", "web", "gateway"];
const DEBUGGER_PORTS: [u16; 4] = [2345, 5005, 5678, 9229];

pub(super) struct Compose {
    services: Vec<Service>,
    /// The index of the service that takes the load.
    own: Option<usize>,
}

impl Compose {
    pub fn new(services: Vec<Service>, routes: &[Route], from_source: &[Dependency]) -> Self {
        let mut compose = Self { services, own: None };
        let rank = |service: &Service| {
            let routes = routes.iter().filter(|route| service.holds(&route.file));
            let best_route = routes.map(Route::rank).min();
            let uses_store = compose.services.iter().any(|other| {
                matches!(other.role, Role::Store(_)) && service.depends_on.contains(&other.name)
            });
            let calls_something = uses_store
                || from_source.iter().any(|found| service.holds(Path::new(&found.found_in)));
            (
                best_route.is_none(),
                service.front_port().is_none(),
                !calls_something,
                !has_word(&service.name, &SERVICE_WORDS),
                best_route,
                !uses_store,
            )
        };
        // If the source has routes and compose builds nothing, it only runs the dependencies.
        let candidates = compose.services.iter().enumerate().filter(|(_, service)| {
            compose.is_project_code(service)
                && (service.folder.is_some()
                    || service.is_built
                    || routes.is_empty()
                    || has_word(&service.name, &SERVICE_WORDS))
        });
        compose.own = candidates.min_by_key(|(_, service)| rank(service)).map(|(index, _)| index);
        compose
    }

    fn own(&self) -> Option<&Service> {
        self.own.map(|index| &self.services[index])
    }

    /// If some applications are built here, only those are the project's.
    fn is_project_code(&self, service: &Service) -> bool {
        let mut applications = self.services.iter().filter(|it| it.role == Role::Application);
        service.role == Role::Application
            && (service.is_built || !applications.any(|other| other.is_built))
    }

    /// Whether the routes in a file can be the own service's.
    pub fn serves(&self, file: &Path) -> bool {
        self.own().is_none_or(|own| own.folder.is_none() || own.holds(file))
            && !self.belongs_to_neighbour(file)
    }

    /// A neighbour has clients of its own. A worker is none, because the load may cause its calls.
    pub fn belongs_to_neighbour(&self, file: &Path) -> bool {
        let Some(own) = self.own() else { return false };
        self.services.iter().any(|other| {
            let is_closer = match &own.folder {
                Some(folder) => !own.holds(file) || other.folder.as_ref() > Some(folder),
                None => true,
            };
            let is_in_subfolder = other.folder.as_deref() != Some(Path::new(""));
            other.holds(file) && is_in_subfolder && is_closer && !other.ports.is_empty()
        })
    }

    pub fn read_services(&self, project: &mut DiscoveredProject) {
        if let Some(own) = self.own() {
            project.service.port = project.service.port.or(own.front_port());
            read_variables(&own.variables, &own.file, project);
        }
        // The ports of the other services say nothing about the own one.
        let own_service = std::mem::take(&mut project.service);
        for service in &self.services {
            if let Role::Store(scheme) = service.role {
                let url = format!("{scheme}://{}", service.name);
                if let Some(dependency) = Dependency::from_url(&url, None, &service.file) {
                    project.add_dependency(dependency);
                }
            } else if self.is_project_code(service) {
                read_variables(&service.variables, &service.file, project);
            }
        }
        project.service = own_service;
    }

    /// A service's name resolves only inside its network, so its published port takes its place.
    pub fn use_published_ports(&self, project: &mut DiscoveredProject) {
        let mut originals = Vec::new();
        for dependency in project.dependencies.iter_mut().chain(&mut project.unused) {
            let Endpoint { host, port } = &dependency.upstream;
            let Some(service) = self.named(host) else { continue };
            let mapping = service.ports.iter().find(|(container_port, _)| container_port == port);
            // With service discovery, a URL names no port.
            let only_mapping =
                service.ports.first().filter(|_| *port == 80 && service.ports.len() == 1);
            if let Some(&(_, port)) = mapping.or(only_mapping) {
                originals.push(dependency.clone());
                dependency.upstream = Endpoint { host: "127.0.0.1".into(), port };
            }
        }
        project.keep_for_map(originals);
    }

    /// The service, its front end and the proxy before them are no dependencies.
    pub fn leave_out_own_addresses(&self, project: &mut DiscoveredProject) {
        let own_name = self.own().map(|own| &own.name);
        let is_own = |service: &&Service| {
            let is_in_front = service.depends_on.iter().any(|name| Some(name) == own_name)
                || service.ports.iter().any(|(_, host_port)| [80, 443].contains(host_port));
            Some(&service.name) == own_name
                || service.role == Role::FrontEnd
                || (service.role == Role::ReverseProxy && is_in_front)
        };
        project.set_aside(|Dependency { upstream, .. }| {
            self.services.iter().filter(is_own).any(|service| {
                upstream.host == service.name
                    || (upstream.is_loopback() && service.publishes(upstream.port))
            })
        });
    }

    /// A guessed port may be one that compose gives to a dashboard or a front end.
    pub fn check_service_port(&self, project: &mut DiscoveredProject) {
        let own_name = self.own().map(|own| &own.name);
        let is_taken = |port: u16| {
            let mut others = self.services.iter().filter(|other| Some(&other.name) != own_name);
            others.any(|other| other.publishes(port) && !self.is_project_code(other))
        };
        let service = &mut project.service;
        if is_taken(service.port()) {
            let own_port = self.own().and_then(Service::front_port);
            service.port = own_port.or((8080..u16::MAX).find(|port| !is_taken(*port)));
        }
        if let Some(own) = self.own().filter(|own| own.ports.is_empty()) {
            service.port_note = Some(format!(
                "Compose publishes no port of `{}`. Publish it at {}, where the load goes.",
                own.name,
                service.port()
            ));
        }
    }

    pub fn note_unpublished(&self, project: &mut DiscoveredProject) {
        for Dependency { upstream, .. } in &project.dependencies {
            let note = format!(
                "Compose does not publish {upstream}. Publish it, or run Brownout in that network."
            );
            if self.named(&upstream.host).is_some() && !project.guess_notes.contains(&note) {
                project.guess_notes.push(note);
            }
        }
    }

    fn named(&self, name: &str) -> Option<&Service> {
        self.services.iter().find(|service| service.name == name)
    }
}

impl Service {
    fn holds(&self, file: &Path) -> bool {
        self.folder.as_ref().is_some_and(|folder| file.starts_with(folder))
    }

    fn publishes(&self, port: u16) -> bool {
        self.ports.iter().any(|(_, host_port)| *host_port == port)
    }

    fn front_port(&self) -> Option<u16> {
        let mapping = self.ports.iter().find(|(port, _)| !DEBUGGER_PORTS.contains(port));
        mapping.map(|(_, host_port)| *host_port)
    }
}
