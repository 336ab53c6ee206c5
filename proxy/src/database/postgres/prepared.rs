//! A connection's prepared statements, or its portals, by name.

use std::collections::HashMap;

/// A client can drop statements by SQL that we do not read, so those longest unused are forgotten.
const GENERATION: usize = 2_048;
/// The server looks at no more of a name.
const NAME_BYTES: usize = 63;

#[derive(Default)]
pub(super) struct Named<T> {
    unnamed: T,
    recent: HashMap<Box<[u8]>, T>,
    older: HashMap<Box<[u8]>, T>,
}

impl<T: Copy + Default> Named<T> {
    #[inline]
    pub fn insert(&mut self, name: &[u8], value: T) {
        if name.is_empty() {
            return self.unnamed = value;
        }
        if self.recent.len() == GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(significant(name).into(), value);
    }

    /// The default, for a name that is not known.
    #[inline]
    pub fn get(&mut self, name: &[u8]) -> T {
        if name.is_empty() {
            return self.unnamed;
        }
        self.recent.get(significant(name)).copied().unwrap_or_else(|| {
            let found = self.older.remove(significant(name));
            found.inspect(|value| self.insert(name, *value)).unwrap_or_default()
        })
    }

    pub fn remove(&mut self, name: &[u8]) {
        self.recent.remove(significant(name));
        self.older.remove(significant(name));
    }
}

fn significant(name: &[u8]) -> &[u8] {
    &name[..name.len().min(NAME_BYTES)]
}
