//! Connects the tools to the MCP library. Its macros would do the same, but they add five crates
//! and a second copy of `serde_json` to the build.

use std::sync::LazyLock;

use rmcp::handler::server::common::reject_cursor;
use rmcp::handler::server::tool::{ToolCallContext, ToolRouter};
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

use crate::auth::ClientSource;
use crate::tools;

const INSTRUCTIONS: &str = "Brownout tells whether a change broke anything. Start a run and wait for it, make the \
    change, start the same scenario again, and compare the two. reliability_list_agents says what is allowed.";

static TOOLS: LazyLock<ToolRouter<ClientSource>> = LazyLock::new(tools::router);

pub struct McpServer {
    clients: ClientSource,
}

impl McpServer {
    pub fn new(clients: ClientSource) -> Self {
        Self { clients }
    }
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("brownout", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        TOOLS.get(name).cloned()
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        reject_cursor(request.as_ref())?;
        let mut result = ListToolsResult::with_all_items(TOOLS.list_all());
        // Every caller is shown the same tools.
        result.cache_scope = Some(CacheScope::Public);
        Ok(result)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        TOOLS.call(ToolCallContext::new(&self.clients, request, context)).await
    }
}
