//! Chooses the requests that drive the service.

use std::cmp::Reverse;
use std::fmt;

use brownout_model::exploration::FrontRequest;
use brownout_policy::address::{Endpoint, HttpUrl};

use super::dependency::is_same_endpoint;
use super::discovered::DiscoveredProject;
use super::options::InitOptions;
use super::routes::fill_parameters;
use crate::error::{Error, Result};

const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

#[derive(Clone, PartialEq)]
pub(super) struct Request {
    pub method: String,
    pub url: HttpUrl,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.url)
    }
}

pub(super) struct Load {
    pub main: Request,
    /// Each dependency that the main request never calls, with a request that does.
    others: Vec<(Endpoint, Request)>,
}

/// A front request of the map that the load can send.
struct Candidate<'a> {
    request: Request,
    seen: &'a FrontRequest,
    /// Those of the drafted dependencies that it calls.
    reaches: Vec<Endpoint>,
}

impl Load {
    /// `fronts` is `None` without a map.
    pub fn choose(
        project: &mut DiscoveredProject,
        fronts: Option<&[FrontRequest]>,
        options: &InitOptions,
    ) -> Result<Self> {
        let method = options.method.as_ref().map(|method| method.to_ascii_uppercase());
        let mut upstreams: Vec<_> =
            project.dependencies.iter().map(|found| found.upstream.clone()).collect();
        upstreams.dedup();
        let mut candidates: Vec<_> = (fronts.unwrap_or_default().iter())
            .filter_map(|seen| Candidate::new(seen, &upstreams, project.service.port()))
            .collect();
        candidates.sort_by_key(|candidate| candidate.rank(method.as_deref()));
        let best = candidates.iter().find(|candidate| match &options.url {
            Some(url) => candidate.request.url.path() == url.path(),
            None => !candidate.reaches.is_empty(),
        });
        let mut main = match (best, &options.url) {
            (Some(best), Some(url)) => Request { url: url.clone(), ..best.request.clone() },
            (Some(best), None) => best.request.clone(),
            (None, Some(url)) => {
                let method = project.service.method_of(url.path()).unwrap_or("GET");
                Request { method: method.into(), url: url.clone() }
            }
            (None, None) => guess(project, fronts.is_some())?,
        };
        main.method = method.unwrap_or(main.method);
        let mut load = Self { main, others: Vec::new() };
        let Some(best) = best else { return Ok(load) };
        let notes = &mut project.notes;
        if options.url.is_none() {
            best.note_guessed_parts(notes);
        }
        for upstream in upstreams.into_iter().filter(|upstream| !best.reaches.contains(upstream)) {
            let other = candidates.iter().find(|other| other.reaches.contains(&upstream));
            let is_free_to_choose = |other: &Candidate| {
                options.url.is_none()
                    && (options.method.is_none() || other.request.method == load.main.method)
            };
            match other {
                Some(other) if is_free_to_choose(other) => {
                    notes.push(format!("The cases of {upstream} send {}, which calls it.", other.request));
                    other.note_guessed_parts(notes);
                    load.others.push((upstream, other.request.clone()));
                }
                Some(other) => notes.push(format!(
                    "In the map, the load's request does not call {upstream}, but {} does.",
                    other.seen.operation
                )),
                None => notes.push(format!(
                    "No request in the map calls {upstream}. Give its cases a load that does, or remove them."
                )),
            }
        }
        Ok(load)
    }

    pub fn request_for(&self, upstream: &Endpoint) -> &Request {
        let other = self.others.iter().find(|(other, _)| other == upstream);
        other.map_or(&self.main, |(_, request)| request)
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        [&self.main].into_iter().chain(self.others.iter().map(|(_, request)| request))
    }
}

fn guess(project: &mut DiscoveredProject, has_map: bool) -> Result<Request> {
    if has_map {
        project.notes.push("The map has no request to the service that calls a dependency.".into());
    }
    project.notes.push("The load's request is a guess. It must make the service call its dependencies; --url names another.".into());
    let service = &project.service;
    project.notes.extend(service.port_note.clone());
    let route = service.route_for_load();
    let (method, path) = route.map_or(("GET", "/"), |route| (&route.method, &route.path));
    if path.contains('{') {
        project.notes.push(parameter_note(&format!("{method} {path}")));
    }
    let url = format!("http://127.0.0.1:{}{}", service.port(), fill_parameters(path));
    Ok(Request { method: method.into(), url: HttpUrl::parse(&url).map_err(Error::Internal)? })
}

fn parameter_note(operation: &str) -> String {
    format!("The drafts put 1 for each parameter of {operation}. Use values that exist.")
}

impl<'a> Candidate<'a> {
    fn new(seen: &'a FrontRequest, upstreams: &[Endpoint], guessed_port: u16) -> Option<Self> {
        let (method, path) = seen.operation.split_once(' ')?;
        if !METHODS.contains(&method) || !path.starts_with('/') {
            return None;
        }
        let endpoint = match seen.address.ends_with(":*") {
            true => Endpoint { host: "127.0.0.1".into(), port: guessed_port },
            false => Endpoint::parse(&seen.address).ok()?,
        };
        // A query could hold a credential.
        let path = fill_parameters(path.split('?').next()?);
        let url = HttpUrl::parse(&format!("http://{endpoint}{path}")).ok()?;
        let called: Vec<_> =
            seen.calls.iter().filter_map(|call| Endpoint::parse(&call.dependency).ok()).collect();
        let is_called =
            |upstream: &&Endpoint| called.iter().any(|other| is_same_endpoint(other, upstream));
        let reaches = upstreams.iter().filter(is_called).cloned().collect();
        Some(Self { request: Request { method: method.into(), url }, seen, reaches })
    }

    /// The lowest is the best. A path with an id loses even to a read, because the id is made up.
    fn rank(&self, wanted_method: Option<&str>) -> (bool, Reverse<usize>, bool, bool) {
        let method = self.request.method.as_str();
        (
            wanted_method.is_some_and(|wanted| wanted != method),
            Reverse(self.reaches.len()),
            self.seen.operation.contains('{'),
            method == "GET",
        )
    }

    fn note_guessed_parts(&self, notes: &mut Vec<String>) {
        let FrontRequest { address, operation, .. } = self.seen;
        let port_note = address.ends_with(":*").then(|| {
            let port = self.request.url.endpoint.port;
            format!("The service's port varied in the exploration, so {port} is a guess.")
        });
        let path_note = operation.contains('{').then(|| parameter_note(operation));
        for note in [port_note, path_note].into_iter().flatten() {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
}
