//! Makes a child trust a mirrored certificate exactly if it would have trusted the real one.
//!
//! Programs take their trusted certificates from different variables, which may name different
//! bundles. So there is one authority for each combination of bundles. A server's mirror is signed by
//! the authority of just those bundles that trust the server, and each bundle is given the
//! authorities of the combinations that include it. If no bundle trusts the server, only a client
//! that checks nothing accepts its mirror.

mod authorities;
mod files;
mod sources;

pub(crate) use authorities::Authorities;
pub(crate) use files::TrustFiles;
pub(crate) use sources::TrustSources;
