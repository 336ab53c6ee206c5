//! The handle by which other crates open a platform, serve it and operate it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use brownout_model::Announcement;

use crate::accounts::plan::Plan;
use crate::caller::InProcessCaller;
use crate::clock::Clock;
use crate::console::ReportRenderer;
use crate::error::{Error, Result};
use crate::link::{AgentIdentity, Link, LinkServer};
use crate::log::Log;
use crate::process_lock::ProcessLock;
use crate::replica::{Leadership, Replica};
use crate::server::ServerAddress;
use crate::settings::Settings;
use crate::state::AppState;
use crate::store::{Store, StoreLocation};
use crate::validate::normalize_name;
use crate::{
    account_admin, accounts, agent_lifecycle, api, auth, clock_change, maintenance, mqtt,
    retention, secret, server, state_folder, tokens, verify, webhooks,
};

#[derive(Clone)]
pub struct Platform {
    state: AppState,
    log: Log,
    opened_at: brownout_model::Timestamp,
}

impl Platform {
    /// Opens the store, and ends the runs of processes that have died.
    pub async fn open(
        location: StoreLocation<'_>,
        settings: Settings,
        clock: Clock,
        log: Log,
    ) -> Result<Self> {
        let process_id = secret::new_id("process")?;
        let (process_lock, database) = match location {
            StoreLocation::Memory => (None, None),
            StoreLocation::Persistent { folder, database } => {
                let lock = ProcessLock::acquire(folder, &process_id)
                    .map_err(|error| state_folder::unusable_error(folder, &error))?;
                (Some(lock), database)
            }
        };
        let store = Store::open(location, clock, &process_id).await?;
        let opened_at = store.now();
        let replica = Replica::join(&store, process_lock, database, &log).await?;
        let link_server = LinkServer::new(store.clone(), replica.clone(), log.clone());
        // A store that cannot be written can still be read, and maintenance tries this again.
        if let Err(error) = link_server.recover_lost_links().await {
            log(format!("warning: {error}"));
        }
        let settings = Arc::new(settings);
        let state =
            AppState { store, settings, replica, link_server, sign_in_throttle: Arc::default() };
        Ok(Self { state, log, opened_at })
    }

    /// Starts the background tasks, which last as long as the runtime. Only a platform that
    /// `is_long_lived` fires schedules and delivers events.
    pub fn start_maintenance(&self, is_long_lived: bool) {
        let AppState { store, settings, replica, link_server, .. } = &self.state;
        tokio::spawn(maintenance::run(maintenance::Maintenance {
            store: store.clone(),
            link_server: link_server.clone(),
            log: self.log(),
            fires_schedules_since: is_long_lived.then_some(self.opened_at),
        }));
        tokio::spawn(clock_change::run(store.clone()));
        tokio::spawn(retention::run(store.clone(), self.log()));
        if !is_long_lived {
            return;
        }
        replica.seek_leadership();
        tokio::spawn(webhooks::sender::run(store.clone(), settings.clone()));
        if let Some(broker) = settings.mqtt.clone() {
            tokio::spawn(mqtt::run(store.clone(), broker, self.leadership(), self.log()));
        }
    }

    /// Drops every link of this process, which ends its agents' faults, and records that.
    pub async fn close(&self) {
        self.state.link_server.close_all().await;
    }

    /// Serves the API and the console for as long as the runtime lasts. `extra_routes` are served
    /// beside them, to callers with a token.
    pub async fn listen(
        &self,
        address: SocketAddr,
        extra_routes: Router,
        reports: ReportRenderer,
    ) -> Result<ServerAddress> {
        let settings = &self.state.settings;
        settings.check_exposure(address).map_err(Error::invalid)?;
        let tls = server::tls_acceptor(settings)?;
        server::serve(address, tls, server::public_router(&self.state, extra_routes, reports))
    }

    /// Serves only the executor's link, without TLS on a loopback port, and returns its URL. The
    /// platform's certificate is not valid for a loopback address.
    pub async fn listen_for_executor(&self) -> Result<String> {
        let router = api::link_route().with_state(self.state.clone());
        Ok(server::serve((Ipv4Addr::LOCALHOST, 0).into(), None, router)?.url())
    }

    /// The API for requests made in this process. A request that has a token is still judged by it.
    pub fn router_for(&self, caller: InProcessCaller) -> Router {
        server::in_process_router(&self.state, caller)
    }

    /// Lets commands on this machine find the API. If the API has TLS, they open the store instead.
    pub fn publish(&self, url: &str) -> Result<()> {
        if self.state.settings.tls.is_some() {
            return Ok(());
        }
        self.state.replica.publish_url(url)
    }

    /// Opens a link to an agent. The first message to the agent is `Welcome`.
    pub async fn attach(
        &self,
        identity: &AgentIdentity,
        announcement: &Announcement,
    ) -> Result<Link> {
        self.state.link_server.attach(identity, announcement).await
    }

    /// Makes a new token for the platform's own executor, or with `false` removes the executor.
    pub async fn enrol_executor(&self, is_wanted: bool) -> Result<String> {
        agent_lifecycle::replace_executor(self.store(), is_wanted).await
    }

    pub fn leadership(&self) -> Leadership {
        self.state.replica.leadership()
    }

    /// A link to the console at `url`, which signs in to the local account once.
    pub async fn sign_in_link(&self, url: &str) -> Result<String> {
        auth::browser::create_sign_in_link(self.store(), url).await
    }

    /// Returns the name as it is stored.
    pub async fn add_account(&self, account: &str, plan: &Plan) -> Result<String> {
        account_admin::create(self.store(), account, plan).await
    }

    pub async fn ensure_local_account(&self) -> Result<()> {
        account_admin::ensure_local_account(self.store()).await
    }

    /// Makes sure that the file holds a valid token of the local account.
    pub async fn ensure_local_token(&self, file: &Path) -> Result<()> {
        tokens::ensure_local_token(self.store(), file).await
    }

    pub async fn accounts(&self) -> Result<Vec<(String, Plan)>> {
        accounts::list_with_plans(&mut self.store().reader()).await
    }

    pub async fn plan(&self, account: &str) -> Result<Plan> {
        accounts::plan_of(&mut self.store().reader(), &normalize_name(account)?).await
    }

    /// Brings the budget within the new plan, and changes this month's units by the difference.
    pub async fn set_plan(&self, account: &str, plan: &Plan) -> Result<()> {
        account_admin::change_plan(self.store(), account, plan).await
    }

    pub async fn delete_account(&self, account: &str) -> Result<()> {
        account_admin::delete(self.store(), account).await
    }

    /// Checks every balance against the ledger. Returns the number of ledger entries, and a
    /// sentence for each difference.
    pub async fn verify(&self) -> Result<(u64, Vec<String>)> {
        verify::verify_ledger(self.store()).await
    }

    pub(crate) fn store(&self) -> &Store {
        &self.state.store
    }

    pub(crate) fn log(&self) -> Log {
        self.log.clone()
    }
}
