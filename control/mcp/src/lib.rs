//! The Model Context Protocol server. Every tool calls the platform's API with the caller's own
//! token, so it can do nothing that the token could not. No tool confirms a production run.
//!
//! The exception is in `command_tools`, which a server has only if it is given an [`Explorer`].

mod arguments;
mod auth;
mod command_tools;
mod explore_process;
mod explorer;
mod server;
mod summary;
mod tools;

use std::sync::Arc;

use axum::Router;
use brownout_platform::{InProcessCaller, Platform};
use brownout_runner::{Client, Error};
use rmcp::ServiceExt;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService, stdio};

use crate::auth::ClientSource;
pub use crate::explorer::Explorer;
use crate::server::McpServer;

/// Serves one MCP client on stdin and stdout, until that client closes its end.
pub async fn serve_stdio(client: Client, explorer: Option<Explorer>) -> Result<(), Error> {
    let service = McpServer::new(ClientSource::Fixed(client), explorer)
        .serve(stdio())
        .await
        .map_err(|error| Error::refused(format!("no MCP client spoke on stdin: {error}")))?;
    service.waiting().await.map_err(Error::internal)?;
    Ok(())
}

/// The `/mcp` route. It keeps no sessions, so a request depends on nothing but its token.
pub fn routes(platform: &Platform) -> Router {
    let client = Client::embedded(platform, InProcessCaller::User, None);
    let new_server = move || match &client {
        Ok(client) => Ok(McpServer::new(ClientSource::PerRequest(client.clone()), None)),
        Err(error) => Err(std::io::Error::other(error.message.clone())),
    };
    // Any `Host` is accepted, because a page that arrives through DNS rebinding has no token.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    let service =
        StreamableHttpService::new(new_server, Arc::new(NeverSessionManager::default()), config);
    Router::new().route_service("/mcp", service)
}
