//! Works out which endpoint a call belongs to, and how much of its path may be shown.

use brownout_policy::findings::{Endpoint, Segment, grpc_template, segments};

use super::context::ReadContext;
use crate::fingerprint::mix_hashes;

/// A call's method and path. It borrows from the copy of the request, so the path is never stored.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub method: &'a str,
    pub path: Option<&'a str>,
    pub is_grpc: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct RouteHash {
    /// A hash of the method and the path's template. Paths that differ only in values or unknown
    /// words share it.
    pub endpoint: u64,
    /// A hash of the unknown words in the path. They may be shown only while it never varies.
    pub unknown_words: u64,
}

impl Route<'_> {
    pub fn hash(&self, context: &ReadContext) -> RouteHash {
        let mut hash = RouteHash { endpoint: context.key.hash(self.method), unknown_words: 0 };
        let Some(path) = self.path else { return hash };
        if let Some(template) = self.given_template(context) {
            hash.endpoint = mix_hashes(hash.endpoint, context.key.hash(template));
            return hash;
        }
        for segment in segments(path) {
            hash.endpoint = mix_hashes(hash.endpoint, context.key.hash(segment.shown(false)));
            if let Segment::Unknown(word) = segment {
                hash.unknown_words = mix_hashes(hash.unknown_words, context.key.hash(word));
            }
        }
        hash
    }

    pub fn endpoint(&self, context: &ReadContext, shows_unknown_words: bool) -> Endpoint {
        let learned = |path| {
            let shown: Vec<_> =
                segments(path).map(|part| part.shown(shows_unknown_words)).collect();
            shown.join("/")
        };
        let path =
            self.given_template(context).map(String::from).or_else(|| self.path.map(learned));
        Endpoint { method: self.method.into(), path }
    }

    /// Returns the template that the user configured, or the one that gRPC implies.
    fn given_template<'a>(&'a self, context: &'a ReadContext) -> Option<&'a str> {
        let path = self.path?;
        let configured = context.findings_settings.template_for(path);
        if configured.is_none() && self.is_grpc { grpc_template(path) } else { configured }
    }
}
