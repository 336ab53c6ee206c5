//! The HTTP server: the listener, and the router that joins the API and the console.

mod listener;
mod router;

pub use listener::{ServerAddress, serve_plain_http};
pub(crate) use listener::{serve, tls_acceptor};
pub use router::VERSION_HEADER;
pub(crate) use router::{in_process_router, public_router};
