//! Collects what the scan of a project has discovered so far.

use super::dependency::Dependency;
use super::service::ServiceInfo;

/// This is far more than are ever drafted, and few enough to compare each with all the others.
const MAX_DEPENDENCIES: usize = 1_000;

#[derive(Default)]
pub(super) struct DiscoveredProject {
    pub dependencies: Vec<Dependency>,
    pub service: ServiceInfo,
    pub notes: Vec<String>,
}

impl DiscoveredProject {
    /// If a variable is set in several places, the first one found counts.
    pub fn add_dependency(&mut self, new: Dependency) {
        let is_known = self.dependencies.iter().any(|old| match (&old.variable, &new.variable) {
            (Some(old), Some(new)) => old.name == new.name,
            (None, None) => old.upstream == new.upstream,
            _ => false,
        });
        if !is_known && self.dependencies.len() < MAX_DEPENDENCIES {
            self.dependencies.push(new);
        }
    }
}
