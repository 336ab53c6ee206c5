//! The error for a policy that cannot be served.

use brownout_proxy::DataPlaneError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    DataPlane(#[from] DataPlaneError),
}
