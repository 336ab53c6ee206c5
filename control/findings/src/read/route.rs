//! Which endpoint a call belongs to, and what of its path may be shown.

use brownout_policy::findings::{Endpoint, Segment, grpc_template, segments};

use super::Context;
use crate::sketch::mix;

/// It borrows from the copy of a request, and so cannot outlive it.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub method: &'a str,
    pub path: Option<&'a str>,
    pub is_grpc: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct RouteHash {
    /// Of the method and the template. Paths that differ in values or unknown words share it.
    pub endpoint: u64,
    /// Of the unknown words. They may be shown only while this never varies.
    pub unknown_words: u64,
}

impl Route<'_> {
    pub fn hash(&self, context: &Context) -> RouteHash {
        let mut hash = RouteHash { endpoint: context.key.hash(self.method), unknown_words: 0 };
        let Some(path) = self.path else { return hash };
        if let Some(template) = self.given_template(context) {
            hash.endpoint = mix(hash.endpoint, context.key.hash(template));
            return hash;
        }
        for segment in segments(path) {
            hash.endpoint = mix(hash.endpoint, context.key.hash(segment.shown(false)));
            if let Segment::Unknown(word) = segment {
                hash.unknown_words = mix(hash.unknown_words, context.key.hash(word));
            }
        }
        hash
    }

    pub fn endpoint(&self, context: &Context, shows_unknown_words: bool) -> Endpoint {
        let learned = |path| {
            let shown: Vec<_> =
                segments(path).map(|part| part.shown(shows_unknown_words)).collect();
            shown.join("/")
        };
        let path =
            self.given_template(context).map(String::from).or_else(|| self.path.map(learned));
        Endpoint { method: self.method.into(), path }
    }

    /// The user's template, or the protocol's.
    fn given_template<'a>(&'a self, context: &'a Context) -> Option<&'a str> {
        let path = self.path?;
        context
            .findings_settings
            .template_for(path)
            .or_else(|| grpc_template(path).filter(|_| self.is_grpc))
    }
}
