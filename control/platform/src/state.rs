//! The state that request handlers share.

use std::sync::Arc;

use axum::extract::FromRef;

use crate::auth::throttle::SignInThrottle;
use crate::link::LinkServer;
use crate::replica::Replica;
use crate::settings::Settings;
use crate::store::Store;

#[derive(Clone)]
pub(crate) struct AppState {
    pub store: Store,
    pub settings: Arc<Settings>,
    pub replica: Arc<Replica>,
    pub link_server: LinkServer,
    pub sign_in_throttle: Arc<SignInThrottle>,
}

/// Most handlers need nothing but the store.
impl FromRef<AppState> for Store {
    fn from_ref(state: &AppState) -> Self {
        state.store.clone()
    }
}
