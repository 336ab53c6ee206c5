//! Gives each tool call an API client with its caller's rights.

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use brownout_runner::Client;
use rmcp::ErrorData;
use rmcp::handler::server::common::FromContextPart;
use rmcp::handler::server::tool::ToolCallContext;

pub enum ClientSource {
    /// Over stdio there is one caller, whose token the client already has.
    Fixed(Client),
    /// Over HTTP, each request brings its own token.
    PerRequest(Client),
}

/// A tool takes this as an argument, to call the API on its caller's behalf.
pub struct CallerClient(pub Client);

impl FromContextPart<ToolCallContext<'_, ClientSource>> for CallerClient {
    fn from_context_part(call: &mut ToolCallContext<'_, ClientSource>) -> Result<Self, ErrorData> {
        let client = match call.service {
            ClientSource::Fixed(client) => client.clone(),
            ClientSource::PerRequest(client) => {
                let token = call.request_context().extensions.get().and_then(bearer_token);
                // A missing token becomes an invalid one. With no token at all, a call inside this
                // process would have the local user's rights.
                client.with_token(token.unwrap_or("none").into())
            }
        };
        Ok(Self(client))
    }
}

fn bearer_token(request: &Parts) -> Option<&str> {
    let header = request.headers.get(AUTHORIZATION)?.to_str().ok()?;
    header.split_whitespace().nth(1)
}
