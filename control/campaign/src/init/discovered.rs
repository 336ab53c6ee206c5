//! Collects what the scan of a project has discovered so far.

use std::collections::BTreeMap;

use super::dependency::Dependency;
use super::service::ServiceInfo;

/// This is far more than are ever drafted, and few enough to compare each with all the others.
const MAX_DEPENDENCIES: usize = 1_000;

#[derive(Default)]
pub(super) struct DiscoveredProject {
    pub dependencies: Vec<Dependency>,
    /// These are not drafted, but can still name a dependency that a map shows.
    pub unused: Vec<Dependency>,
    pub service: ServiceInfo,
    /// The variables that were read, for Spring's placeholders. They never reach a draft.
    pub environment: BTreeMap<String, String>,
    pub notes: Vec<String>,
    /// These notes do not hold when a map gives the dependencies.
    pub guess_notes: Vec<String>,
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
        } else {
            self.keep_for_map(vec![new]);
        }
    }

    pub fn keep_for_map(&mut self, dependencies: Vec<Dependency>) {
        let room = MAX_DEPENDENCIES.saturating_sub(self.unused.len());
        self.unused.extend(dependencies.into_iter().take(room));
    }

    pub fn set_aside(&mut self, is_unused: impl Fn(&Dependency) -> bool) {
        let unused = self.dependencies.extract_if(.., |found| is_unused(found)).collect();
        self.keep_for_map(unused);
    }
}
