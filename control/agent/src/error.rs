//! The error for a policy that cannot be served.

use brownout_proxy::PlaneError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Plane(#[from] PlaneError),
}
