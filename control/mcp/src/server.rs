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
use crate::explorer::Explorer;
use crate::{command_tools, tools};

const INSTRUCTIONS: &str = "Brownout tells whether a change broke anything. Start a run and wait for it, make the \
    change, start the same scenario again, and compare the two. reliability_list_agents says what is allowed.";

static TOOLS: LazyLock<ToolRouter<ClientSource>> = LazyLock::new(tools::router);
static COMMAND_TOOLS: LazyLock<ToolRouter<Explorer>> = LazyLock::new(command_tools::router);

pub struct McpServer {
    clients: ClientSource,
    /// Without this, the tools that run commands do not exist.
    explorer: Option<Explorer>,
}

impl McpServer {
    pub fn new(clients: ClientSource, explorer: Option<Explorer>) -> Self {
        Self { clients, explorer }
    }
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("brownout", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        let command_tool = self.explorer.as_ref().and(COMMAND_TOOLS.get(name));
        command_tool.or(TOOLS.get(name)).cloned()
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        reject_cursor(request.as_ref())?;
        let mut tools = TOOLS.list_all();
        if self.explorer.is_some() {
            tools.extend(COMMAND_TOOLS.list_all());
        }
        let mut result = ListToolsResult::with_all_items(tools);
        // Every caller is shown the same tools.
        result.cache_scope = Some(CacheScope::Public);
        Ok(result)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if let Some(explorer) = &self.explorer
            && COMMAND_TOOLS.has_route(&request.name)
        {
            return COMMAND_TOOLS.call(ToolCallContext::new(explorer, request, context)).await;
        }
        TOOLS.call(ToolCallContext::new(&self.clients, request, context)).await
    }
}
