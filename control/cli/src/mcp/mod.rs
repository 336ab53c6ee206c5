//! The MCP server. Every tool is a call to the API with the caller's own token, so it can do nothing
//! that the token could not. No tool confirms a run.

mod arguments;
mod brief;
mod tools;

use std::sync::Arc;

use axum::Router;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use brownout_platform::{Platform, Standing};
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService, stdio};
use rmcp::{RoleServer, ServerHandler, ServiceExt, tool_handler};

use crate::client::Client;
use crate::exit::Error;

const INSTRUCTIONS: &str = "Brownout tells whether a change broke anything. Start a run and wait for it, make the \
    change, start the same scenario again, and compare the two. reliability_list_agents says what is allowed.";

#[derive(Clone)]
struct Server {
    client: Client,
    /// Each request brings its own token.
    is_shared: bool,
}

/// Returns when the client has closed its end.
pub async fn serve_stdio(client: Client) -> Result<(), Error> {
    let serving = Server { client, is_shared: false }.serve(stdio()).await;
    serving
        .map_err(|error| Error::refused(format!("no MCP client spoke on stdin: {error}")))?
        .waiting()
        .await
        .map(drop)
        .map_err(Error::broken)
}

/// It keeps no sessions, so a request depends on nothing but its token.
pub fn routes(platform: &Platform) -> Router {
    let client = Client::local(platform, Standing::User, None).map_err(|error| error.message);
    let server = move || {
        client
            .clone()
            .map(|client| Server { client, is_shared: true })
            .map_err(std::io::Error::other)
    };
    // A page that was led here by a rebound name has no token, so any host name will do.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    Router::new().route_service(
        "/mcp",
        StreamableHttpService::new(server, Arc::new(NeverSessionManager::default()), config),
    )
}

impl Server {
    fn client(&self, context: &RequestContext<RoleServer>) -> Client {
        if !self.is_shared {
            return self.client.clone();
        }
        let header = context
            .extensions
            .get::<Parts>()
            .and_then(|parts| parts.headers.get(AUTHORIZATION)?.to_str().ok());
        // Never without one, since a call in this process would then have the local user's rights.
        self.client.bearing(
            header.and_then(|header| header.split_whitespace().nth(1)).unwrap_or("none").into(),
        )
    }
}

#[tool_handler]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("brownout", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}
